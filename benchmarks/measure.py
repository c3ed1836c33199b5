"""What the benchmarks share: environments for peers, and commands with their time and memory."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
SEQLOOM = [sys.executable, "-P", "-m", "seqloom"]
OLDER_PYTHON = os.environ.get("PEER_PYTHON", "python3.12")
"""For peers that have no build for ours."""


class Finished(NamedTuple):
    stdout: str
    stderr: str
    seconds: float
    peak_mb: float
    """The peak resident size of its largest process."""


def peer(name: str, *installs: list[str | Path], python: str = sys.executable) -> Path:
    """The programs of an environment under .peers, which is made on first use by those pip installs."""
    folder = HERE.parent / ".peers" / name
    if not (folder / "installed").exists():
        print(f"Installing {name} into {folder}", file=sys.stderr)
        subprocess.run([python, "-m", "venv", folder], check=True)
        for arguments in installs:
            subprocess.run([folder / "bin/pip", "install", "--quiet", *arguments], check=True)
        (folder / "installed").touch()
    return folder / "bin"


def run(command: list[str | Path], folder: Path) -> Finished:
    with (folder / "out").open("w+") as out, (folder / "err").open("w+") as err:
        began = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, stdout=out, stderr=err)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
    stdout, stderr = (folder / "out").read_text(), (folder / "err").read_text()
    if status:
        sys.exit(f"{command[0]} failed:\n{stderr[-3000:]}")
    return Finished(stdout, stderr, seconds, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))
