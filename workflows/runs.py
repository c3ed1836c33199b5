"""Run folders: which one a command means, and what it records."""

import json
import logging
import re
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..errors import ConfigError, DataError
from ..infra.places import Place, Where
from ..infra.storage import copy, read_marker, write_marker
from ..schedulers.mixture import Mixture
from ..settings import Settings, digest
from ..shards.manifest import Prepared
from ..trainers.checkpoint import Checkpoint
from ..trainers.job import JOURNAL, RunFolder
from .experiment import Experiment

log = logging.getLogger(__name__)

FORMAT = 1
NUMERICS = 1
"""Raise this when the same settings and data would train to other weights."""
RECORD, RESULT = "run.json", "result.json"
COUNTS = "counts/"
"""Begins the name of a metric's column in a run's outputs."""
FORKABLE = re.compile(
    r"train\.(?!optimizer).*|mix\.(?!policy|order).*|plugins"
    r"|(?!after\.).*\.(alpha|\w*dropout|freeze|label_smoothing|beam|length_penalty|learning_rate|inference_epochs)"
)


class RunRecord(Settings):
    identity: str
    """Unique to this folder, so that a run which is deleted and made again is a new one in MLflow."""
    created: float
    settings: dict[str, Any]
    data: str
    prepared: str
    """The pinned shard set, relative to the run, so that `output` can be moved."""
    forked_from: str | None


class Fork(NamedTuple):
    parent: "Run"
    checkpoint: Checkpoint

    def __str__(self) -> str:
        return f"{self.parent.path.name}@{int(self.checkpoint.folder.name)}"


@dataclass(frozen=True)
class Run(RunFolder):
    @classmethod
    def open(cls, path: Where) -> "Run":
        if not (Place.of(path) / RECORD).exists():
            raise DataError(f"{path} is not a run folder: it has no {RECORD}. Runs are in OUTPUT/NAME/FINGERPRINT.")
        return cls(Place.of(path).resolve())

    @classmethod
    def locate(cls, experiment: Experiment, prepared: Prepared, fork: str | None = None) -> "Run":
        """`fork` names the checkpoint that this run, or the run of an earlier stage, was forked from."""
        fingerprint = digest(NUMERICS, experiment.describe(), prepared.manifest.fingerprint, fork)
        return cls((experiment.output / experiment.name / fingerprint[:16]).resolve())

    @property
    def exists(self) -> bool:
        return (self.path / RECORD).exists()

    def create(self, experiment: Experiment, prepared: Prepared, fork: Fork | None) -> None:
        if fork:
            fork.checkpoint.copy_to(self.checkpoints)
            copy(fork.parent.path / JOURNAL, self.path / JOURNAL)
        if prepared.cache.resolve() != experiment.cache.resolve():
            prepared.pin(self.path)
        record = RunRecord(
            identity=uuid.uuid4().hex,
            created=time.time(),
            settings=experiment.describe(),
            data=prepared.manifest.fingerprint,
            prepared=prepared.folder.resolve().seen_from(self.path),
            forked_from=str(fork) if fork else None,
        )
        write_marker(self.path / RECORD, FORMAT, record.model_dump())

    def record(self) -> RunRecord:
        return RunRecord(**read_marker(self.path / RECORD, FORMAT))

    def prepared(self) -> Prepared:
        return Prepared.open(Place.of(self.record().prepared, self.path))

    def outputs(self, task: str, split: str) -> Place:
        return self.path / "outputs" / f"{task}.{split}.parquet"

    def result(self) -> dict[str, Any] | None:
        return read_marker(self.path / RESULT, FORMAT) if (self.path / RESULT).exists() else None

    def finish(self, result: Mapping[str, Any]) -> None:
        write_marker(self.path / RESULT, FORMAT, result)

    def changed_settings(self, experiment: Experiment) -> list[str]:
        old, new = flatten(self.record().settings), flatten(experiment.describe())
        return sorted(key for key in old | new if old.get(key) != new.get(key))


def flatten(settings: Mapping[str, Any]) -> dict[str, str]:
    """Dotted keys and their values as text."""

    def leaves(prefix: str, value: Any) -> Iterator[tuple[str, str]]:
        if isinstance(value, Mapping):
            for key, inner in value.items():
                yield from leaves(f"{prefix}{key}.", inner)
        elif value is not None:
            yield prefix[:-1], value if isinstance(value, str) else json.dumps(value)

    return dict(leaves("", settings))


def _oldest_first(folder: Place) -> list[Run]:
    return sorted((Run(path.parent) for path, _ in folder.glob(f"*/{RECORD}")), key=lambda run: run.record().created)


def unfinished(folder: Place) -> list[Run]:
    return [run for run in _oldest_first(folder) if run.result() is None and run.record().forked_from is None]


def refuse_to_abandon(others: Sequence[Run], experiment: Experiment) -> None:
    """Before a new run starts: an unfinished one that only the data has left behind may still be wanted."""
    for other in reversed(others):
        if not other.changed_settings(experiment):
            raise DataError(
                f"The data has changed since the unfinished run {other.path} began. Go on with its own shards by "
                f"`train` with --resume {other.path}, or train on the new data with --fresh."
            )


def explain_new_run(run: Run, experiment: Experiment, prepared: Prepared) -> None:
    """Say why earlier runs of this name do not serve."""
    others = [o for o in _oldest_first(run.path.parent) if o.record().settings.get("stage", "") == experiment.stage]
    if others:
        changes = others[-1].changed_settings(experiment)
        if not changes and others[-1].record().data != prepared.manifest.fingerprint:
            changes = ["the data"]
        listed = ", ".join(changes[:6]) + f" and {len(changes) - 6} more" * (len(changes) > 6)
        log.info("Starting afresh. Changed since run %s: %s", others[-1].path.name, listed or "the starting point")


def fork_from(parent: Run, experiment: Experiment) -> Fork:
    """The checkpoint that a run with changed settings starts from."""
    for key in parent.changed_settings(experiment):
        if not FORKABLE.fullmatch(key):
            raise ConfigError(
                f"{key} differs from the run {parent.path}, so its checkpoint does not fit. With --resume you may "
                "change `train` (except the optimizer), alphas, the policy's settings, dropout, `freeze`, label "
                "smoothing, search settings and the code of plug-ins."
            )
    checkpoint = Checkpoint.latest(parent.checkpoints)
    if checkpoint is None:
        raise DataError(f"The run {parent.path} has no checkpoint to go on from. Train without --resume.")
    return Fork(parent, checkpoint)


def check_fork(fork: Fork, mixture: Mixture) -> None:
    progress, quotas = fork.checkpoint.progress(), mixture.quotas
    if progress.counts.keys() != quotas.keys():
        raise ConfigError("With --resume an alpha may change, but not to or from 0. Train without --resume.")
    if not mixture.policy.constant:  # the window that has begun is finished as it was planned
        assert progress.window is not None
        if progress.window.in_total != mixture.in_total or progress.window.end > mixture.budget:
            unit = "train.total_updates" if progress.window.in_total else "train.updates"
            raise ConfigError(
                f"The run {fork.parent.path} has fixed its quotas up to update {progress.window.end:,}. Set {unit} "
                "to that or more."
            )
        return
    for task, done in progress.counts.items():
        if done > quotas[task]:
            raise ConfigError(
                f"Task {task!r} has made {done:,} updates in {fork.parent.path}, and these settings give it only "
                f"{quotas[task]:,}. Raise the budget or its alpha."
            )
