"""Training progress on stderr: one live display on a terminal, plain lines anywhere else."""

import sys
import time
from collections.abc import Mapping
from datetime import timedelta

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from ..infra.journal import Record
from .tables import number

LINE_SECONDS = 10


class Lines:
    """Keeps the latest figures, and prints them every few seconds and at each validation."""

    def __init__(self) -> None:
        self.quotas: Mapping[str, int] = {}
        self.latest: dict[str, float] = {}
        self.first: Record | None = None
        self.left: timedelta | None = None
        self.printed_at = 0.0
        self.averaged = False

    def begin(self, quotas: Mapping[str, int], done: Mapping[str, int]) -> None:
        self.quotas, self.first, self.left = quotas, None, None  # each stage has its own pace
        self.latest = {f"{task}/updates": count for task, count in done.items()}

    def record(self, record: Record) -> None:
        if all(key.startswith("cosine/") for key in record.metrics):
            return
        self.averaged = any("/averaged/" in key for key in record.metrics)
        self.latest |= {key.replace("/averaged/", "/valid/"): value for key, value in record.metrics.items()}
        self.quotas = {t: int(record.metrics.get(f"{t}/updates_expected", quota)) for t, quota in self.quotas.items()}
        self.first = self.first or record
        if record.update > self.first.update:
            pace = (record.time - self.first.time) / (record.update - self.first.update)
            self.left = timedelta(seconds=round(pace * (sum(self.quotas.values()) - record.update)))
        self.show(record)

    def end(self) -> None:
        pass

    def show(self, record: Record) -> None:
        if record.kind == "valid":
            scores = [f"{task} {self.validation(task)}" for task in self.quotas if self.validation(task)]
            what = "validation" + ", averaged weights" * self.averaged
            print(f"update {record.update:,} | {what} | {' | '.join(scores)}", file=sys.stderr, flush=True)
        elif time.monotonic() - self.printed_at >= LINE_SECONDS or record.update == sum(self.quotas.values()):
            self.printed_at = time.monotonic()
            losses = [f"{task} {self.loss(task)}" for task in self.quotas if self.loss(task)]
            print(" | ".join([self.position(), *losses, *self.pace()]), file=sys.stderr, flush=True)

    def updates(self, task: str) -> int:
        return int(self.latest[f"{task}/updates"])

    def position(self) -> str:
        return f"update {sum(map(self.updates, self.quotas)):,}/{sum(self.quotas.values()):,}"

    def pace(self) -> list[str]:
        speed = self.latest.get("tokens_per_second")
        return [*([f"{speed:,.0f} tokens/s"] if speed else []), *([] if self.left is None else [f"{self.left} left"])]

    def loss(self, task: str) -> str:
        loss = self.latest.get(f"{task}/train/loss")
        return "" if loss is None else f"loss {number(loss)}"

    def validation(self, task: str) -> str:
        """The task's main metric, which is logged first, and its loss."""
        prefix = f"{task}/valid/"
        scores = {key.removeprefix(prefix): value for key, value in self.latest.items() if key.startswith(prefix)}
        shown = dict.fromkeys([next(iter(scores)), "loss"]) if scores else ()
        return ", ".join(f"{metric} {number(scores[metric])}" for metric in shown)


class Bars(Lines):
    def __init__(self, console: Console) -> None:
        super().__init__()
        self.console = console

    def begin(self, quotas: Mapping[str, int], done: Mapping[str, int]) -> None:
        super().begin(quotas, done)
        self.live = Live(console=self.console, auto_refresh=False, redirect_stdout=False)
        self.live.start()
        self.show(None)

    def end(self) -> None:
        self.live.stop()

    def show(self, record: Record | None) -> None:
        grid = Table.grid(padding=(0, 2))
        for task, quota in self.quotas.items():
            done, valid = self.updates(task), self.validation(task)
            bar = ProgressBar(quota, done, width=16)
            grid.add_row(task, bar, f"{done:,}/{quota:,}", self.loss(task), valid and f"valid {valid}")
        self.live.update(Group(grid, Text("  ".join([self.position(), *self.pace()]), style="dim")), refresh=True)


def display() -> Lines:
    console = Console(stderr=True, highlight=False)
    return Bars(console) if sys.stderr.isatty() and not console.is_dumb_terminal else Lines()
