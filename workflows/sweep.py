"""`sweep`: a run for each point of a grid and each seed, side by side on Ray."""

import json
import logging
import math
import time
from collections.abc import Sequence
from contextlib import ExitStack, nullcontext
from itertools import product
from typing import Any

from ..errors import ConfigError, InputError
from ..infra.journal import Journal, Record
from ..infra.locks import exclusive, in_use
from ..infra.places import Place
from ..infra.storage import explaining_full_disk, mirror
from ..infra.tracking import Store, TrackedRun, forwarding
from ..settings import digest
from ..shards.manifest import Prepared
from ..trainers.job import JOURNAL
from ..trainers.machine import fit_to_machine
from .config_file import Config, Overrides
from .experiment import Experiment, load_experiment
from .grid import SPLITS, axes_of
from .prepare import prepared_set
from .runs import Run, flatten, refuse_to_abandon, unfinished
from .sweep_report import report
from .train import placed
from .trials import Trial, run_trials

log = logging.getLogger(__name__)

MOST_TRIALS = 1000


def sweep(
    config: Config,
    grid: Overrides,
    *,
    seeds: int = 1,
    parallel: int | None = None,
    fresh: bool = False,
    tracking_uri: str | None = None,
) -> dict[str, Any]:
    """Train every combination of values with `seeds` seeds, counted up from the config's own.

    `grid` is a list such as ["tasks.parse.alpha=0,0.1", "train.epochs=4"], or maps each key to a list of values. The
    same call again goes on where it stopped, and tries failed trials anew.
    """
    trials = _trials(config, axes_of(grid), seeds, tracking_uri)
    first = next(trial.experiment for trial in trials if trial.experiment)
    with ExitStack() as held:
        held.enter_context(explaining_full_disk(first.output))
        held.enter_context(placed(first))
        _prepare(trials, held)
        if not fresh:
            _spare_unfinished_runs(trials)
        # One run's fingerprint stands for all that the trials have in common.
        key = digest([[trial.label, trial.seed] for trial in trials], next(t.run.path.name for t in trials if t.run))
        folder = (first.output / first.name / f"sweep-{key[:12]}").resolve()
        held.enter_context(exclusive(folder, f"running the sweep {folder}"))
        parent = _parent(first, folder, trials)
        store = Store.find(first.tracking.uri, first.output)
        held.enter_context(forwarding(store, parent) if first.tracking.enabled else nullcontext())
        log.info("Sweep %s", folder)
        run_trials(trials, parallel, parent, fresh=True)
        result = report(trials, folder)
        if best := result["best"]:
            means = {
                f"best/{t}/{s}/{found['metric']}": found[s]["mean"]
                for t, found in best["tasks"].items()
                for s in SPLITS
                if s in found
            }
            finished = sum(trial.result is not None for trial in trials)
            Journal(mirror(folder) / JOURNAL).append(Record("final", finished, time.time(), means))
        return result


def _trials(config: Config, axes: dict[str, list[Any]], seeds: int, tracking_uri: str | None) -> list[Trial]:
    """A seed's trials come together, so that a sweep that is cut short has every point."""
    listed = axes.pop("seed", [None])
    if seeds < 1 or (seeds > 1 and len(listed) > 1):
        raise ConfigError("Give --seeds as 1 or more; or list the seeds, as in seed=1,2,3.")
    if (count := seeds * len(listed) * math.prod(map(len, axes.values()))) > MOST_TRIALS:
        raise ConfigError(f"The sweep has {count:,} trials, and the limit is {MOST_TRIALS:,}. Split it up.")
    trials = []
    for offset, seed, values in product(range(seeds), listed, product(*axes.values())):
        overrides = dict(zip(axes, values, strict=True))
        trial = Trial({key: value for key, value in overrides.items() if len(axes[key]) > 1})
        try:
            experiment = load_experiment(
                config, overrides | ({} if seed is None else {"seed": seed}), tracking_uri=tracking_uri
            )
            trial.experiment = experiment.model_copy(update={"seed": experiment.seed + offset})
            if not experiment.cluster.head:
                fit_to_machine(experiment.train)
        except InputError as error:
            trial.experiment, trial.error = None, error
        trials.append(trial)
    _require_one(trials)
    return trials


def _require_one(trials: Sequence[Trial]) -> None:
    if all(trial.error for trial in trials):
        raise trials[0].error or AssertionError()


def _prepare(trials: Sequence[Trial], held: ExitStack) -> None:
    """Trials whose data settings agree share one set of shards, which is built before any of them starts."""
    sets: dict[str, Prepared] = {}
    for trial in trials:
        if experiment := trial.experiment:
            try:
                if (key := repr([experiment.recipe(), experiment.cache])) not in sets:
                    sets[key] = prepared_set(experiment, None)
                    held.enter_context(in_use(experiment.cache))
                trial.shards, trial.run = sets[key].folder, Run.locate(experiment, sets[key])
            except InputError as error:
                trial.error = error
    _require_one(trials)
    for label, error in {trial.label: trial.error for trial in trials if trial.error}.items():
        log.warning("%s cannot run: %s", label, error)


def _spare_unfinished_runs(trials: Sequence[Trial]) -> None:
    """The sweep's own runs do not count: a sweep over files has trials that differ in nothing but their data."""
    own = {trial.run for trial in trials if trial.run}
    others = [run for folder in {run.path.parent for run in own} for run in unfinished(folder) if run not in own]
    for trial in trials:
        if trial.experiment and trial.run and not trial.run.exists:
            refuse_to_abandon(others, trial.experiment)


def _parent(experiment: Experiment, folder: Place, trials: Sequence[Trial]) -> TrackedRun:
    journal = mirror(folder) / JOURNAL
    Journal(journal).truncate(0)
    grid = {key: list({repr(t.values[key]): t.values[key] for t in trials}.values()) for key in trials[0].values}
    params = {key: json.dumps(values, default=str) for key, values in grid.items()}
    tags = flatten({"seqloom": {"sweep": str(folder)}})
    return TrackedRun(digest(str(folder)), experiment.name, folder.name, str(journal), params, tags, str(folder), {})
