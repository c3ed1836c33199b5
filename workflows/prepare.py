"""`prepare` and `preview`."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from ..errors import ConfigError, DataError, suggest
from ..pipelines.build import apply_limit, build, find_units
from ..shards.manifest import MANIFEST, Prepared
from .config_file import Config, Overrides
from .experiment import Experiment, load_experiment


def prepare(config: Config, overrides: Overrides = ()) -> dict[str, Any]:
    """Build the experiment's vocabularies and shards, and account for every row."""
    experiment = load_experiment(config, overrides, need_tasks=False)
    prepared, built, reused = build(experiment.recipe(), experiment.cache)
    manifest = prepared.manifest
    return {
        "prepared": str(prepared.folder),
        "corpora": {
            corpus: {split: stored.counts.model_dump() for split, stored in splits.items()}
            for corpus, splits in manifest.corpora.items()
        },
        "vocabs": {name: {"size": vocab.size} for name, vocab in prepared.vocabularies(manifest.vocabs).items()},
        "shards": {"built": built, "reused": reused},
    }


def preview(config: Config, corpus: str, overrides: Overrides = (), *, limit: int = 20) -> list[dict[str, Any]]:
    """The first training rows of a corpus as they are read, before tokenising."""
    experiment = load_experiment(config, overrides, need_tasks=False)
    if corpus not in experiment.corpora:
        raise ConfigError(f"Unknown corpus {corpus!r}. {suggest(corpus, experiment.corpora)}")
    units = apply_limit(find_units(experiment.recipe(), corpus), experiment.corpora[corpus].limit, experiment.cache)

    def rows() -> Iterator[dict[str, Any]]:
        for unit in (unit for unit in units if unit.split == "train"):
            for block in unit.training_blocks():
                yield from (
                    dict(zip(block.columns, row, strict=True)) for row in zip(*block.columns.values(), strict=True)
                )

    return list(islice(rows(), limit))


def prepared_set(experiment: Experiment, folder: str | Path | None) -> Prepared:
    """Build the experiment's shards, or find them in a folder: a prepared set, a shard cache or an `output`."""
    recipe = experiment.recipe()
    if folder is None:
        return build(recipe, experiment.cache).prepared
    patterns = MANIFEST, f"sets/*/{MANIFEST}", f"{experiment.cache.name}/sets/*/{MANIFEST}"
    found = [Prepared.open(path.parent) for pattern in patterns for path in Path(folder).glob(pattern)]
    fitting = [prepared for prepared in found if prepared.manifest.recipe == recipe.key()]
    if not fitting:
        raise DataError(f"{folder} has no shards for this config's corpora and vocabularies. Run `seqloom prepare`.")
    if len(fitting) > 1:
        choices = ", ".join(str(prepared.folder) for prepared in fitting)
        raise DataError(f"{folder} has shards for several versions of the data. Name one of: {choices}.")
    return fitting[0]
