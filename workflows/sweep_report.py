"""What is made of a sweep's trials: a summary, plots and CSV files."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

from ..infra.places import Place
from ..infra.plots import MOST_TASKS, colour, panels
from ..infra.storage import atomic
from ..models.metrics import HIGHER_IS_BETTER, spread
from .grid import SPLITS, label_of, shown
from .trials import Trial

Point = dict[str, Any]


def report(trials: Sequence[Trial], folder: Place) -> dict[str, Any]:
    """The best point is the one with the best mean of `train.select` on validation."""
    experiments = [trial.experiment for trial in trials if trial.experiment]
    select = next((experiment.train.select for experiment in experiments if experiment.train.select), None)
    task, _, metric = (select or "").partition(".")
    main = {name: found.metrics[0] for experiment in experiments for name, found in experiment.tasks.items()}
    main |= {task: metric} if select else {}
    labels = dict.fromkeys(trial.label for trial in trials)
    points = [_point([trial for trial in trials if trial.label == label], main) for label in labels]
    rivals = [point for point in points if "valid" in point["tasks"].get(task, {})]
    # A point that lost some seeds to failures has not earned the mean of the rest.
    sign = 1 if metric in HIGHER_IS_BETTER else -1
    best = max(rivals, key=lambda p: (len(p["runs"]), sign * p["tasks"][task]["valid"]["mean"]), default=None)
    files = [*_tables(trials, points, folder), *_plot(points, main, folder)]
    runs = [
        {"values": t.values, "seed": t.seed, "run": t.run and str(t.run.path), "error": t.error and str(t.error)}
        | (t.result or {})
        for t in trials
    ]
    failed = sum(trial.result is None for trial in trials)
    summary = {"sweep": str(folder), "select": select, "best": best, "points": points, "failed": failed}
    return summary | {"runs": runs, "files": list(map(str, files))}


def _point(trials: Sequence[Trial], main: Mapping[str, str]) -> Point:
    tasks: dict[str, Any] = {}
    for task, metric in main.items():
        for split in SPLITS:
            found = [scores[metric] for trial in trials if metric in (scores := trial.scores(task).get(split, {}))]
            if found:
                tasks.setdefault(task, {"metric": metric})[split] = spread(found)
    runs = [trial.result["run"] for trial in trials if trial.result]
    return {"values": trials[0].values, "runs": runs, "tasks": tasks}


def _tables(trials: Sequence[Trial], points: Sequence[Point], folder: Place) -> list[Place]:
    keys, done = list(trials[0].values), [trial for trial in trials if trial.result]
    summary = (
        [*map(_plain, point["values"].values()), task, split, found["metric"], of["mean"], of["sd"], len(of["values"])]
        for point in points
        for task, found in point["tasks"].items()
        for split in SPLITS
        if (of := found.get(split))
    )
    results = (
        [*map(_plain, trial.values.values()), trial.seed, task, split, metric, value, trial.result["run"]]
        for trial in done
        if trial.result
        for task in trial.result["tasks"]
        for split, scores in trial.scores(task).items()
        for metric, value in scores.items()
    )
    curves = (
        [*map(_plain, trial.values.values()), trial.seed, record.update, metric, value]
        for trial in done
        for record in trial.records()
        if record.kind != "final"
        for metric, value in record.metrics.items()
    )
    return [
        _write_csv(folder / "summary.csv", [*keys, "task", "split", "metric", "mean", "sd", "seeds"], summary),
        _write_csv(folder / "results.csv", [*keys, "seed", "task", "split", "metric", "value", "run"], results),
        _write_csv(folder / "curves.csv", [*keys, "seed", "update", "metric", "value"], curves),
    ]


def _plain(value: Any) -> Any:
    return value if type(value) in (int, float) else shown(value)


def _write_csv(file: Place, header: list[str], rows: Iterable[list[Any]]) -> Place:
    """Text that a spreadsheet would take for a formula gets an apostrophe before it."""
    with atomic(file) as temporary, temporary.open("w", encoding="utf-8", newline="") as out:
        csv.writer(out).writerows(
            [f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell for cell in row]
            for row in chain([header], rows)
        )
    return file


def _plot(points: Sequence[Point], main: Mapping[str, str], folder: Place) -> list[Place]:
    """The first key that varies runs along the axis, in equal steps. Each value of the others is a line."""
    drawn = [(t, s) for t in main for s in SPLITS if any(s in p["tasks"].get(t, {}) for p in points)][: 2 * MOST_TASKS]
    if not drawn:
        return []
    key, *others = points[0]["values"] or [""]
    values = [point["values"].get(key, "") for point in points]
    steps = list(dict.fromkeys(map(shown, sorted(values) if all(type(v) in (int, float) for v in values) else values)))
    lines: dict[str, list[Point]] = {}
    for _, point in sorted(zip(values, points, strict=True), key=lambda pair: steps.index(shown(pair[0]))):
        lines.setdefault(label_of({other: point["values"][other] for other in others}), []).append(point)
    files = [folder / "scores.png", folder / "scores.pdf"]
    with panels(
        files, "Scores: mean and standard deviation over seeds", len(drawn), 2 if len(drawn) <= 6 else 4
    ) as axes:
        for panel, (task, split) in zip(axes, drawn, strict=True):
            for number, (label, line) in enumerate(lines.items()):
                found = [
                    (p["values"].get(key, ""), p["tasks"][task][split])
                    for p in line
                    if split in p["tasks"].get(task, {})
                ]
                places = [steps.index(shown(value)) + 0.06 * (number - (len(lines) - 1) / 2) for value, _ in found]
                means, sds = [of["mean"] for _, of in found], [of["sd"] or 0 for _, of in found]
                panel.errorbar(places, means, sds, fmt="o-", capsize=4, color=colour(number), label=label or "_")
                for place, (_, of) in zip(places, found, strict=True):
                    panel.plot([place] * len(of["values"]), of["values"], ".", color=colour(number), alpha=0.4)
            panel.set_xticks(range(len(steps)), [step if len(step) < 20 else f"…{step[-18:]}" for step in steps])
            panel.set(title=f"{task}, {split}", xlabel=key, ylabel=main[task], xlim=(-0.4, len(steps) - 0.6))
    return files
