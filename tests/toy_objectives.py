"""Objectives that use the parts of the interface which the sequence objectives do not."""

from typing import ClassVar

import torch
from torch import nn

from seqloom.models.objectives.base import Objective, SelfUpdating, Term
from seqloom.models.settings.streams import BatchSettings, StreamSpec, TextField
from seqloom.models.settings.tasks import TaskSettings


class ToyTask(TaskSettings):
    def streams(self, parts):
        sizes = {"english": ("en", 5), "german": ("de", 2)} if self.objective == "two_streams" else {"rows": ("en", 5)}
        return {
            key: StreamSpec(
                corpus=self.corpus,
                fields={"target": TextField((column,), "default")},
                batch=BatchSettings(examples=size),
                max_tokens=99,
                long_rows="cut",
            )
            for key, (column, size) in sizes.items()
        }

    def build(self, network, census):
        return TOYS[self.objective]()


class TwoStreams(Objective):
    """Pulls one number towards 1 for each English row and towards 4 for each German token; the means balance at 2.5."""

    terms: ClassVar = {"english": Term("english", "examples"), "german": Term("german", "tokens")}

    def __init__(self):
        super().__init__()
        self.value = nn.Parameter(torch.zeros(()))

    def sums(self, stream, batch, schedule):
        lengths = batch["target"].lengths_B
        return {
            stream: (self.value - 1) ** 2 * len(lengths)
            if stream == "english"
            else (self.value - 4) ** 2 * lengths.sum()
        }


class Alternating(Objective):
    """Both numbers have a gradient of the scheduled slope at every update, but they take turns to move."""

    terms: ClassVar = {"loss": Term("rows", "examples")}

    def __init__(self):
        super().__init__()
        self.even, self.odd = nn.Parameter(torch.zeros(())), nn.Parameter(torch.zeros(()))

    def groups(self):
        return {"even": [self.even], "odd": [self.odd]}

    def active_groups(self, clock):
        return ["odd" if clock.task % 2 else "even"]

    def schedule(self, clock):
        return {"slope": float(clock.task)}

    def sums(self, stream, batch, schedule):
        return {"loss": -(self.even + self.odd) * schedule.get("slope", torch.ones(())).clone() * len(batch.rows_B)}


class Counting(SelfUpdating):
    """Counts its visits to each row."""

    terms: ClassVar = {"loss": Term("rows", "examples")}
    merge_every = 7

    def __init__(self):
        super().__init__()
        self.register_buffer("visits", torch.zeros(150))
        self.unmerged = torch.zeros(150)

    def sums(self, stream, batch, schedule):
        return {"loss": torch.tensor(float(len(batch.rows_B)))}

    def update(self, stream, batch, schedule, rate):
        self.unmerged[batch.rows_B] += 1
        return self.sums(stream, batch, schedule)

    def merge(self, ranks):
        ranks.sum_(self.unmerged)
        self.visits += self.unmerged
        self.unmerged.zero_()


TOYS = {"two_streams": TwoStreams, "alternating": Alternating, "counting": Counting}
