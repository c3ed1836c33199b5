"""Five nights of `seqloom retrain` on AG News. `python benchmarks/nights.py` exits 1 if an outcome is out of place."""

import gzip
import json
import os
import random
import sys
import tempfile
from pathlib import Path

from measure import SEQLOOM, run

ROWS_A_NIGHT, VALIDATION_ROWS = 4000, 3000
NIGHTS = [
    ("new", "promoted"),
    ("new", "promoted"),
    ("none", "unchanged"),
    ("new", "promoted"),
    ("scrambled", "rejected"),
]
CONFIG = """
corpora:
  news: {train: "nights/*.jsonl", valid: valid.jsonl}
tasks:
  topic: {objective: classifier, corpus: news, width: 128}
train: {epochs: 3}
"""


def write(file: Path, rows: list[dict[str, str]]) -> None:
    file.parent.mkdir(exist_ok=True)
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))


def nights(folder: Path) -> bool:
    with gzip.open(Path(os.environ["SEQLOOM_DATA"], "ag_news/train.jsonl.gz")) as lines:
        rows, rng, outcomes = list(map(json.loads, lines)), random.Random(0), []
    rng.shuffle(rows)
    write(folder / "valid.jsonl", rows[-VALIDATION_ROWS:])
    (folder / "news.yaml").write_text(CONFIG)
    for night, (file, _) in enumerate(NIGHTS, 1):
        new = rows[(night - 1) * ROWS_A_NIGHT : night * ROWS_A_NIGHT]
        labels = rng.sample([row["label"] for row in new], len(new))
        if file == "scrambled":
            new = [row | {"label": label} for row, label in zip(new, labels, strict=True)]
        if file != "none":
            write(folder / f"nights/{night}.jsonl", new)
        finished = run([*SEQLOOM, "retrain", "news.yaml"], folder)
        print(f"Night {night}, file: {file}, {finished.seconds:.1f} s\n{finished.stdout}", flush=True)
        outcomes.append(finished.stdout.splitlines()[-1].partition(":")[0])
    return outcomes == [outcome for _, outcome in NIGHTS]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="nights-") as scratch:
        sys.exit(not nights(Path(scratch)))
