"""The results of `sweep` and `compare` on stdout."""

import shlex
from collections.abc import Mapping
from typing import Any

from ..workflows.grid import SPLITS, label_of, shown
from .tables import Result, number, table


def _spread(found: Mapping[str, Any]) -> str:
    return number(found["mean"]) + ("" if found["sd"] is None else f" ± {_like(found['sd'], found['mean'])}")


def _like(value: float, model: float, sign: str = "") -> str:
    """With as many decimals as `number` gives the model."""
    return f"{value:{sign}.{3 if abs(model) < 10 else 2}f}"


def show_sweep(result: Result) -> None:
    points, best = result["points"], result["best"]
    keys, scored = list(points[0]["values"]), [item for point in points for item in point["tasks"].items()]
    columns = dict.fromkeys((task, of["metric"], split) for task, of in scored for split in SPLITS if split in of)
    rows = [
        [
            *map(shown, point["values"].values()),
            "best" * (point == best and len(points) > 1),
            len(point["runs"]),
            *(_spread(of) if (of := point["tasks"].get(task, {}).get(split)) else "" for task, _, split in columns),
        ]
        for point in points
    ]
    headers = [*keys, "", "seeds", *(f"{task}\n{split} {metric}" for task, metric, split in columns)]
    table(headers, rows, text_columns=len(keys) + 1)
    if best:
        print(f"Mean ± standard deviation over seeds. The best is chosen by {result['select']} on validation.")
    for run in result["runs"]:
        if run["error"]:
            given = run["values"] | ({} if run["seed"] is None else {"seed": run["seed"]})
            print(f"Failed: {label_of(given)}: {run['error']}")
    print(f"Sweep: {result['sweep']} ({', '.join(file.rpartition('/')[2] for file in result['files'])})")
    if best and (other := next((point for point in points if point["runs"] and point != best), None)):
        print(f"Is the difference real? seqloom compare {shlex.join([other['runs'][0], best['runs'][0]])}")


def show_comparison(result: Result) -> None:
    rows = []
    for task, found in result["tasks"].items():
        name, runs, seeds = f"{task} {found['split']} {found['metric']}", found["runs"], found["seeds"]
        rows.append([name, "these two runs", number(runs["a"]), number(runs["b"]), *_tests(runs, runs["a"])])
        if seeds:
            label = f"{len(result['a'])} and {len(result['b'])} seeds"
            rows.append(["", label, _spread(seeds["a"]), _spread(seeds["b"]), *_tests(seeds, runs["a"])])
    table(["", "", "A", "B", "B - A", "95% interval", "p, examples", "p, seeds"], rows, text_columns=2)
    for task, found in result["tasks"].items():
        better = f"{str(found['better']).upper()} is better"
        verdicts = {
            True: f"{better}, and the difference is real.",
            False: "chance alone could give this difference.",
            None: f"of these two runs {better}, but another seed might reverse that. Train more: sweep --seeds 3.",
        }
        print(f"{task}: {verdicts[found['real']] if found['better'] else 'there is no difference.'}")


def _tests(found: Mapping[str, Any], model: float) -> list[str]:
    interval = " to ".join(_like(end, model, "+") for end in found.get("interval", ()))
    p_values = (f"{found[key]:.3f}" if key in found else "" for key in ("p", "p_seeds"))
    return [_like(found["difference"], model, "+"), interval, *p_values]
