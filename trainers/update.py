"""One update of one task."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..errors import TrainingError
from ..models.network import Network
from ..models.objectives.base import Clock, Objective, SelfUpdating, Term
from ..models.parts.layers import Table
from ..models.parts.output import OutputLayer
from ..models.settings.latent import Variational
from ..models.settings.streams import BatchSettings
from ..schedulers.annealing import kl_weight
from ..settings import derive_seed
from .collate import collate
from .exchange import Exchange
from .job import TaskProgress
from .machine import uses_bf16
from .optimizer import Optimizer
from .ranks import Ranks
from .settings import TrainSettings
from .stream import Cursor, Examples, Stream


class Outcome(NamedTuple):
    tokens: int
    loss: float
    flags: int


def count_of(term: Term, examples: Examples) -> np.ndarray:
    """What each example adds to the term's denominator."""
    return examples.tokens_B if term.per == "tokens" else np.ones(len(examples), np.int64)


class TaskTrainer:
    def __init__(
        self,
        name: str,
        network: Network,
        streams: Mapping[str, Stream],
        progress: TaskProgress,
        optimizer: Optimizer,
        settings: TrainSettings,
        ranks: Ranks,
    ) -> None:
        self.name, self.network, self.streams, self.progress = name, network, streams, progress
        self.optimizer, self.settings, self.ranks = optimizer, settings, ranks
        self.objective = network.objectives[name]
        self.groups = self.objective.groups()
        self.schedule: dict[str, float] = {}
        self._batches = {
            key: stream.fetching_ahead(Cursor(*progress.cursors.get(key, ())), ranks.rank, ranks.size)
            for key, stream in streams.items()
        }
        self._embeddings = _embeddings(self.objective)
        first, cpu = next(iter(streams.values())), torch.device("cpu")
        self.objective.begin((collate(first, found, network.vocabs, cpu) for found in first.in_order()), ranks)
        self._bf16 = uses_bf16(settings.precision, ranks.device)

    def trainable(self, groups: Iterable[str]) -> list[Tensor]:
        if isinstance(self.objective, SelfUpdating):
            return []
        return list({id(p): p for group in groups for p in self.groups[group] if p.requires_grad}.values())

    def update(self, number: int, clock: Clock, rate: float, *, flags: int) -> Outcome:
        """Make the run's update `number`. Rank 0's `flags` travel with the gradients, so that all decide as one."""
        objective, device = self.objective, self.ranks.device
        planned = {}
        for key, batches in self._batches.items():
            planned[key], cursor = next(batches)
            self.progress.cursors[key] = list(cursor)
        self.schedule = objective.schedule(clock)
        if isinstance(task := self.network.blueprint.tasks[self.name], Variational):
            self.schedule["kl_weight"] = kl_weight(clock.reference / clock.budget, **dict(task.anneal))
        parameters = self.trainable(objective.active_groups(clock))
        self._seed(derive_seed(self.network.blueprint.seed, "noise", self.name, clock.task, self.ranks.rank))
        totals, counts = self._backward(planned, exchange := Exchange(parameters, self._embeddings, self.ranks), rate)

        report = torch.stack([*totals.values(), torch.tensor(float(flags), device=device)]).float()
        *gradients, report = exchange.finish(report)
        norm = total_norm(gradients).to(device)
        *values, agreed, norm = torch.cat([report, norm[None]]).tolist()
        if not all(map(math.isfinite, [*values, norm])):
            raise not_finite(f"The {'gradient' if all(map(math.isfinite, values)) else 'loss'}", self.name, number)
        self.optimizer.step(parameters, gradients, rate=rate, norm=norm)

        tokens = sum(examples.tokens for examples in planned.values())
        self.progress.updates += 1
        self.progress.examples += sum(map(len, planned.values()))
        self.progress.tokens += tokens
        for name, value in zip(totals, values, strict=True):
            total, count = self.progress.unlogged.get(name, (0, 0))
            self.progress.unlogged[name] = [total + value, count + counts[name]]
        if isinstance(objective, SelfUpdating) and self.progress.updates % objective.merge_every == 0:
            objective.exchange(self.ranks)
        loss = objective.loss({name: value / counts[name] for name, value in zip(totals, values, strict=True)})
        return Outcome(tokens, loss, int(agreed))

    def next_gradients(self, parameters: list[Tensor]) -> list[Tensor]:
        """The gradients of the batches that the next update will take. Nothing moves."""
        streams, cursors = self.streams.items(), self.progress.cursors
        planned = {key: next(s.follow(Cursor(*cursors.get(key, ()))))[0] for key, s in streams}
        self._backward(planned, exchange := Exchange(parameters, self._embeddings, self.ranks), 0)
        return exchange.finish()

    def _backward(
        self, planned: Mapping[str, Examples], exchange: Exchange, rate: float
    ) -> tuple[dict[str, Tensor], dict[str, int]]:
        """Make this rank's gradients for the exchange. Return each term's sum here, and its count on all ranks."""
        objective, device = self.objective, self.ranks.device
        counts = {name: int(count_of(term, planned[term.stream]).sum()) for name, term in objective.terms.items()}
        schedule = {key: torch.tensor(value, device=device) for key, value in self.schedule.items()}
        totals: dict[str, Tensor] = {}
        pieces = list(self._micro_batches(planned))
        for number, (key, examples) in enumerate(pieces, 1):
            batch = collate(self.streams[key], examples, self.network.vocabs, device)
            if isinstance(objective, SelfUpdating):
                sums = {name: value.sum() for name, value in objective.update(key, batch, schedule, rate).items()}
            else:
                with torch.autocast(device.type, torch.bfloat16, enabled=self._bf16):
                    sums = {name: value.sum() for name, value in objective.sums(key, batch, schedule).items()}
                means = [value / counts[name] for name, value in sums.items() if objective.terms[name].minimised]
                if (loss := torch.stack(means).sum()).requires_grad and exchange.parameters:
                    with exchange.overlapping() if number == len(pieces) else nullcontext():
                        loss.backward(inputs=exchange.parameters)
            totals |= {name: totals[name] + x.detach() if name in totals else x.detach() for name, x in sums.items()}
        return dict.fromkeys(objective.terms, torch.zeros((), device=device)) | totals, counts

    def _seed(self, seed: int) -> None:
        """Noise depends on the update alone, so a checkpoint needs no generator state."""
        torch.default_generator.manual_seed(seed)
        if self.ranks.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def _micro_batches(self, planned: Mapping[str, Examples]) -> Iterator[tuple[str, Examples]]:
        """This rank's slice of each stream, which may be empty, in pieces that fit memory."""
        pieces = self.settings.accumulate
        for key, examples in planned.items():
            fitting = BatchSettings(tokens=max(1, self.settings.micro_batch_tokens // self.objective.passes(key)))
            mine = (stream := self.streams[key]).share(examples, self.ranks.rank, self.ranks.size)
            if stream.spec.ragged:  # which takes no memory to speak of
                if len(mine):
                    yield key, mine
                continue
            for piece in range(pieces):
                for micro in mine[piece::pieces].batches(fitting, packed=stream.spec.packed):
                    yield key, micro


def _embeddings(objective: Objective) -> set[int]:
    """The identities of the tables that something besides an output layer uses."""
    readers = (module for module in objective.modules() if not isinstance(module, OutputLayer))
    return {id(child.weight) for module in readers for child in module.children() if isinstance(child, Table)}


def not_finite(what: str, task: str, update: int) -> TrainingError:
    return TrainingError(
        f"{what} of task {task!r} is not finite at update {update}. Nothing from that update was saved, and earlier "
        "checkpoints are intact. Lower train.learning_rate; --resume RUN goes on from the last checkpoint."
    )


def total_norm(gradients: list[Tensor]) -> Tensor:
    """On a CPU a dot product uses every thread, and a norm only one."""
    if gradients and gradients[0].is_cpu:
        return torch.stack([flat @ flat for flat in map(torch.flatten, gradients)]).sum().sqrt()
    return torch.nn.utils.get_total_norm(gradients)
