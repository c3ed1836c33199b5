"""IMDB's 100,000 reviews as JSON Lines, repeated to any size, and a config that prepares them."""

import gzip
import os
import shutil
from itertools import cycle, islice
from pathlib import Path

import yaml
from measure import SEQLOOM, Finished, run

ROWS = 100_000


def write_corpus(folder: Path, rows: int, files: int = 1) -> Path:
    data, lines = Path(os.environ["SEQLOOM_DATA"], "imdb"), []
    for split in ("train", "test", "unsup"):
        with gzip.open(data / f"{split}.jsonl.gz") as file:
            lines += file
    shutil.rmtree(folder / "corpus", ignore_errors=True)
    (folder / "corpus").mkdir()
    # Files of a length that divides the corpus's would repeat, and copies are tokenised once.
    source = cycle(lines[: ROWS - (files > 1)])
    for number in range(files):
        with (folder / "corpus" / f"{number:05}.jsonl").open("wb") as file:
            file.writelines(islice(source, rows // files))
    os.sync()
    return folder / "corpus"


def warm(corpus: Path) -> None:
    """Every tool finds the corpus in the page cache, and no other tool's writes still under way."""
    os.sync()
    for path in corpus.iterdir():
        with path.open("rb") as file:
            while file.read(2**24):
                pass


def prepare(folder: Path, vocab: dict[str, str], *overrides: str, fresh: bool = True) -> Finished:
    config = {
        "corpora": {"imdb": {"train": "corpus"}},
        "vocabs": {"default": vocab},
        "tasks": {"lm": {"objective": "language_model", "corpus": "imdb"}},
    }
    (folder / "imdb.yaml").write_text(yaml.safe_dump(config))
    if fresh:
        shutil.rmtree(folder / "runs", ignore_errors=True)
    warm(folder / "corpus")
    return run([*SEQLOOM, "prepare", "imdb.yaml", "--json", *overrides], folder)
