"""Which pooling validates best: a bidirectional LSTM classifier of width 128, from scratch, on four corpora."""

import os
import statistics
import tempfile
from pathlib import Path

import seqloom

POOLINGS = "last", "mean", "max"
# The training rows to keep, the epochs, and the validation split. No test split is read.
CORPORA = {
    "trec": (None, 6, 0.2),
    "sst2": (None, 5, "dev.jsonl.gz"),
    "ag_news": (6000, 4, 0.1),
    "imdb": (2500, 4, 0.08),
}


def main() -> None:
    accuracies: dict[str, list[float]] = {pooling: [] for pooling in POOLINGS}
    with tempfile.TemporaryDirectory() as output:
        for name, (limit, epochs, valid) in CORPORA.items():
            folder = Path(os.environ["SEQLOOM_DATA"], name)
            valid = str(folder / valid) if isinstance(valid, str) else valid
            for pooling, found in accuracies.items():
                config = {
                    "name": name,
                    "output": output,
                    "corpora": {"c": {"train": str(folder / "train.jsonl.gz"), "valid": valid, "limit": limit}},
                    "tasks": {"t": {"objective": "classifier", "corpus": "c", "width": 128, "pooling": pooling}},
                    "train": {"epochs": epochs, "validate_every": 10_000, "threads": 1},
                    "tracking": {"enabled": False},
                }
                found.append(seqloom.train(config)["tasks"]["t"]["metrics"]["valid"]["accuracy"])
            print(f"{name:8}", *(f"{pooling} {found[-1]:.3f}" for pooling, found in accuracies.items()), flush=True)
    print(f"{'mean':8}", *(f"{pooling} {statistics.fmean(found):.3f}" for pooling, found in accuracies.items()))


if __name__ == "__main__":
    main()
