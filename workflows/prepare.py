"""`prepare` and `preview`."""

import logging
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import Any

from ..errors import ConfigError, DamagedError, DataError, suggest
from ..infra.locks import in_use
from ..infra.places import Place, Where
from ..infra.storage import explaining_full_disk
from ..pipelines.build import build
from ..pipelines.report import empty_split
from ..pipelines.runner import Runner
from ..pipelines.selection import Unit
from ..pipelines.units import filtered, find_units, hashed
from ..shards.manifest import DATA, MANIFEST, REPORT, SETS, Prepared
from .config_file import Config, Overrides
from .experiment import CACHE, Experiment, load_experiment

log = logging.getLogger(__name__)


def prepare(config: Config, overrides: Overrides = ()) -> dict[str, Any]:
    """Build the experiment's vocabularies and shards, and account for every row."""
    experiment = load_experiment(config, overrides, need_tasks=False)
    with explaining_full_disk(experiment.output):
        prepared, corpora, sizes, built, reused = build(experiment.recipe(), experiment.cache, experiment.beam)
    files = prepared.manifest.vocabs
    return {
        "prepared": str(prepared.folder),
        "corpora": corpora,
        "vocabs": {name: {"size": size, "file": str(prepared.cache / files[name])} for name, size in sizes.items()},
        "shards": {"built": built, "reused": reused},
    }


def preview(config: Config, corpus: str, overrides: Overrides = (), *, limit: int = 20) -> list[dict[str, Any]]:
    """The first training rows of a corpus as they are read, before tokenising."""
    experiment = load_experiment(config, overrides, need_tasks=False)
    if corpus not in experiment.corpora:
        raise ConfigError(f"Unknown corpus {corpus!r}. {suggest(corpus, experiment.corpora)}")
    settings, cache = experiment.corpora[corpus], experiment.cache
    units = find_units(experiment.recipe(), corpus, "train")
    if not (settings.limit or settings.deduplicate):  # then nothing need be hashed, nor read beyond these rows
        return list(islice(_shown(corpus, units), limit))
    with in_use(cache):
        units = hashed(units, settings.train, cache)
        return list(islice(_shown(corpus, filtered(units, settings.limit, cache, Runner(experiment.beam))), limit))


def _shown(corpus: str, units: list[Unit]) -> Iterator[dict[str, Any]]:
    blocks = (block for unit in units for block in unit.training_blocks(others=True) if len(block))
    if (first := next(blocks, None)) is None:
        raise empty_split(corpus, "train", units[0], {})
    for block in chain([first], blocks):
        yield from (dict(zip(block.shown, row, strict=True)) for row in zip(*block.shown.values(), strict=True))


def mending_shards[T](experiment: Experiment, work: Callable[[], T]) -> T:
    """Do work that prepares the experiment and reads it. Damage that left a shard's stamp alone shows only then."""
    mended = set[Place]()
    while True:
        try:
            return work()
        except DamagedError as error:
            folder = error.file.parent
            if folder.parent.resolve() != (experiment.cache / DATA).resolve() or folder in mended:
                raise
            log.warning("The shard %s is damaged, and is built again", error.file)
            (folder / REPORT).remove()
            mended.add(folder)


def prepared_set(experiment: Experiment, folder: Where | None) -> Prepared:
    """Build the experiment's shards, or find them in a folder: a prepared set, a shard cache or an `output`."""
    recipe = experiment.recipe()
    if folder is None:
        built = build(recipe, experiment.cache, experiment.beam)
        for corpus, splits in built.corpora.items():
            for split, report in splits.items():
                if bad := len(report["bad_rows"]):
                    log.warning("%s %s: %d bad rows are left out; `seqloom prepare` lists them", corpus, split, bad)
        return built.prepared
    patterns = MANIFEST, f"{SETS}/*/{MANIFEST}", f"{CACHE}/{SETS}/*/{MANIFEST}"
    found = [Prepared.open(path.parent) for pattern in patterns for path, _ in Place.of(folder).glob(pattern)]
    fitting = [prepared for prepared in found if prepared.manifest.recipe == recipe.key()]
    if not fitting:
        raise DataError(f"{folder} has no shards for this config's corpora and vocabularies. Run `seqloom prepare`.")
    if len(fitting) > 1:
        choices = ", ".join(str(prepared.folder) for prepared in fitting)
        raise DataError(f"{folder} has shards for several versions of the data. Name one of: {choices}.")
    return fitting[0]
