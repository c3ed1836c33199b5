"""Training speed of NVDM, the sentence VAE and the SSVAE, each beside the same model in plain PyTorch.

Both sides use fp32, the whole softmax, the same token ids and the same number of rows an update. The figure is tokens
over wall-clock time, after a warm-up. Last comes NVDM's memory with 100,000 words.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
from pathlib import Path

import pyarrow as pa
from measure import HERE, SEQLOOM, run

from seqloom.infra.journal import Journal
from seqloom.shards.manifest import Prepared

# The example's task and corpus, and the updates that warm up; four times as many are timed.
MODELS = {"nvdm": ("topics", "news", 800), "sentence_vae": ("vae", "ptb", 20), "ssvae": ("topic", "news", 5)}
PLAIN = {  # what the plain models lack
    "nvdm": ["word_dropout=0", "length_discount=0"],
    "sentence_vae": ["sampled_softmax=null", "keep=1"],
    "ssvae": ["sampled_softmax=null"],
}


def time_seqloom(config: Path, overrides: list[str], task: str, warm_up: int, folder: Path) -> tuple[float, float]:
    overrides = [*overrides, f"train.updates={5 * warm_up}", f"train.log_every={warm_up}"]
    stdout, _, _, peak = run([*SEQLOOM, "train", config, *overrides, "--json"], folder)
    records = Journal(Path(json.loads(stdout)["run"], "journal.jsonl")).read_new()
    first, *_, last = (record for record in records if record.kind == "train")
    return (last.metrics[f"{task}/tokens"] - first.metrics[f"{task}/tokens"]) / (last.time - first.time), peak


def compare(name: str, rounds: int, folder: Path) -> None:
    (task, corpus, warm_up), config = MODELS[name], HERE.parent / "examples" / f"{name}.yaml"
    overrides = [f"output={folder}", f"corpora.{corpus}.valid=null", f"corpora.{corpus}.test=null"]
    overrides += ["tracking.enabled=false", "train.precision=fp32", "train.device=cpu"]
    overrides += [f"tasks.{task}.{key}" for key in PLAIN[name]]
    prepared = Prepared.open(
        json.loads(run([*SEQLOOM, "prepare", config, *overrides, "--json"], folder).stdout)["prepared"]
    )
    shards = (
        pa.ipc.open_file(str(prepared.cache / shard)) for shard in prepared.manifest.corpora[corpus]["train"].shards
    )
    rows = [row for shard in shards for row in shard.read_all()["text@default"].to_pylist()]
    (folder / "rows.json").write_text(json.dumps([prepared.vocabularies(["default"])["default"].size, rows]))

    timings: dict[str, list[tuple[float, float]]] = {"plain": [], "seqloom": []}
    for seed in range(1, rounds + 1):
        plain = run(
            [sys.executable, HERE / "variational_plain.py", name, "rows.json", *map(str, (warm_up, 4 * warm_up))],
            folder,
        )
        timings["plain"].append((float(plain.stdout), plain.peak_mb))
        timings["seqloom"].append(time_seqloom(config, [*overrides, f"seed={seed}"], task, warm_up, folder))
    medians = {tool: statistics.median(speed for speed, _ in found) for tool, found in timings.items()}
    for tool, found in timings.items():
        each, peak = ", ".join(f"{speed:,.0f}" for speed, _ in found), max(peak for _, peak in found)
        print(f"{name:13}{tool:8}{medians[tool]:10,.0f} tokens/s ({each}), peak {peak:,.0f} MB")
    print(f"{name:13}ratio   {medians['seqloom'] / medians['plain']:10.2f}", flush=True)


def many_words(folder: Path) -> None:
    reviews = Path(os.environ["SEQLOOM_DATA"], "imdb", "unsup.jsonl.gz")
    vocab = "{kind: word, size: 100000, lowercase: true, split_punctuation: true, stop_words: english}"
    overrides = [f"output={folder}", f"corpora.news.train={reviews}", "corpora.news.valid=0.01", "train.epochs=1"]
    overrides += [f"vocabs.default={vocab}", "tracking.enabled=false"]
    _, _, seconds, peak = run([*SEQLOOM, "train", HERE.parent / "examples" / "topics.yaml", *overrides], folder)
    print(f"nvdm, 100,000 words, an epoch of 50,000 reviews from an empty cache: {seconds:.0f} s, peak {peak:,.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=[*MODELS, "words"])
    options = parser.parse_args()
    if "SEQLOOM_DATA" not in os.environ:
        sys.exit("Set SEQLOOM_DATA to the folder that holds the corpora; see docs/results.md.")
    os.environ["SEQLOOM_DATA"] = os.path.abspath(os.environ["SEQLOOM_DATA"])
    with tempfile.TemporaryDirectory() as scratch:
        for name in [options.only] if options.only else [*MODELS, "words"]:
            many_words(Path(scratch)) if name == "words" else compare(name, options.rounds, Path(scratch))


if __name__ == "__main__":
    main()
