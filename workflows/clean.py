"""`clean`."""

import platform
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import Any

from ..errors import ConfigError
from ..infra import copies
from ..infra.locks import in_use
from ..infra.places import Place
from ..infra.storage import TEMPORARY, read_marker
from ..shards.manifest import DATA, FORMAT, INDEXES, MANIFEST, PINS, SETS, Prepared
from .config_file import Config, Overrides, is_config
from .experiment import CACHE, load_experiment
from .runs import RECORD, Run


def clean(where: Config = "runs", overrides: Overrides = (), *, dry_run: bool = False) -> dict[str, Any]:
    """Remove the shards that no run uses from the cache of a config or an output folder. Vocabularies stay."""
    output = _output(where, overrides)
    cache = (output / CACHE).resolve()
    if not cache.exists():
        raise ConfigError(f"{output} has no {CACHE}. Name a config file, or its `output`.")
    try:
        with in_use(cache, alone=True):
            return _clean(output, cache, dry_run)
    except BlockingIOError:
        raise ConfigError(f"Another job is preparing shards in {cache}. Wait for it to finish.") from None


def release(output: Place, sets: Collection[str]) -> None:
    """Remove those prepared sets and their shards, as far as no run uses them, unless a job is using the cache."""
    with suppress(BlockingIOError), in_use(cache := (output / CACHE).resolve(), alone=True):
        doomed = _contents(cache / SETS / name for name in sets) - _contents(_used_sets(output, cache))
        for name in sorted(doomed, key=lambda name: not name.startswith(SETS)):
            (cache / name).remove()


def _contents(folders: Iterable[Place]) -> set[str]:
    """The folders in the cache of some sets and of their shards."""
    sets = [Prepared.open(folder) for folder in set(folders) if (folder / MANIFEST).exists()]
    splits = [split for prepared in sets for corpus in prepared.manifest.corpora.values() for split in corpus.values()]
    shards = {shard.rpartition("/")[0] for split in splits for shard in split.shards}
    return shards | {f"{SETS}/{prepared.folder.name}" for prepared in sets}


def _output(where: Config, overrides: Overrides) -> Place:
    if is_config(where):
        return load_experiment(where, overrides, need_tasks=False).output
    if overrides:
        raise ConfigError(f"{where} is not a config file, so it takes no overrides.")
    return Place.of(str(where))


def _clean(output: Place, cache: Place, dry_run: bool) -> dict[str, Any]:
    used = _contents(_used_sets(output, cache))
    doomed: dict[Place, None] = {}
    counts, size = {"removed": 0, "kept": 0}, 0
    for file in (entry.place for entry in cache.list(recursive=True) if not entry.is_folder):
        steps = file.seen_from(cache).split("/")
        unused = steps[0] in (SETS, DATA) and "/".join(steps[:2]) not in used
        if steps[0] == DATA and file.name.endswith(".arrow"):
            counts["removed" if unused else "kept"] += 1
        if unused or file.name.endswith(TEMPORARY) or (steps[0] == INDEXES and file.name.endswith(".arrow")):
            doomed[cache / "/".join(steps[:2]) if unused else file] = None
            size += file.info().size
    if not dry_run:
        for place in sorted(doomed, key=lambda place: place.parent.name != SETS):  # no set outlives a shard of its own
            place.remove()
        for folder in () if cache.is_local else (cache / DATA, cache):
            copies.forget(folder)
    return {"shards": counts, "bytes": size, "dry_run": dry_run}


def _used_sets(output: Place, cache: Place) -> Iterator[Place]:
    """A run that cannot be read stops the cleaning, and one on another machine's disk is taken to exist."""
    for record in _records(output, set()):
        # By name, which a set keeps when its run or the whole output is moved.
        yield cache / SETS / Place.of(Run(record.parent).record().prepared).name
    for pin, _ in cache.glob(f"{SETS}/*/{PINS}/*.json"):
        pinned = read_marker(pin, FORMAT)
        run = Run(Place.of(pinned["run"]))
        if (run.path.is_local and pinned["host"] != platform.node()) or run.exists:
            yield pin.parent.parent


def _records(folder: Place, seen: set[Place]) -> Iterator[Place]:
    """At any depth, since users file their runs away."""
    entries = folder.list()
    if (folder / RECORD, False) in entries:
        yield folder / RECORD
        return
    for place, is_folder in entries:
        if is_folder and place.name not in (CACHE, "mlflow.artifacts") and place.resolve() not in seen:
            seen.add(place.resolve())
            yield from _records(place, seen)
