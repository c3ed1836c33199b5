"""`retrain` and `rollback`.

An attempt pins its parent, trains a candidate, registers it with its verdict, moves the alias and is written down as
finished. Each step first looks whether it has been taken, so the command may be killed and repeated anywhere.
"""

import logging
import shutil
import uuid
from typing import TYPE_CHECKING, Any

from ..errors import ConfigError
from ..infra.locks import exclusive
from ..infra.places import Place
from ..infra.registry import CHAMPION, Registry, Version
from ..infra.storage import explaining_full_disk, mirror
from ..infra.tracking import Store, without_login
from ..pipelines.inventory import Inventory
from ..settings import digest
from .attempts import Attempt, Ledger
from .checks import gates_of
from .config_file import Config, Overrides, is_config
from .experiment import Experiment, load_experiment

if TYPE_CHECKING:
    from .following import Watcher
    from .runs import Run

log = logging.getLogger(__name__)

FOLDER = "retrain"
ATTEMPT, PARENT, OUTCOME, ROLLED_BACK = (f"seqloom.{tag}" for tag in ("attempt", "parent", "outcome", "rolled_back"))


def retrain(
    config: Config, overrides: Overrides = (), *, tracking_uri: str | None = None, watcher: "Watcher | None" = None
) -> dict[str, Any]:
    """Train a candidate if the data or the config have changed, and make it the champion if it passes its gates."""
    experiment = load_experiment(config, overrides, tracking_uri=tracking_uri)
    if not experiment.tracking.enabled:
        raise ConfigError("tracking.enabled is false, and `retrain` keeps its models in MLflow. Remove the key.")
    gates, folder = gates_of(experiment), (experiment.output / experiment.name / FOLDER).resolve()
    store = Store.find(experiment.tracking.uri, experiment.output)
    with explaining_full_disk(experiment.output), exclusive(folder, f"retraining {folder.parent}"):
        inventory, ledger = Inventory.take(experiment.recipe(), experiment.cache), Ledger.read(folder)
        settings = experiment.retrain.model_dump(include={"start", "refit_unknown"})
        where = None if store.folder else without_login(store.uri)
        key = digest(experiment.describe(), inventory.fingerprint, gates, settings, where)
        if ledger.finished and ledger.finished.key == key:
            return {"outcome": "unchanged", "model": experiment.name, "last": ledger.finished.result}
        registry = Registry(store, experiment.name)
        if not (attempt := ledger.pending) or attempt.key != key:
            parent = registry.champion()
            attempt = Attempt(key=key, identity=uuid.uuid4().hex, parent=parent.number if parent else None)
            ledger.written(folder, pending=attempt)
        version = registry.tagged(ATTEMPT, attempt.identity)
        version = version or _register(experiment, inventory, attempt, registry, folder, watcher)
        result = _decide(registry, attempt, version)
        ledger = Ledger.read(folder).written(
            folder, pending=None, finished=attempt.model_copy(update={"result": result})
        )
        _prune(experiment, registry, ledger, folder)
        return result


def _register(
    experiment: Experiment,
    inventory: Inventory,
    attempt: Attempt,
    registry: Registry,
    folder: Place,
    watcher: "Watcher | None",
) -> Version:
    from .candidate import Champion, train_candidate

    def claim(runs: list["Run"]) -> None:
        """A run that `train` made is not ours to remove."""
        ledger = Ledger.read(folder)
        ours = {name for names in ledger.runs.values() for name in names}
        names = [run.path.name for run in runs if run.path.name in ours or not run.exists]
        ledger.written(folder, runs=ledger.runs | {attempt.identity: names})

    parent = None if attempt.parent is None else registry.version(attempt.parent)
    champion = Champion.fetch(registry, parent, _lineage(registry, parent)) if parent else None
    run, lineage = train_candidate(experiment, inventory, champion, folder / "starts", claim, watcher)
    tags = {ATTEMPT: attempt.identity, PARENT: str(attempt.parent or "none"), "seqloom.data": run.record().data}
    notes = {_lineage_file(attempt.identity): lineage | {"parent": attempt.parent}}
    return registry.register(experiment.name, run.record().identity, run.model, tags, notes)


def _lineage_file(attempt: str) -> str:
    return f"lineage/{attempt}.json"


def _lineage(registry: Registry, version: Version) -> dict[str, Any]:
    """A version that someone registered by hand has none."""
    return registry.note(version, _lineage_file(version.tags[ATTEMPT])) if ATTEMPT in version.tags else {}


def _decide(registry: Registry, attempt: Attempt, version: Version) -> dict[str, Any]:
    lineage, now = _lineage(registry, version), registry.champion()
    failed, champion = [gate["metric"] for gate in lineage["gates"] if not gate["passed"]], now.number if now else None
    reason = None
    if champion == version.number or ROLLED_BACK in version.tags:  # an earlier call came this far
        pass
    elif failed:
        reason = f"it fails the gate{'s' * (len(failed) > 1)} on {', '.join(failed)}"
    elif champion != attempt.parent:
        reason = f"someone moved the alias {CHAMPION} while it trained"
    else:
        registry.crown(version)
        champion = version.number
    registry.tag(version, OUTCOME, outcome := "rejected" if reason else "promoted")
    shown = "parent", "run", "new_files", "new_labels", "refitted", "weights_carried", "shards", "gates"
    verdict = {"outcome": outcome, "reason": reason, "model": registry.name, "version": version.number}
    return verdict | {"champion": champion} | {key: lineage[key] for key in shown}


def _prune(experiment: Experiment, registry: Registry, ledger: Ledger, folder: Place) -> None:
    """The registry has its own copy of every model, so a version outlives its run."""
    from .clean import release
    from .runs import RECORD, Run

    (folder / "starts").remove()
    champion = registry.champion()
    kept = {*list(ledger.runs)[-experiment.retrain.keep :], champion and champion.tags.get(ATTEMPT)}
    needed = {name for attempt, names in ledger.runs.items() if attempt in kept for name in names}
    sets = set[str]()
    for name in {name for names in ledger.runs.values() for name in names} - needed:
        if (run := Run(folder.parent / name)).exists:
            sets.add(Place.of(run.record().prepared).name)
        (run.path / RECORD).remove()
        run.path.remove()
        shutil.rmtree(mirror(run.path), ignore_errors=True)
    ledger.written(folder, runs={attempt: names for attempt, names in ledger.runs.items() if attempt in kept})
    if sets:
        release(experiment.output, sets)


def rollback(
    where: Config, overrides: Overrides = (), *, to: int | None = None, tracking_uri: str | None = None
) -> dict[str, Any]:
    """Give the alias `champion` back to the version that had it before, or to version `to`.

    `where` is a config, or the name of a registered model.
    """
    name, output = str(where), Place.of("runs")
    if is_config(where) or overrides or name.endswith((".yaml", ".yml")):
        experiment = load_experiment(where, overrides, need_tasks=False, tracking_uri=tracking_uri)
        name, output, tracking_uri = experiment.name, experiment.output, experiment.tracking.uri
    registry = Registry.existing(Store.find(tracking_uri, output), name)
    champion = registry.aliased(CHAMPION)
    if to is None and not champion.tags.get(PARENT, "").isdecimal():
        raise ConfigError(f"Version {champion.number} of {name!r} had no champion before it. Name a version with --to.")
    target = registry.version(int(champion.tags[PARENT]) if to is None else to)
    if target.number != champion.number:
        registry.tag(champion, ROLLED_BACK, f"to version {target.number}")
        registry.crown(target)
    return {"model": name, "champion": target.number, "was": champion.number}
