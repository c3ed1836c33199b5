"""Tokenising 1.08 GB of IMDB with GPT-2's tokenizer: Seqloom beside Hugging Face datasets, in turns.

Times are of the whole process, from an empty cache. The peer runs on the same version of tokenizers, in two ways:
its `map` returns lists of ids, as is usual, or NumPy arrays of uint16, which is faster.
"""

import argparse
import hashlib
import json
import os
import shutil
import statistics
import sys
import tempfile
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

import imdb
import numpy as np
import pyarrow as pa
from huggingface_hub import hf_hub_download
from measure import HERE, Finished, peer, run

from seqloom.shards.manifest import Prepared

DATASETS = "datasets==5.2.0"


def fingerprint(columns: Iterable[pa.Array]) -> tuple[str, str]:
    """Of every row's length, and of every id, however the rows are grouped."""
    lengths, ids = hashlib.sha256(), hashlib.sha256()
    for column in columns:
        lengths.update(np.diff(column.offsets).astype(np.int64).tobytes())
        ids.update(column.flatten().to_numpy().astype(np.uint32).tobytes())
    return lengths.hexdigest(), ids.hexdigest()


def our_ids(done: Finished) -> tuple[str, str]:
    prepared = Prepared.open(json.loads(done.stdout)["prepared"])
    files = (
        pa.ipc.open_file(pa.OSFile(str(prepared.cache / s))) for s in prepared.manifest.corpora["imdb"]["train"].shards
    )
    return fingerprint(file.get_batch(n)["text@default"] for file in files for n in range(file.num_record_batches))


def peer_ids(done: Finished) -> tuple[str, str]:
    return fingerprint(
        batch["ids"] for file in json.loads(done.stdout) for batch in pa.ipc.open_stream(pa.OSFile(file))
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--copies", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    python = peer("datasets", [DATASETS, f"tokenizers=={version('tokenizers')}"]) / "python"
    gpt2 = hf_hub_download("openai-community/gpt2", "tokenizer.json")
    os.environ["HF_HUB_OFFLINE"] = "1"  # else the peer's time includes a call home
    vocabs = {"GPT-2": {"file": gpt2}, "fitting words": {"kind": "word"}, "fitting subwords": {"kind": "subword"}}
    results: dict[str, list[Finished]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        [file] = imdb.write_corpus(folder, arguments.copies * imdb.ROWS).iterdir()
        megabytes, ids = file.stat().st_size / 1e6, set()
        for _ in range(arguments.rounds):
            for name, vocab in vocabs.items():
                results.setdefault(f"Seqloom, {name}", []).append(done := imdb.prepare(folder, vocab))
                ids |= {our_ids(done)} if name == "GPT-2" else set()
            for form in ("lists", "arrays"):
                shutil.rmtree(folder / "peer", ignore_errors=True)
                imdb.warm(file.parent)
                done = run([python, HERE / "workload_c_peer.py", file, gpt2, folder / "peer", form], folder)
                results.setdefault(f"datasets, {form}", []).append(done)
                ids.add(peer_ids(done))
    if len(ids) > 1:
        sys.exit("The tools gave different ids.")
    medians = {name: statistics.median(done.seconds for done in runs) for name, runs in results.items()}
    print(f"{megabytes:,.0f} MB; every row has the same GPT-2 ids from both tools")
    for name, runs in results.items():
        seconds = sorted(done.seconds for done in runs)
        print(
            f"{name:26} {medians[name]:5.1f} s ({seconds[0]:.1f} to {seconds[-1]:.1f}), "
            f"{max(done.peak_mb for done in runs):5,.0f} MB, {medians[name] / medians['Seqloom, GPT-2']:.2f} x the time"
        )


if __name__ == "__main__":
    main()
