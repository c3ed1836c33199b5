"""Training one candidate for `retrain`: its vocabularies, its first weights, and its lineage."""

import logging
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from ..errors import DataError
from ..infra.locks import in_use
from ..infra.places import Place
from ..infra.registry import Registry, Version
from ..pipelines.build import Built, build
from ..pipelines.inventory import Inventory, vocab_key
from ..pipelines.recipe import Recipe, VocabSettings
from ..shards.schema import stored_name
from ..trainers.checkpoint import write_tensors
from ..trainers.machine import tuned
from .experiment import Experiment
from .following import Watcher
from .gates import judge
from .model import load
from .plan import make_plan
from .prepare import mending_shards
from .registered import downloaded
from .runs import Run
from .saved import SavedModel
from .train import placed, train_experiment
from .warm_start import carried_weights

log = logging.getLogger(__name__)


class Champion(NamedTuple):
    saved: SavedModel
    lineage: Mapping[str, Any]

    @classmethod
    def fetch(cls, registry: Registry, version: Version, lineage: Mapping[str, Any]) -> "Champion":
        return cls(SavedModel.open(downloaded(registry, version)), lineage)


def train_candidate(
    experiment: Experiment,
    inventory: Inventory,
    champion: Champion | None,
    starts: Place,
    claim: Callable[[list[Run]], None],
    watcher: Watcher | None,
) -> tuple[Run, dict[str, Any]]:
    """The finished run and its lineage. `claim` is told of runs before they are made."""
    with placed(experiment), in_use(experiment.cache):
        keys = {name: vocab_key(vocab) for name, vocab in experiment.recipe().vocabs.items()}
        candidate, built, kept = _prepared(experiment, keys, champion)
        if Inventory.take(experiment.recipe(), experiment.cache) != inventory:
            raise DataError("The corpora changed while they were being read. Run the command again.")
        lineage, prepared = dict(champion.lineage if champion else {}), built.prepared

        def train() -> tuple[Run, float]:
            started, share = candidate, 0.0
            if champion and experiment.retrain.start == "champion":
                shards = build(candidate.recipe(), candidate.cache, candidate.beam).prepared
                blueprint = make_plan(candidate, shards).blueprint
                old = load(champion.saved.folder, device="cpu")
                weights, share = carried_weights(old, blueprint, shards.vocabularies(blueprint.vocabs()))
                file = starts / "weights.safetensors"
                started = candidate.starting_from(file, write_tensors(file, weights)) if weights else candidate
            runs = [Run.locate(stage, prepared) for stage in started.chain()]
            claim(runs)
            return Run.open(train_experiment(started, fresh=True, watcher=watcher)["run"]), share

        run, share = mending_shards(experiment, train)
    with tuned():
        scored = partial(load, device=experiment.scoring_device)
        gates = judge(experiment, prepared, scored(champion.saved.folder) if champion else None, scored(run.model))
    new, old = SavedModel.open(run.model).blueprint, champion.saved.blueprint if champion else None
    labels = {t: sorted({*new.classes(t)} - {*old.classes(t)}) for t in new.tasks if old and t in old.tasks}
    shares = _unknown_shares(candidate.recipe(), built)
    return run, {
        "run": str(run.path),
        "files": inventory.files,
        "new_files": inventory.new_since(lineage.get("files", {})),
        "rows": {c: {split: report["kept"] for split, report in splits.items()} for c, splits in built.corpora.items()},
        "vocabs": {n: kept.get(n) or {"key": key, "unknown_when_fitted": shares[n]} for n, key in keys.items()},
        "refitted": sorted(_fitted(experiment.recipe()) - kept.keys()) if champion else [],
        "new_labels": {task: found for task, found in labels.items() if found},
        "weights_carried": share,
        "shards": {"built": built.built, "reused": built.reused},
        "gates": gates,
    }


def _prepared(
    experiment: Experiment, keys: Mapping[str, str], champion: Champion | None
) -> tuple[Experiment, Built, dict[str, Any]]:
    """The experiment with those of the champion's vocabularies that still serve; its shards; and their lineage."""
    kept = {}
    for name in _fitted(experiment.recipe()) & champion.saved.blueprint.vocabs() if champion else ():
        assert champion is not None
        known = champion.lineage.get("vocabs", {}).get(name, {"key": keys[name], "unknown_when_fitted": 0})
        kept |= {name: known} if known["key"] == keys[name] else {}
    while True:
        files = {name: champion.saved.vocab_file(name) for name in kept if champion}
        candidate = experiment.with_vocabs({name: VocabSettings(file=file) for name, file in files.items()})
        built = build(candidate.recipe(), candidate.cache, candidate.beam)
        shares, most = _unknown_shares(candidate.recipe(), built), experiment.retrain.refit_unknown
        worn = [name for name, known in kept.items() if shares[name] - known["unknown_when_fitted"] > most]
        if not worn:
            return candidate, built, kept
        for name in worn:
            log.info("Vocabulary %s lacks %.1f%% of the training tokens, and is fitted again", name, 100 * shares[name])
            del kept[name]


def _fitted(recipe: Recipe) -> set[str]:
    return {name for name, vocab in recipe.vocabs.items() if not (vocab.file or vocab.hub or vocab.words)}


def _unknown_shares(recipe: Recipe, built: Built) -> dict[str, float]:
    """By vocabulary, of all the training tokens that it makes."""
    shares = {}
    for name in recipe.vocabs:
        fields = [(corpus, field) for corpus, found in recipe.fields.items() for field in found if field[1] == name]
        columns = [built.corpora[corpus]["train"]["columns"][stored_name(*field)] for corpus, field in fields]
        shares[name] = sum(c["unknown_rate"] * c["tokens"] for c in columns) / max(1, sum(c["tokens"] for c in columns))
    return shares
