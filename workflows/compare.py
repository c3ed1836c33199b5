"""`compare`: whether one run's settings are really better than another's."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..errors import ConfigError, DataError, suggest
from ..infra.places import Where
from ..models.metrics import HIGHER_IS_BETTER, from_totals, spread
from .registered import located
from .runs import COUNTS, RESULT, Run

RESAMPLES = 2000
LEVEL = 0.05


def compare(
    a: Where, b: Where, *, task: str | None = None, metric: str | None = None, split: str | None = None
) -> dict[str, Any]:
    """Test B's difference from A on each task that both have, by its main metric, on `test` or else `valid`.

    Runs beside A and B that differ from them only in the seed count as their other seeds. A difference is `real`
    if both the resampled examples and the seeds bear it out; with one seed a side that cannot be known, and it is None.
    """
    runs = _finished(a), _finished(b)
    sides = [_with_other_seeds(run) for run in runs]
    if runs[0] in sides[1]:  # two seeds of the same settings
        sides = [[run] for run in runs]
    first, second = ({t: found["metrics"] for t, found in _result(run)["tasks"].items()} for run in runs)
    common = {t: [s for s in ("test", "valid") if s in first[t] and s in second.get(t, {})] for t in first}
    common = {name: splits for name, splits in common.items() if (split in splits if split else splits)}
    if not common or task not in (None, *common):
        a_has, b_has = (", ".join(f"{t} ({', '.join(of)})" for t, of in run.items() if of) for run in (first, second))
        raise ConfigError(
            f"The runs have no such scores in common. A has {a_has or 'none'}, and B has {b_has or 'none'}. Compare "
            "runs that share a task and a held-out split."
        )
    tasks, known = {}, set[str]()
    for name in [task] if task else common:
        where = split or common[name][0]
        both = [key for key in first[name][where] if key in second[name][where]]
        known.update(both)
        if (chosen := metric or next(iter(both), None)) in both:
            tasks[name] = _compare(sides, name, where, str(chosen))
    if not tasks:
        raise ConfigError(f"The runs have no metric {metric!r} in common. {suggest(metric or '', known)}")
    return {"a": [str(run.path) for run in sides[0]], "b": [str(run.path) for run in sides[1]], "tasks": tasks}


def _finished(given: Where) -> Run:
    place = located(given)
    run = Run.open(place.parent if place.name == "model" else given)
    _result(run)
    return run


def _result(run: Run) -> dict[str, Any]:
    if (result := run.result()) is None:
        raise DataError(f"The run {run.path} has not finished. Train it to its end.")
    return result


def _with_other_seeds(run: Run) -> list[Run]:
    """The run itself comes first."""

    def recipe(run: Run) -> Any:
        record = run.record()
        return record.settings | {"seed": None}, record.data, record.forked_from

    others = (Run(marker.parent) for marker, _ in run.path.parent.glob(f"*/{RESULT}"))
    wanted, by_seed = recipe(run), {run.record().settings["seed"]: run}
    for other in (other for other in others if recipe(other) == wanted):
        by_seed.setdefault(other.record().settings["seed"], other)
    return list(by_seed.values())


def _compare(sides: Sequence[list[Run]], task: str, split: str, metric: str) -> dict[str, Any]:
    scores = [[_result(run)["tasks"][task]["metrics"][split][metric] for run in side] for side in sides]
    counts = _counts(sides, task, split, metric)
    named = {"a": scores[0][0], "b": scores[1][0], "difference": scores[1][0] - scores[0][0]}
    named |= _bootstrap(metric, [side[:1] for side in counts]) if counts else {}
    found: dict[str, Any] = {"metric": metric, "split": split, "runs": named, "seeds": None}
    difference, p_values = named["difference"], [named["p"]] if counts else []
    if min(map(len, sides)) > 1:
        a, b = map(spread, scores)
        difference = b["mean"] - a["mean"]
        over_examples = _bootstrap(metric, counts) if counts else {}
        found["seeds"] = {"a": a, "b": b, "difference": difference, **over_examples, "p_seeds": _welch(*scores)}
        p_values = [found["seeds"][key] for key in ("p", "p_seeds") if key in found["seeds"]]
    real = False if any(p >= LEVEL for p in p_values) else True if found["seeds"] else None
    better = "b" if (difference > 0) == (metric in HIGHER_IS_BETTER) else "a"
    return found | {"better": better if difference else None, "real": real}


def _counts(sides: Sequence[list[Run]], task: str, split: str, metric: str) -> list[list[np.ndarray]]:
    """For each side and run, a line of counts for each example. Empty if the metric has none."""
    tables = [[_outputs(run, task, split) for run in side] for side in sides]
    if not tables[0][0]["references"].equals(tables[1][0]["references"]):
        raise DataError(f"Task {task!r} has other {split} examples in the two runs, so they cannot be compared.")
    if any(COUNTS + metric not in side[0].column_names for side in tables):
        return []
    counts = [[np.array(table[COUNTS + metric].to_pylist()) for table in side] for side in tables]
    if metric in ("perplexity", "loss") and not np.array_equal(counts[0][0][:, 1], counts[1][0][:, 1]):
        raise ConfigError(f"{metric} is per token, and the runs cut {task!r} into other tokens. Use --metric nll.")
    return counts


def _outputs(run: Run, task: str, split: str) -> pa.Table:
    try:
        with run.outputs(task, split).open() as file:
            return pq.read_table(file)
    except (OSError, pa.ArrowInvalid) as error:
        raise DataError(
            f"{run.outputs(task, split)} cannot be read ({error}). Delete the run's {RESULT} and give its `train` "
            "command again, which scores it anew."
        ) from None


def _bootstrap(metric: str, counts: Sequence[Sequence[np.ndarray]]) -> dict[str, Any]:
    """Koehn (2004): every run is scored on the same resamples of the examples. The p-value is two-sided."""
    random, examples = np.random.default_rng(0), len(counts[0][0])
    differences = np.empty(RESAMPLES)
    for number in range(RESAMPLES):
        times_E = np.bincount(random.integers(examples, size=examples), minlength=examples).astype(float)
        a, b = (np.mean([from_totals(metric, (times_E @ lines).tolist()) for lines in side]) for side in counts)
        differences[number] = b - a
    against = min(np.count_nonzero(differences <= 0), np.count_nonzero(differences >= 0))
    interval = np.quantile(differences, [LEVEL / 2, 1 - LEVEL / 2]).tolist()
    return {"examples": examples, "interval": interval, "p": min(1.0, 2 * (int(against) + 1) / (RESAMPLES + 1))}


def _welch(a: Sequence[float], b: Sequence[float]) -> float:
    from scipy.stats import ttest_ind_from_stats

    if not (np.std(a) or np.std(b)):
        return float(a[0] == b[0])
    summaries = [x for side in (a, b) for x in (np.mean(side), np.std(side, ddof=1), len(side))]
    return float(ttest_ind_from_stats(*summaries, equal_var=False)[1])  # pyright: ignore[reportArgumentType]
