"""Training speed of an attentive LSTM on Multi30k: Seqloom beside eole, in turns, on the same token ids.

Each tool runs through its own command. The figure is target tokens (end token included) over wall-clock time, after
a warm-up that is not counted. eole is installed into .peers/eole on first use.
"""

import argparse
import json
import os
import re
import statistics
import sys
import tempfile
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import yaml
from measure import HERE, OLDER_PYTHON, SEQLOOM, peer, run

from seqloom.infra.journal import Journal
from seqloom.shards.manifest import Prepared

CONFIG = HERE / "workload_a.yaml"
EOLE = "eole==0.6.4"
WARM_UP = REPORT_EVERY = 20


class Timing(NamedTuple):
    tokens_per_second: float
    peak_mb: float


def install_eole() -> Path:
    needs = ["-r", HERE / "eole-requirements.txt"]
    return peer("eole", needs, ["--no-deps", EOLE], python=OLDER_PYTHON) / "eole"


def write_eole_inputs(prepared: Prepared, folder: Path, updates: int) -> None:
    """eole gets text that is already tokenised and one bucket that holds the corpus: its fastest way to train."""
    [shard] = prepared.manifest.corpora["m30k"]["train"].shards
    table = pa.ipc.open_file(str(prepared.cache / shard)).read_all()
    for language in ("en", "de"):
        rows = table[f"{language}@default"].to_pylist()
        (folder / language).write_text("".join(" ".join(f"t{id_}" for id_ in row) + "\n" for row in rows))
    size = prepared.vocabularies(["default"])["default"].size
    (folder / "vocab").write_text("".join(f"t{id_}\t1\n" for id_ in range(4, size)))  # it adds four of its own
    model = {"architecture": "rnn", "hidden_size": 256, "layers": 1, "input_feed": 0}
    model |= {"embeddings": {"word_vec_size": 256}, "decoder": {"global_attention": "general"}}
    training = {"train_steps": updates, "batch_type": "sents", "batch_size": 128, "normalization": "tokens"}
    training |= {"optim": "adam", "learning_rate": 0.002, "label_smoothing": 0.1, "dropout": [0.3]}
    training |= {"bucket_size": len(table), "num_workers": 0, "log_attention_entropy": False}
    training |= {"compute_dtype": "fp32", "model_path": "eole-model"}
    config = {"src_vocab": "vocab", "tgt_vocab": "vocab", "share_vocab": True, "src_vocab_size": size}
    config |= {"tgt_vocab_size": size, "seed": 1, "report_every": REPORT_EVERY, "model": model, "training": training}
    config |= {"data": {"m30k": {"path_src": "en", "path_tgt": "de"}}}
    (folder / "eole.yaml").write_text(yaml.safe_dump(config))


def time_eole(eole: Path, folder: Path) -> Timing:
    stdout, stderr, _, peak = run([eole, "train", "-c", "eole.yaml"], folder)
    # Each report has its time and the mean source/target tokens of the updates since the one before.
    reports = re.findall(r"^\[(\S+ \S+) INFO\] Step .* bsz: +\d+/ *(\d+)/", stdout + stderr, re.MULTILINE)
    seconds = (datetime.fromisoformat(reports[-1][0]) - datetime.fromisoformat(reports[0][0])).total_seconds()
    return Timing(sum(int(tokens) * REPORT_EVERY for _, tokens in reports[1:]) / seconds, peak)


def time_seqloom(folder: Path, updates: int, seed: int) -> Timing:
    overrides = [f"output={folder}", f"seed={seed}", f"train.updates={updates}", f"train.log_every={REPORT_EVERY}"]
    stdout, _, _, peak = run([*SEQLOOM, "train", CONFIG, *overrides, "--json"], folder)
    records = Journal(Path(json.loads(stdout)["run"], "journal.jsonl")).read_new()
    first, *_, last = (record for record in records if record.kind == "train")
    tokens = last.metrics["translate/tokens"] - first.metrics["translate/tokens"]
    return Timing(tokens / (last.time - first.time), peak)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--reports", type=int, default=5, help=f"timed stretches of {REPORT_EVERY} updates a round")
    options = parser.parse_args()
    if "SEQLOOM_DATA" not in os.environ:
        sys.exit("Set SEQLOOM_DATA to the folder that holds multi30k/; see docs/results.md.")
    os.environ["SEQLOOM_DATA"] = os.path.abspath(os.environ["SEQLOOM_DATA"])
    eole, updates = install_eole(), WARM_UP + options.reports * REPORT_EVERY

    timings: dict[str, list[Timing]] = {"eole": [], "seqloom": []}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        prepared = json.loads(run([*SEQLOOM, "prepare", CONFIG, f"output={folder}", "--json"], folder).stdout)
        write_eole_inputs(Prepared.open(prepared["prepared"]), folder, updates)
        for seed in range(1, options.rounds + 1):
            timings["eole"].append(time_eole(eole, folder))
            timings["seqloom"].append(time_seqloom(folder, updates, seed))

    medians = {tool: statistics.median(t.tokens_per_second for t in found) for tool, found in timings.items()}
    for tool, found in timings.items():
        rounds = ", ".join(f"{timing.tokens_per_second:,.0f}" for timing in found)
        print(f"{tool:8}{medians[tool]:7,.0f} target tokens/s ({rounds}), peak {max(t.peak_mb for t in found):,.0f} MB")
    print(f"ratio   {medians['seqloom'] / medians['eole']:7.2f}")


if __name__ == "__main__":
    main()
