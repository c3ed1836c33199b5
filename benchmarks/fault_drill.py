"""`retrain` is killed at random moments, and the same command must then end with the unbroken run's weights.

`python benchmarks/fault_drill.py [KILLS]` exits 1 if a check fails. Each kill has a trial of its own.
"""

import json
import random
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil
from measure import SEQLOOM

import seqloom
from seqloom.infra.registry import Registry
from seqloom.infra.tracking import Store

KINDS = [("driver", 1), ("worker", 2), ("checkpoint", 1), ("prepare", 1), ("promotion", 1)]
KINDS += [("driver", 2), ("worker", 2), ("checkpoint", 2), ("prepare", 1), ("promotion", 1)]
"""Each with its number of workers."""


def write_rows(file: Path, count: int) -> None:
    rng = random.Random(file.name)
    rows = ([str(rng.randrange(40)) for _ in range(rng.randint(2, 9))] for _ in range(count))
    file.write_text("".join(json.dumps({"text": " ".join(r), "back": " ".join(r[::-1])}) + "\n" for r in rows))


class Drill:
    """A champion, and new files that the next `retrain` takes up."""

    def __init__(self, folder: Path, updates: int = 120) -> None:
        self.folder, self.runs, self.rng = folder, folder / "runs", random.Random(0)
        self.every = updates // 10
        task = {"corpus": "rows", "encoder": "reader", "batch": {"examples": 16}}
        config = {
            "corpora": {"rows": {"train": "night*.jsonl", "valid": "valid.jsonl"}},
            "vocabs": {"default": {"kind": "word"}},
            "parts": {"reader": {"width": 32}},
            "tasks": {
                "reverse": task | {"objective": "seq2seq", "target": "back", "width": 32},
                "rebuild": task | {"objective": "autoencoder", "alpha": 0.3},
            },
            "train": {"updates": updates, "checkpoint_every": self.every, "threads": 1, "device": "cpu"},
            "retrain": {"gate": {"reverse.loss": 0}},
        }
        (folder / "drill.yaml").write_text(json.dumps(config))
        write_rows(folder / "valid.jsonl", 50)
        write_rows(folder / "night0.jsonl", 1000)
        self.old_run = Path(seqloom.retrain(folder / "drill.yaml")["run"])
        self.old_weights = self.champion()[1]
        shutil.copytree(self.runs, folder / "before")
        for night in range(1, 9):
            write_rows(folder / f"night{night}.jsonl", 1000)
        self.unbroken: dict[int, tuple[bytes, dict[str, float]]] = {}
        """By the number of workers: the weights, and how many seconds each kind's window lasted."""

    def trial(self, kinds: list[str], workers: int) -> bool | None:
        """Kill once for each kind, and let the command finish. None if it ended before a kill."""
        if workers not in self.unbroken:
            self.unbroken[workers] = self._rehearse(workers)
        self._reset()
        (weights, seconds), whole = self.unbroken[workers], True
        for kind in kinds:
            process, begun = self._start(workers), self._window(kind)[0]
            while process.poll() is None and not begun():
                time.sleep(0.001)
            time.sleep(self.rng.uniform(0, seconds[kind]))
            if process.poll() is not None or not self._kill(process, kind):
                process.wait()
                return None
            whole &= process.wait() == (0 if kind == "worker" else -9)
            whole &= self.champion() in [(1, self.old_weights), (2, weights)]
        return self._start(workers).wait() == 0 and whole and self.champion() == (2, weights) and self._logged_once()

    def champion(self) -> tuple[int, bytes]:
        """Its version and its weights, from the registry's own copy, which must load."""
        registry = Registry(Store(f"sqlite:///{self.runs}/mlflow.db", None), "drill")
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(registry.download(version := registry.champion(), Path(scratch)))
            seqloom.load(folder).generate(["1 2 3"])
            return version.number, (folder / "weights.safetensors").read_bytes()

    def _window(self, kind: str) -> tuple[Callable[[], object], Callable[[], object]]:
        """The signs of its beginning and of its end."""
        log, ledger = self.folder / "log", self.runs / "drill/retrain/retrain.json"
        number = self.rng.randint(1, 10)
        return {
            "checkpoint": (lambda: self._checkpoints() >= number, lambda: True),
            "driver": (lambda: True, lambda: False),
            "prepare": (lambda: "Tokenising" in log.read_text(), self._new_run),
            "worker": (self._checkpoints, lambda: self._checkpoints() >= 10),
            "promotion": (
                lambda: len(list(self.runs.glob("*/*/*/artifacts/lineage"))) > 1,
                lambda: json.loads(ledger.read_text())["pending"] is None,
            ),
        }[kind]

    def _rehearse(self, workers: int) -> tuple[bytes, dict[str, float]]:
        self._reset()
        process, times = self._start(workers), {kind: [] for kind in ("driver", "prepare", "worker", "promotion")}
        while process.poll() is None:
            for kind, seen in times.items():
                seen += [time.monotonic()] * bool(len(seen) < 2 and self._window(kind)[len(seen)]())
            time.sleep(0.005)
        version, weights = self.champion()
        if process.returncode or version != 2 or weights == self.old_weights:
            sys.exit(f"The unbroken run promoted no new weights:\n{(self.folder / 'log').read_text()}")
        seconds = {kind: [*seen, time.monotonic()][1] - seen[0] for kind, seen in times.items()}
        return weights, seconds | {"checkpoint": 0.002}

    def _reset(self) -> None:
        """MLflow keeps its database open in this process, so that file is restored through SQLite."""
        for folder in (folder for folder in self.runs.iterdir() if folder.is_dir()):
            shutil.rmtree(folder)
            shutil.copytree(self.folder / "before" / folder.name, folder)
        sqlite3.connect(self.folder / "before/mlflow.db").backup(sqlite3.connect(self.runs / "mlflow.db"))

    def _start(self, workers: int) -> subprocess.Popen[bytes]:
        with (self.folder / "log").open("w") as log:
            command = [*SEQLOOM, "retrain", "drill.yaml", f"train.workers={workers}"]
            return subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)

    def _kill(self, driver: subprocess.Popen[bytes], kind: str) -> bool:
        """Whatever the driver has started is left to end by itself."""
        with suppress(psutil.Error, IndexError):
            victims = [psutil.Process(driver.pid)]
            if kind == "worker":
                victims = [p for p in victims[0].children(recursive=True) if "RayTrainWorker" in " ".join(p.cmdline())]
            self.rng.choice(victims).kill()
            return True
        return False

    def _new_run(self) -> Path | None:
        return next((r.parent for r in self.runs.glob("drill/*/run.json") if r.parent.name != self.old_run.name), None)

    def _checkpoints(self) -> int:
        """How many the new run has begun. A checkpoint's folder appears before its files do."""
        updates = [int(folder.name) for folder in run.glob("checkpoints/*")] if (run := self._new_run()) else []
        return max(updates, default=0) // self.every

    def _logged_once(self) -> bool:
        from mlflow import MlflowClient

        client = MlflowClient(f"sqlite:///{self.runs}/mlflow.db")
        runs = client.search_runs([client.get_experiment_by_name("drill").experiment_id])
        steps = [[p.step for p in client.get_metric_history(run.info.run_id, "learning_rate")] for run in runs]
        return len(steps) == 2 and steps[0] == steps[1] and len(client.search_model_versions()) == 2


if __name__ == "__main__":
    kills, outcomes, began = int(sys.argv[1]) if sys.argv[1:] else 50, Counter(), time.monotonic()
    with tempfile.TemporaryDirectory(prefix="drill-") as scratch:
        drill = Drill(Path(scratch))
        while (done := outcomes.total()) < kills:
            kind, workers = KINDS[done % len(KINDS)]
            if (passed := drill.trial([kind], workers)) is not None:
                outcomes[kind, passed] += 1
                print(done + 1, kind, workers, "passed" if passed else "FAILED", file=sys.stderr, flush=True)
    for (kind, passed), count in sorted(outcomes.items()):
        print(f"{kind}: {count} {'passed' if passed else 'FAILED'}")
    print(f"{time.monotonic() - began:.0f} s")
    sys.exit(not all(passed for _, passed in outcomes))
