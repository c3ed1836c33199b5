"""A trained model's weights, laid out for a network that may have other tokens and other classes."""

from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

from ..models.network import Network
from ..models.objectives.base import SelfUpdating
from ..models.settings.blueprint import Blueprint
from ..models.settings.parts import TextPart
from ..shards.vocabulary import Vocabulary
from ..trainers.labels import plain
from .model import Model

CPU = torch.device("cpu")

Change = tuple[Network, list[int] | None]
"""The new network with one token, class or row more; and for each of the new ones, its old number or -1."""


@torch.no_grad()
def carried_weights(
    old: Model, blueprint: Blueprint, vocabs: Mapping[str, Vocabulary]
) -> tuple[dict[str, Tensor], float]:
    """The new network's parameters that take something from the old one, and the share of all weights that do.

    New tokens and classes keep their first values. Buffers describe the data, and are worked out again.
    """
    network, before = Network(blueprint, vocabs, CPU), old.network.tensors()
    fresh = {name: tensor for name, tensor in network.tensors().items() if isinstance(tensor, nn.Parameter)}
    kinds, old_kinds = _kinds(blueprint), _kinds(old.network.blueprint)
    # An axis runs over tokens, classes or rows if it grows with them. So no part need say how it is laid out.
    moves: dict[str, dict[int, list[int] | None]] = {name: {} for name in fresh}
    for grown, numbers in _changes(old, network, vocabs):
        for name, tensor in grown.tensors().items():
            for axis, size in enumerate(fresh[name].shape if name in fresh else ()):
                if tensor.shape[axis] != size:
                    moves[name][axis] = numbers if numbers and len(numbers) == size else None
    weights, carried = {}, 0
    for name, tensor in fresh.items():
        owner, axes = blueprint.owner(name), moves[name]
        if name not in before or kinds.get(owner) != old_kinds.get(owner) or None in axes.values():
            continue
        source, known = before[name].detach(), torch.ones((), dtype=torch.bool)
        for axis, numbers in axes.items():
            numbers_N = torch.tensor(numbers)
            source = source.index_select(axis, numbers_N.clamp(0, source.shape[axis] - 1))
            known = known & (numbers_N >= 0).view(-1, *[1] * (tensor.dim() - 1 - axis))
        if source.shape == tensor.shape:
            weights[name] = torch.where(known, source, tensor) if axes else source
            carried += tensor.numel() * int(known.sum()) // known.numel()
    return weights, carried / max(1, sum(tensor.numel() for tensor in fresh.values()))


def _kinds(blueprint: Blueprint) -> dict[str, object]:
    """By owner: what must be the same for its weights to mean the same."""
    kinds: dict[str, object] = {f"tasks.{name}": task.objective for name, task in blueprint.tasks.items()}
    for name, part in blueprint.parts.items():
        vocab = part.vocab if isinstance(part, TextPart) else None
        kinds |= {f"parts.{name}": (part.kind, vocab), **{f"tables.{table}": vocab for table in part.tables(name)}}
    return kinds


def _changes(old: Model, network: Network, vocabs: Mapping[str, Vocabulary]) -> Iterator[Change]:
    blueprint = network.blueprint

    def with_census(task: str, **changes: Any) -> Network:
        streams = {key: census.model_copy(update=changes) for key, census in blueprint.census[task].items()}
        return Network(blueprint.model_copy(update={"census": blueprint.census | {task: streams}}), vocabs, CPU)

    for name, vocab in vocabs.items():
        if (was := old.vocabs.get(name)) is None or was.definition != vocab.definition:
            numbers = {token: number for number, token in enumerate(was.tokens() if was else ())}
            larger: Any = SimpleNamespace(**vars(vocab) | {"size": vocab.size + 1})
            yield Network(blueprint, {**vocabs, name: larger}, CPU), [numbers.get(t, -1) for t in vocab.tokens()]
    for task in blueprint.tasks.keys() & old.tasks:
        if (classes := blueprint.classes(task)) != (had := old.network.blueprint.classes(task)):
            numbers = {plain(label): number for number, label in enumerate(had)}
            yield with_census(task, classes=(*classes, "")), [numbers.get(plain(label), -1) for label in classes]
        if isinstance(network.objectives[task], SelfUpdating):  # what belongs to a row starts anew
            yield with_census(task, read=next(iter(blueprint.census[task].values())).read + 1), None
