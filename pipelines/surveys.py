"""Passes over the training rows that end in one small file: a vocabulary, or the cut-off of a `limit`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..infra.places import Place
from ..settings import digest
from .selection import Unit
from .work import VERSION


class Reading(NamedTuple):
    unit: Unit
    columns: list[tuple[str, ...]]
    share: float = 1
    """Of the bytes that the survey reads."""


class Survey(ABC):
    """Summaries are Arrow tables. Reducing them gives the same result in any order and grouping."""

    @abstractmethod
    def summarise(self, reading: Reading) -> pa.Table: ...

    @abstractmethod
    def reduce(self, summaries: pa.Table) -> pa.Table: ...

    @abstractmethod
    def finish(self, summary: pa.Table) -> str: ...


@dataclass(frozen=True)
class SurveyWork:
    survey: Survey
    readings: list[Reading]
    result: Place

    @classmethod
    def plan(cls, survey: Survey, settings: object, readings: list[Reading], folder: Place) -> "SurveyWork":
        key = digest(VERSION, settings, [(unit.describe(), columns) for unit, columns, _ in readings])
        total = max(1, sum(reading.unit.size for reading in readings))
        return cls(survey, [r._replace(share=r.unit.size / total) for r in readings], folder / f"{key}.json")


@dataclass(frozen=True)
class LimitSurvey(Survey):
    """Finds the priority of the last row within the limit."""

    limit: int

    def summarise(self, reading: Reading) -> pa.Table:
        lowest = np.zeros(0, np.uint64)
        for block in reading.unit.training_blocks():
            lowest = np.append(lowest, reading.unit.priorities(block))
            if len(lowest) > 2 * self.limit:
                lowest = np.partition(lowest, self.limit)[: self.limit]
        return self.reduce(pa.table({"priority": lowest}))

    def reduce(self, summaries: pa.Table) -> pa.Table:
        return pa.table({"priority": np.sort(summaries["priority"].to_numpy())[: self.limit].copy()})

    def finish(self, summary: pa.Table) -> str:
        return str(summary["priority"][-1] if len(summary) == self.limit else 2**64 - 1)
