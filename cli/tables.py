"""Results as tables on stdout."""

import json
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

Result = Mapping[str, Any]

SHOWN_LABELS = 10


def table(headers: Sequence[str], rows: Iterable[Sequence[object]], *, text_columns: int = 1) -> None:
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, header in enumerate(headers):
        grid.add_column(header, justify="left" if index < text_columns else "right", overflow="fold")
    for row in rows:
        grid.add_row(*(f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in row))
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 200
    console.print(grid)
    print()


def _reasons(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {reason.replace('_', ' ')}" for reason, count in counts.items()) or "0"


def show_prepared(result: Result) -> None:
    splits = [(corpus, *split) for corpus, found in result["corpora"].items() for split in found.items()]
    counts = [
        (c, s, r["read"], r["kept"], _reasons(r["dropped"]), r["tokens"], r.get("overlap", "")) for c, s, r in splits
    ]
    table(["corpus", "split", "read", "kept", "dropped", "tokens", "also in training"], counts, text_columns=2)
    columns = [
        (corpus, split, name, f"{column['unknown_rate']:.2%}", *column["lengths"].values())
        for corpus, split, report in splits
        for name, column in report["columns"].items()
    ]
    if columns:
        table(["corpus", "split", "column", "unknown", "min", "p50", "p90", "p99", "max"], columns, text_columns=3)
    for corpus, split, report in splits:
        if report["unlabelled"] < report["kept"]:
            print(f"Labels of {corpus} {split}: {_labels(report)}")
        if others := {c: n for c, n in report.get("overlap_by_column", {}).items() if n > report["overlap"]}:
            print(f"Also in training, of {corpus} {split}: {', '.join(f'{n:,} by {c}' for c, n in others.items())}")
        for row in report["bad_rows"]:
            print("Left out {file}:{line}: {problem}.".format(**row))
    for name, vocab in result["vocabs"].items():
        print(f"Vocabulary {name}: {vocab['size']:,} tokens, in {vocab['file']}")
    print("Shards: {built} built, {reused} reused".format(**result["shards"]))
    print(f"Prepared: {result['prepared']}")


def _labels(report: Result) -> str:
    if report["labels"] is None:
        return "too many different ones to count"
    listed = [f"{json.dumps(label[:40], ensure_ascii=False)} {count:,}" for label, count in report["labels"].items()]
    more = [f"{len(listed) - SHOWN_LABELS:,} more"] * (len(listed) > SHOWN_LABELS)
    return ", ".join(
        [*listed[:SHOWN_LABELS], *more, *[f"{report['unlabelled']:,} rows have none"] * bool(report["unlabelled"])]
    )


def show_cleaned(result: Result) -> None:
    action, shards = "Would remove" if result["dry_run"] else "Removed", result["shards"]
    print(f"{action} {shards['removed']:,} shards and {result['bytes'] / 1e6:,.1f} MB; runs use {shards['kept']:,}")


def _show_shares(result: Result) -> None:
    rows = [
        (
            *(name, f"{task['alpha']:g}", task["updates"]),
            *(f"{task['share_requested']:.2%}", f"{task['share_delivered']:.2%}"),
            *(task["examples"], task["tokens"], f"{task['epochs']:.2f}"),
        )
        for name, task in result["tasks"].items()
    ]
    table(["task", "alpha", "updates", "asked", "given", "examples", "tokens", "epochs"], rows)


def _by_stage(show: Callable[[Result], None]) -> Callable[[Result], None]:
    def show_each(result: Result) -> None:
        for number, (name, stage) in enumerate(result.get("stages", {"": result}).items()):
            if name:
                print("\n" * bool(number) + f"Stage {name}\n")
            show(stage)

    return show_each


@_by_stage
def show_plan(result: Result) -> None:
    _show_shares(result)
    for name, task in result["tasks"].items():
        if (rows := task.get("rows")) and (rows["dropped"] or rows["cut"]):
            print(
                f"{name}: of {rows['read']:,} rows, dropped {_reasons(rows['dropped'])}; "
                f"cut {rows['cut']:,}, losing {rows['tokens_cut']:,} tokens"
            )
    print(f"{result['updates']:,} updates in all; the reference task is {result['reference']}")
    if estimated := result["estimated"]:
        print(f"These are estimates: {', '.join(estimated)}")
    for task in result.get("order", ()):
        print(task)


def show_metrics(result: Result) -> None:
    scored = [(name, *split) for name, task in result["tasks"].items() for split in task["metrics"].items()]
    metrics = list(dict.fromkeys(metric for _, _, scores in scored for metric in scores))
    rows = [
        (name, split, *(number(scores[m]) if m in scores else "" for m in metrics)) for name, split, scores in scored
    ]
    if rows:
        table(["task", "split", *metrics], rows, text_columns=2)


@_by_stage
def show_trained(result: Result) -> None:
    _show_shares(result)
    show_metrics(result)
    if result["stopped_early"]:
        print(f"Stopped early, at update {result['updates']:,}")
    best = result["best_update"]
    if averaged := result.get("averaged"):
        print(f"Kept the average of the weights at {averaged} updates")
    else:
        print(f"Kept the best weights, from update {best:,}" if best else "Kept the last weights")
    print(f"Run: {result['run']}")


def show_demo(result: Result) -> None:
    show_trained(result)
    print()
    table(["held-out summary", "true name", "the model's name"], result["samples"], text_columns=3)
    print(f"See it in MLflow: seqloom ui {shlex.quote(result['config'])}")


def number(value: float) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:.3f}" if abs(value) < 10 else f"{value:.2f}" if abs(value) < 1e7 else f"{value:.2e}"
