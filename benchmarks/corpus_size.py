"""Time and memory of `prepare` and `train` at 200 MB and at ten times that, in one file and in 10,000. Linux only."""

import re
import subprocess
import tempfile
import time
from pathlib import Path

import imdb
from measure import SEQLOOM


def train(folder: Path) -> str:
    """Mapped shards count as resident while they are in the page cache, so this is the memory that is its own."""
    command = [*SEQLOOM, "train", "imdb.yaml", "train.updates=100", "tasks.lm.width=64", "tracking.enabled=false"]
    began, peak_kb = time.perf_counter(), 0
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            found = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            peak_kb = max(peak_kb, int(found[1]) if found else 0)
            time.sleep(0.02)
    assert process.returncode == 0
    return f"train {time.perf_counter() - began:.1f} s, {peak_kb / 1024:,.0f} MB"


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for rows, files in (150_000, 1), (150_000, 10_000), (1_500_000, 1), (1_500_000, 10_000):
            size = sum(path.stat().st_size for path in imdb.write_corpus(folder, rows, files).iterdir())
            cells = [f"{size / 1e6:,.0f} MB in {files:,} file{'s' * (files > 1)}"]
            for kind in ("word", "subword"):
                done = imdb.prepare(folder, {"kind": kind})
                cells.append(f"{kind} {done.seconds:.1f} s, {done.peak_mb:,.0f} MB")
            again = imdb.prepare(folder, {"kind": "subword"}, fresh=False)
            print(" | ".join([*cells, f"unchanged {again.seconds:.1f} s", train(folder)]), flush=True)


if __name__ == "__main__":
    main()
