"""All the parameters of a mixture, each under one name."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor, nn

from ..errors import DataError
from ..settings import derive_seed
from .batch import Vocab
from .objectives.base import Objective
from .parts.base import Decoder, Encoder
from .settings.blueprint import Blueprint


class Network:
    def __init__(self, blueprint: Blueprint, vocabs: Mapping[str, Vocab], device: torch.device) -> None:
        self.blueprint = blueprint
        self.vocabs = vocabs
        self.device = device
        self._modules: dict[str, nn.Module] = {}
        self.objectives: dict[str, Objective] = {
            name: self.shared(f"tasks.{name}", partial(task.build, self, blueprint.census[name]))
            for name, task in blueprint.tasks.items()
        }
        for objective in self.objectives.values():
            objective.to(device)

    def shared[ModuleT: nn.Module](self, name: str, make: Callable[[], ModuleT]) -> ModuleT:
        """The module called `name`. Its first weights depend on that name and the seed alone."""
        if name not in self._modules:
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(derive_seed(self.blueprint.seed, name))
                self._modules[name] = make()
        return cast(ModuleT, self._modules[name])

    def encoder(self, part: str) -> Encoder:
        return self.blueprint.parts[part].build_encoder(part, self)

    def decoder(self, part: str, *, may_attend: bool) -> Decoder:
        return self.blueprint.parts[part].build_decoder(part, self, may_attend=may_attend)

    def word_matrices(self, owner: str) -> list[Tensor]:
        """Where given word vectors go in a table or a task; nowhere, if no task that trains uses it."""
        return cast(Any, self._modules[owner]).word_matrices() if owner in self._modules else []

    def tensors(self) -> dict[str, Tensor]:
        """Every parameter and buffer. Inner modules finish building first, so each is named by its innermost owner."""
        found: dict[int, tuple[str, Tensor]] = {}
        for owner, module in self._modules.items():
            for key, tensor in module.state_dict(keep_vars=True).items():
                found.setdefault(id(tensor), (f"{owner}.{key}", tensor))
        return dict(found.values())

    @torch.no_grad()
    def load(self, stored: Mapping[str, Tensor]) -> None:
        for name, tensor in self.tensors().items():
            if name not in stored or stored[name].shape != tensor.shape:
                raise DataError(f"The stored weights have no {name} of shape {tuple(tensor.shape)}.")
            tensor.copy_(stored[name])
