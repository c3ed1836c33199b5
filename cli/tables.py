"""Results as tables on stdout."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

Result = Mapping[str, Any]


def _table(headers: Sequence[str], rows: Iterable[Sequence[object]], *, text_columns: int = 1) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, header in enumerate(headers):
        table.add_column(header, justify="left" if index < text_columns else "right", overflow="fold")
    for row in rows:
        table.add_row(*(f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in row))
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 200
    console.print(table)
    print()


def _reasons(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {reason.replace('_', ' ')}" for reason, count in counts.items()) or "0"


def show_prepared(result: Result) -> None:
    rows = [
        (corpus, split, counts["read"], counts["kept"], _reasons(counts["dropped"]), counts["tokens"])
        for corpus, splits in result["corpora"].items()
        for split, counts in splits.items()
    ]
    _table(["corpus", "split", "read", "kept", "dropped", "tokens"], rows, text_columns=2)
    for name, vocab in result["vocabs"].items():
        print(f"Vocabulary {name}: {vocab['size']:,} tokens")
    print("Shards: {built} built, {reused} reused".format(**result["shards"]))
    print(f"Prepared: {result['prepared']}")


def _show_shares(result: Result) -> None:
    rows = [
        (
            *(name, f"{task['alpha']:g}", task["updates"]),
            *(f"{task['share_requested']:.2%}", f"{task['share_delivered']:.2%}"),
            *(task["examples"], task["tokens"], f"{task['epochs']:.2f}"),
        )
        for name, task in result["tasks"].items()
    ]
    _table(["task", "alpha", "updates", "asked", "given", "examples", "tokens", "epochs"], rows)


def show_plan(result: Result) -> None:
    _show_shares(result)
    for name, task in result["tasks"].items():
        if (rows := task.get("rows")) and (rows["dropped"] or rows["cut"]):
            print(
                f"{name}: of {rows['read']:,} rows, dropped {_reasons(rows['dropped'])}; "
                f"cut {rows['cut']:,}, losing {rows['tokens_cut']:,} tokens"
            )
    print(f"{result['updates']:,} updates in all; the reference task is {result['reference']}")
    for task in result.get("order", ()):
        print(task)


def show_metrics(result: Result) -> None:
    scored = [(name, *split) for name, task in result["tasks"].items() for split in task["metrics"].items()]
    metrics = list(dict.fromkeys(metric for _, _, scores in scored for metric in scores))
    rows = [
        (name, split, *(number(scores[m]) if m in scores else "" for m in metrics)) for name, split, scores in scored
    ]
    if rows:
        _table(["task", "split", *metrics], rows, text_columns=2)


def show_trained(result: Result) -> None:
    _show_shares(result)
    show_metrics(result)
    if result["stopped_early"]:
        print(f"Stopped early, at update {result['updates']:,}")
    best = result["best_update"]
    print(f"Kept the best weights, from update {best:,}" if best else "Kept the last weights")
    print(f"Run: {result['run']}")


def show_demo(result: Result) -> None:
    show_trained(result)
    print()
    _table(["held-out summary", "true name", "the model's name"], result["samples"], text_columns=3)
    print(f"See it in MLflow: seqloom ui {shlex.quote(result['config'])}")


def number(value: float) -> str:
    return f"{value:.3f}" if value < 10 else f"{value:.2f}" if value < 1e7 else f"{value:.2e}"
