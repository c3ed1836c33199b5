"""`export`."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ..errors import ConfigError
from ..infra.places import Place, Where
from ..shards.vocabulary import Vocabulary
from ..trainers.checkpoint import read_tensors, write_tensors
from .model import Model, as_model
from .registered import is_registered
from .saved import MARKER, SavedModel


def export(model: Model | Where, output: Where | None = None, *, task: str | None = None) -> dict[str, Any]:
    """Write a model folder with one task and only its parts; by default MODEL-TASK, beside the model folder."""
    if not output and not isinstance(model, Model) and is_registered(model):
        raise ConfigError(f"{model} has no folder to write beside. Name one with --output.")
    model = as_model(model)
    task, every = model.pick(task), model.network.tensors()
    folder = Place.of(output) if output else model.folder.parent / f"{model.folder.name}-{task}"
    saved = SavedModel(folder, model.network.blueprint.only(task), task)
    write_model(saved, weights := own_weights(model, task), model.vocabs)
    kept, of = (sum(tensor.numel() for tensor in tensors.values()) for tensors in (weights, every))
    return {"model": str(folder), "task": task, "parts": list(saved.blueprint.parts), "weights": kept, "of": of}


def own_weights(model: Model, task: str) -> dict[str, Tensor]:
    used = set(map(id, model.network.objectives[task].state_dict(keep_vars=True).values()))
    return {name: tensor.detach().cpu() for name, tensor in model.network.tensors().items() if id(tensor) in used}


def write_model(saved: SavedModel, weights: Mapping[str, Tensor], vocabs: Mapping[str, Vocabulary]) -> None:
    """Nothing is overwritten, but the same model may be written again."""
    folder = saved.folder
    if folder.exists() and (folder.list() or not folder.is_folder()):
        there = read_tensors(saved.weights) if saved.weights.exists() else {}
        if there.keys() != weights.keys() or not all(torch.equal(there[name], weights[name]) for name in weights):
            raise ConfigError(f"{folder} exists and holds something else. Choose another --output.")
    if not (folder / MARKER).exists():
        write_tensors(saved.weights, weights)
        saved.commit(vocabs)
