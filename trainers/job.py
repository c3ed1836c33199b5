"""What a worker is told, and how far it has come."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from ..infra.desk import Desk
from ..infra.places import Place
from ..infra.storage import copy, mirror
from ..models.settings.blueprint import Blueprint
from ..plugins import Plugin
from ..schedulers.mixture import Mixture, Window
from ..shards.manifest import Prepared
from .settings import TrainSettings

JOURNAL = "journal.jsonl"


@dataclass(frozen=True)
class RunFolder:
    path: Place

    @property
    def local(self) -> Path:
        """For locks and the growing journal, which object stores cannot hold. For a local run it is the run itself."""
        return mirror(self.path)

    @property
    def journal(self) -> Path:
        return self.local / JOURNAL

    def desk(self) -> Desk:
        return Desk(self.journal, self.path / JOURNAL)

    def restore_journal(self) -> None:
        if not self.path.is_local and (self.path / JOURNAL).exists():
            copy(self.path / JOURNAL, self.journal)

    @property
    def checkpoints(self) -> Place:
        return self.path / "checkpoints"

    @property
    def model(self) -> Place:
        return self.path / "model"

    @property
    def worker_lock(self) -> Path:
        """Held by the worker that writes, which can outlive a killed driver by a few seconds."""
        return self.local / "worker.lock"


class Origin(NamedTuple):
    """Where the first weights of a part, a table or a task come from."""

    weights: Place
    owner: str
    """Its name in that file."""
    frozen: bool


@dataclass(frozen=True, kw_only=True)
class Job:
    plugins: tuple[Plugin, ...] = ()
    """First, so that a worker has them before it meets their classes."""
    folder: RunFolder
    prepared: Prepared
    blueprint: Blueprint
    mixture: Mixture
    settings: TrainSettings
    origins: dict[str, Origin] = field(default_factory=dict)
    word_vectors: Place | None = None
    """Holds OWNER/ids and OWNER/vectors for each table or task that starts from given word vectors."""
    start: Place | None = None
    """The checkpoint to go on from."""

    @property
    def inputs(self) -> set[Place]:
        """What every worker must see."""
        return {self.folder.path, self.prepared.folder, *(origin.weights for origin in self.origins.values())}


@dataclass
class TaskProgress:
    updates: int = 0
    examples: int = 0
    tokens: int = 0
    cursors: dict[str, list[int]] = field(default_factory=dict)
    unlogged: dict[str, list[float]] = field(default_factory=dict)
    """Each term's sum and count since the journal's last training record."""


@dataclass
class Progress:
    """All of a run's state that is not a tensor."""

    tasks: dict[str, TaskProgress]
    best_update: int | None = None
    best_metrics: dict[str, dict[str, float]] = field(default_factory=dict)
    validations_since_best: int = 0
    journal_bytes: int = 0
    window: Window | None = None
    averaged: list[int] = field(default_factory=list)
    best_averaged: int = 0
    """How many moments' weights the best ones are the mean of, if they are a mean."""

    @classmethod
    def parse(cls, stored: dict[str, Any]) -> "Progress":
        return TypeAdapter(cls).validate_python(stored)

    @property
    def counts(self) -> dict[str, int]:
        return {name: task.updates for name, task in self.tasks.items()}

    @property
    def update(self) -> int:
        return sum(task.updates for task in self.tasks.values())

    def finished(self, job: Job) -> bool:
        patience = job.settings.patience
        out_of_patience = patience is not None and self.validations_since_best >= patience
        return out_of_patience or job.mixture.finished(self.counts, self.window)
