"""`adversarial`: how well classifiers tell real sentences from those whose end a model wrote (Bowman et al. 2016)."""

import json
import logging
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from ..errors import ConfigError, DataError
from ..infra.places import Where
from ..models.imputation import GAP
from ..models.objectives.language_model import LanguageModel
from ..settings import derive_seed
from .chunks import chunks, sources_of
from .evaluate import evaluate
from .gaps import Imputer
from .infer import blaming
from .inputs import Reading
from .model import Model, as_model
from .train import train

log = logging.getLogger(__name__)

LEAST_SENTENCES, MOST_SENTENCES = 50, 200_000
UNIGRAM_PENALTIES = 100, 10, 1, 0.1
LSTM = {"objective": "classifier", "corpus": "texts", "width": 128, "word_dropout": 0, "batch": {"examples": 64}}
LSTM_EPOCHS = 6

Splits = Mapping[str, Sequence[tuple[str, str]]]
"""Texts, each with its label."""


def adversarial(
    model: Model | Where,
    file: Where,
    *,
    against: Iterable[Model | Where] = (),
    judge: Model | Where | None = None,
    hide: float = 0.2,
    seed: int = 0,
    task: str | None = None,
    reading: Reading | None = None,
) -> dict[str, Any]:
    """Hide the last share `hide` of each sentence, and let the model, and each one in `against`, fill it in.

    An error is a classifier's test accuracy less 0.5, so 0 is best. `nll` is under `judge`, a language model.
    """
    if not 0 < hide <= 1:
        raise ConfigError(f"hide is {hide}. Give a share above 0 and at most 1.")
    models, judge = [as_model(model), *map(as_model, against)], None if judge is None else as_model(judge)
    imputers = [Imputer(each, None if number else task) for number, each in enumerate(models)]
    if judge:
        judge.objective(None, LanguageModel, "cannot judge. Name a language_model, if need be exported")
    sentences = _sentences(imputers[0], file, reading)
    held = len(sentences) // 10
    order = np.random.default_rng(derive_seed(seed)).permutation(len(sentences))
    places = dict(zip(("test", "valid", "train"), np.split(order, [held, 2 * held]), strict=True))
    results = []
    for each, imputer in zip(models, imputers, strict=True):
        log.info("Filling in %s sentences with %s", f"{len(sentences):,}", each.folder)
        with blaming(file):
            real, imputed, accuracy = _imputed(imputer, sentences, hide)
        # A sentence and its twin stay in one split, so nothing but their ends tells the classes apart.
        splits = {
            name: [pair for n in numbers for pair in ((real[n], "real"), (imputed[n], "imputed"))]
            for name, numbers in places.items()
        }
        log.info("Training the classifiers")
        with TemporaryDirectory() as folder, _quiet():
            errors = {"unigram_error": _unigram(splits) - 0.5, "lstm_error": _lstm(splits, Path(folder), seed) - 0.5}
            judged = (
                {"nll": _nll(judge, imputed, Path(folder)), "real_nll": _nll(judge, real, Path(folder))}
                if judge
                else {}
            )
        results.append({"model": str(each.folder), **errors, "word_accuracy": accuracy, **judged})
    return {"sentences": len(sentences), "test_sentences": held, "models": results}


def _sentences(imputer: Imputer, file: Where, reading: Reading | None) -> list[str]:
    found: dict[str, None] = {}
    for chunk in chunks(imputer.field, sources_of(file, reading), None):
        found |= dict.fromkeys(" ".join(text.split()) for text in chunk.inputs if text.strip())
        if len(found) > MOST_SENTENCES:
            raise DataError(f"{file} has more than {MOST_SENTENCES:,} sentences. Give a part of it.")
    if len(found) < LEAST_SENTENCES:
        raise DataError(
            f"{file} has {len(found)} different sentences. Give at least {LEAST_SENTENCES}; thousands are best."
        )
    return list(found)


def _imputed(imputer: Imputer, sentences: Sequence[str], hide: float) -> tuple[list[str], list[str], float]:
    """Real sentences pass through the vocabulary too, or their case and their rare words would give them away."""
    vocab = imputer.vocab
    real = vocab.encode(sentences).to_pylist()
    gaps = [math.ceil(round(hide * len(ids), 9)) for ids in real]
    templates = [ids[: len(ids) - count] + [GAP] * count for ids, count in zip(real, gaps, strict=True)]
    filled = imputer.tokens(templates, sorted(set(range(vocab.size)) - {vocab.pad, vocab.start, vocab.end}))
    missed = sum(a != b for pair in zip(real, filled, strict=True) for a, b in zip(*pair, strict=True))
    return list(map(vocab.decode, real)), list(map(vocab.decode, filled)), 1 - missed / max(1, sum(gaps))


def _unigram(splits: Splits) -> float:
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.linear_model import LogisticRegression

    counter = CountVectorizer(analyzer=str.split).fit([text for text, _ in splits["train"]])  # pyright: ignore[reportArgumentType]
    data = {name: (counter.transform([t for t, _ in rows]), [y for _, y in rows]) for name, rows in splits.items()}
    fitted = [LogisticRegression(alpha=alpha, solver="newton-cg").fit(*data["train"]) for alpha in UNIGRAM_PENALTIES]
    return float(max(fitted, key=lambda found: found.score(*data["valid"])).score(*data["test"]))


def _lstm(splits: Splits, folder: Path, seed: int) -> float:
    files = {name: _saved(rows, folder / f"{name}.jsonl") for name, rows in splits.items()}
    config = {"output": folder, "seed": seed, "corpora": {"texts": files}, "vocabs": {"default": {"kind": "word"}}}
    config |= {"tasks": {"lstm": LSTM}, "train": {"epochs": LSTM_EPOCHS, "workers": 1}, "tracking": {"enabled": False}}
    return train(config)["tasks"]["lstm"]["metrics"]["test"]["accuracy"]


def _nll(judge: Model, texts: Sequence[str], folder: Path) -> float:
    columns = judge.stream_spec(None).source.columns
    file = folder / "judged.jsonl"
    file.write_text("".join(json.dumps(dict.fromkeys(columns, "") | {columns[0]: text}) + "\n" for text in texts))
    return evaluate(judge, file)["tasks"][judge.default_task]["metrics"]["files"]["nll"]


def _saved(rows: Sequence[tuple[str, str]], file: Path) -> Path:
    file.write_text("".join(json.dumps({"text": text, "label": label}) + "\n" for text, label in rows))
    return file


@contextmanager
def _quiet() -> Iterator[None]:
    """The classifier's run is thrown away, so its folders and its progress are of no use to anyone."""
    notes = logging.getLogger(__name__.partition(".")[0])
    level = notes.level
    notes.setLevel(logging.ERROR)
    try:
        yield
    finally:
        notes.setLevel(level)
