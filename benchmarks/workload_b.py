"""Paragraph Vector on IMDB's 50,000 labelled reviews: Seqloom beside gensim, in turns, on the same tokens.

100 dimensions, 5 negatives, minimum count 2, no subsampling, 10 epochs, 2 threads. gensim reads `corpus_file`, its
fastest mode. The error is that of logistic regression on the trained vectors.
"""

import argparse
import gzip
import json
import os
import random
import re
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import yaml
from measure import HERE, OLDER_PYTHON, SEQLOOM, peer, run
from sklearn.linear_model import LogisticRegression

import seqloom

GENSIM = "gensim==4.4.0"
EPOCHS, INFERRED = 10, 5000


def reviews() -> list[tuple[str, bool, bool]]:
    """Shuffled: each one's words, whether it is positive, and whether it is of the training split."""
    found = []
    for split in ("train", "test"):
        with gzip.open(Path(os.environ["SEQLOOM_DATA"], "imdb", f"{split}.jsonl.gz")) as file:
            for row in map(json.loads, file):
                words = re.findall(r"\w+(?:'\w+)*|[^\w\s]", row["text"].replace("<br />", " ").lower())
                found.append((" ".join(words), row["label"] == "pos", split == "train"))
    random.Random(0).shuffle(found)
    return found


def ours(folder: Path, variant: str, texts: list[str], seed: int, epochs: int = EPOCHS) -> tuple[dict, np.ndarray]:
    config = {
        "seed": seed,
        "corpora": {"imdb": {"train": "corpus.txt"}},
        "vocabs": {"default": {"kind": "word", "min_count": 2, "size": 1_000_000}},
        "tasks": {"pv": {"objective": "paragraph_vector", "corpus": "imdb", "variant": variant}},
        "train": {"epochs": epochs, "threads": 2, "workers": 1, "device": "cpu"},
    }
    config["tasks"]["pv"] |= {
        "dimensions": 100,
        "negatives": 5,
        "window": 5,
        "subsample": 0,
        "inference_epochs": EPOCHS,
    }
    config["output"] = tempfile.mkdtemp(dir=folder)  # so that each round tokenises, as gensim does
    (folder / "b.yaml").write_text(yaml.safe_dump(config))
    done = run([*SEQLOOM, "train", "b.yaml", "--json"], folder)
    result = json.loads(done.stdout)
    records = [json.loads(line) for line in Path(result["run"], "journal.jsonl").read_text().splitlines()]
    logged = [record["metrics"] for record in records if record["kind"] == "train"]
    seconds = np.diff([0, *(m["pv/tokens"] for m in logged)]) @ [1 / m["tokens_per_second"] for m in logged]
    model = seqloom.load(result["run"], device="cpu")
    model.embed(texts[:1])
    began = time.perf_counter()
    model.embed(texts[:INFERRED])
    figures = {"training": seconds, "inference": time.perf_counter() - began, "whole": done.seconds, "mb": done.peak_mb}
    return figures, model.trained_vectors()


def gensims(folder: Path, variant: str) -> tuple[dict, np.ndarray]:
    python, dm = peer("gensim", [GENSIM], python=OLDER_PYTHON) / "python", str(int(variant != "dbow"))
    done = run([python, HERE / "workload_b_peer.py", "corpus.txt", dm, str(INFERRED), "peer.npy"], folder)
    figures = json.loads(done.stdout)
    return figures | {"whole": done.seconds - figures["inference"], "mb": done.peak_mb}, np.load(folder / "peer.npy")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--variants", nargs="+", default=["dbow", "dm_mean"], choices=["dbow", "dm_mean"])
    arguments = parser.parse_args()
    torch.set_num_threads(2)
    texts, positive, training = zip(*reviews(), strict=True)
    texts, positive, training = list(texts), np.array(positive), np.array(training)
    lengths = [text.count(" ") + 1 for text in texts]
    words = {"training": EPOCHS * sum(lengths), "inference": EPOCHS * sum(lengths[:INFERRED])}
    print(f"{sum(lengths):,} tokens")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "corpus.txt").write_text("".join(f"{text}\n" for text in texts), encoding="utf-8")
        for variant in arguments.variants:
            ours(folder, variant, texts, 0, epochs=1)  # the kernel is compiled once for each installation
            rounds: dict[str, list[dict]] = {"Seqloom": [], "gensim": []}
            for seed in range(1, arguments.rounds + 1):
                for name, found in rounds.items():
                    figures, x = ours(folder, variant, texts, seed) if name == "Seqloom" else gensims(folder, variant)
                    fitted = LogisticRegression(max_iter=1000).fit(x[training], positive[training])
                    found.append(figures | {"error": 100 - 100 * fitted.score(x[~training], positive[~training])})
            medians = {
                name: {key: statistics.median(r[key] for r in found) for key in found[0]}
                for name, found in rounds.items()
            }
            for name, m in medians.items():
                speeds = ", ".join(f"{kind} {count / m[kind] / 1e6:.2f} M words/s" for kind, count in words.items())
                rest = "error {error:.2f}%, command {whole:.0f} s, {mb:,.0f} MB".format(**m)
                print(f"{variant:8}{name:8} {speeds}, {rest}")
            ratios = (f"{key} {medians['gensim'][key] / medians['Seqloom'][key]:.1f} x" for key in (*words, "whole"))
            print(f"{variant:8}speed-up: {', '.join(ratios)}", flush=True)


if __name__ == "__main__":
    main()
