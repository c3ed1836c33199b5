"""A run's plots, drawn from its journal, and the look that all plots share."""

import math
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import cast

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

from .journal import Record
from .places import Place
from .storage import atomic

MOST_TASKS = 20
"""A plot of more could not be read. The others' figures are in MLflow's own charts."""
MOST_POINTS = 100
MOST_CLASSES = 30
MOST_TOPICS, TOPIC_COLUMNS = 56, 8
LIKE_VALIDATION = "token_nll", "bound", "classification", "loss"
"""Validation's loss has no smoothing and no weights. The first of these terms that a task has is its counterpart."""
STYLE = {
    "text.parse_math": False,  # names are the user's text
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "axes.titlesize": "medium",
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "savefig.dpi": 110,
}

Series = Mapping[str, np.ndarray]
"""By metric: its updates, and its values."""


@contextmanager
def panels(files: Sequence[Place], title: str, count: int, columns: int) -> Iterator[list[Axes]]:
    """Axes to draw on. The figure gets one legend of all their labels, and is saved in each file's format."""
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    with rc_context(STYLE):  # pyright: ignore[reportArgumentType]
        figure = Figure(figsize=(max(6.5, 4.4 * columns), 0.9 + 2.9 * rows), layout="constrained")
        figure.suptitle(title, fontweight="bold")
        axes = [figure.add_subplot(rows, columns, number + 1) for number in range(count)]
        yield axes
        drawn = (artist for panel in axes for artist in [*panel.lines, *panel.containers])
        if labelled := {label: artist for artist in drawn if (label := str(artist.get_label()))[0] != "_"}:
            figure.legend(
                labelled.values(), labelled, loc="outside lower center", ncols=min(len(labelled), 2 * columns)
            )
        for file in files:
            with atomic(file) as temporary, warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Glyph .* missing")  # it is drawn as a box, which says as much
                figure.savefig(temporary, format=file.name.rpartition(".")[2])


def colour(number: int) -> tuple[float, ...]:
    return tuple(colormaps["tab20"](2 * number % 20 + number // 10 % 2))


def draw_confusion(true: Sequence[str], chosen: Sequence[str], order: Sequence[str], title: str, file: Place) -> None:
    """Colours are shares of a row. Beyond MOST_CLASSES, the rarer classes are drawn as one."""
    common = {name for name, _ in Counter([*true, *chosen]).most_common(MOST_CLASSES)}
    names = [name for name in dict.fromkeys([*order, *sorted(common)]) if name in common]
    numbers = {name: number for number, name in enumerate(names)}
    names += ["(all others)"] * (not common.issuperset([*true, *chosen]))
    counts = np.zeros((len(names), len(names)), int)
    np.add.at(counts, tuple([numbers.get(name, len(numbers)) for name in side] for side in (true, chosen)), 1)
    shares = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
    with panels([file], title, 1, 1) as [panel]:
        side = max(5, 2.8 + 0.4 * len(names))
        cast(Figure, panel.figure).set_size_inches(side, side)
        panel.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        for (row, column), count in np.ndenumerate(counts):
            ink = "white" if shares[row, column] > 0.5 else "black"
            panel.text(column, row, f"{count or ''}", color=ink, ha="center", va="center", fontsize="small")
        short = [" ".join(name.split())[:28] for name in names]
        panel.set_xticks(range(len(names)), short, rotation=45, ha="right", rotation_mode="anchor")
        panel.set_yticks(range(len(names)), short)
        panel.set(xlabel="predicted", ylabel="true")
        panel.grid(False)


def draw_topics(words: Sequence[Mapping[str, float]], npmi: Sequence[float], title: str, file: Place) -> None:
    """Each topic's words with their weights. Beyond MOST_TOPICS, the most coherent are drawn."""
    shown = sorted(sorted(range(len(words)), key=lambda topic: -npmi[topic])[:MOST_TOPICS])
    with panels([file], title, len(shown), TOPIC_COLUMNS) as axes:
        size = max(6.5, 2.2 * min(len(shown), TOPIC_COLUMNS)), 0.6 + 1.9 * math.ceil(len(shown) / TOPIC_COLUMNS)
        cast(Figure, axes[0].figure).set_size_inches(*size)
        cast(Figure, axes[0].figure).set_layout_engine(None)  # which would measure every word
        axes[0].figure.subplots_adjust(0.02, 0.1 / size[1], 0.98, 1 - 0.8 / size[1], wspace=0.1, hspace=0.2)
        for panel, topic in zip(axes, shown, strict=True):
            panel.barh(range(len(words[topic])), list(words[topic].values()), color=colour(0), alpha=0.3)
            for place, word in enumerate(words[topic]):
                panel.text(0.03, place, word[:24], transform=panel.get_yaxis_transform(), va="center", fontsize=9)
            panel.set_title(f"{topic}: NPMI {npmi[topic]:.2f}", loc="left", pad=1)
            panel.invert_yaxis()
            panel.set_axis_off()


def draw_run(records: Sequence[Record], main_metrics: Mapping[str, str], folder: Place) -> None:
    points = defaultdict(list)
    for record in records:
        for key, value in record.metrics.items():
            points[key].append((record.update, value))
    series = {key: np.array(found).T for key, found in points.items()}
    if tasks := [task for task in main_metrics if f"{task}/updates" in series]:
        _curves(series, {task: main_metrics[task] for task in tasks[:MOST_TASKS]}, folder)
        _shares(series, tasks, folder)
    if variational := [task for task in tasks if f"{task}/train/kl_weight" in series]:
        _latents(series, variational[:MOST_TASKS], folder)
    if cosines := {key: found for key, found in series.items() if key.startswith("cosine/") and key.count("/") == 3}:
        _cosines(cosines, folder)


def _by_update(axes: Sequence[Axes]) -> None:
    for panel in axes:
        panel.set_xlabel("update")
        panel.set_xlim(left=0)
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))


def _smoothed(points: np.ndarray, most: int = MOST_POINTS) -> np.ndarray:
    return np.array([run.mean(axis=1) for run in np.array_split(points, min(most, points.shape[1]), axis=1)]).T


def _curves(series: Series, main_metrics: Mapping[str, str], folder: Place) -> None:
    columns = 2 if len(main_metrics) <= 3 else 4
    with panels([folder / "curves.png"], "Each task's curves", 2 * len(main_metrics), columns) as axes:
        for (task, metric), losses, scores in zip(main_metrics.items(), axes[::2], axes[1::2], strict=True):
            losses.set_title(f"{task}: loss")
            scores.set_title(f"{task}: {metric}")
            if key := next(filter(series.__contains__, (f"{task}/train/{term}" for term in LIKE_VALIDATION)), None):
                losses.plot(*_smoothed(series[key]), color=colour(0), label="training")
            for panel, name in (losses, "loss"), (scores, metric):
                if (key := f"{task}/valid/{name}") in series:
                    panel.plot(*series[key], "o-", color=colour(1), markersize=4, label="validation")
                if (key := f"{task}/averaged/{name}") in series:
                    panel.plot(*series[key], "*", color=colour(3), markersize=10, label="validation, averaged weights")
            if not scores.lines:
                scores.text(0.5, 0.5, "not validated", ha="center", transform=scores.transAxes)
        _by_update(axes)


def _latents(series: Series, tasks: Sequence[str], folder: Place) -> None:
    with panels([folder / "kl.png"], "The KL, which is 0 if the latent has collapsed", 2 * len(tasks), 2) as axes:
        for task, kl, weight in zip(tasks, axes[::2], axes[1::2], strict=True):
            kl.plot(*_smoothed(series[f"{task}/train/kl"]), color=colour(0), label="training")
            if (key := f"{task}/valid/kl") in series:
                kl.plot(*series[key], "o-", color=colour(1), markersize=4, label="validation")
            weight.plot(*series[f"{task}/train/kl_weight"], color=colour(0))
            kl.set(title=f"{task}: nats a row", ylim=(0, None))
            weight.set(title=f"{task}: its weight", ylim=(0, 1.05))
        _by_update(axes)


def _shares(series: Series, tasks: Sequence[str], folder: Place) -> None:
    changing = f"{tasks[0]}/share_now" in series
    title = "Each task's share so far, and the share of the updates that was requested"
    with panels([folder / "shares.png"], title, 3 + changing, 2) as axes:
        for panel, unit in zip(axes, ("updates", "examples", "tokens"), strict=False):
            panel.set_title(f"of the {unit}")
            total = sum(series[f"{task}/{unit}"][1] for task in tasks)
            for number, task in enumerate(tasks[:MOST_TASKS]):
                updates, count = series[f"{task}/{unit}"]
                panel.plot(updates, count / total, color=colour(number), label=f" {task}")
                panel.plot(*series[f"{task}/share_requested"], color=colour(number), linewidth=5, alpha=0.25)
        axes[0].plot([], [], color="grey", linewidth=5, alpha=0.4, label="requested")
        for number, task in enumerate(tasks[:MOST_TASKS] if changing else ()):
            axes[3].plot(*series[f"{task}/share_now"], color=colour(number), drawstyle="steps-pre")
            axes[3].set_title("what the policy asked in each window")
        top = 1.05 * max(panel.dataLim.y1 for panel in axes)
        for panel in axes:
            panel.set_ylim(0, top)
            panel.yaxis.set_major_formatter(PercentFormatter(1))
        _by_update(axes)


def _cosines(cosines: Series, folder: Place) -> None:
    pairs = list(dict.fromkeys(tuple(key.split("/")[1:3]) for key in cosines))[:MOST_TASKS]
    parts = list(dict.fromkeys(key.split("/")[3] for key in cosines))
    with panels([folder / "cosines.png"], "Cosine between tasks' gradients on shared parts", len(pairs), 2) as axes:
        for panel, (a, b) in zip(axes, pairs, strict=True):
            panel.set_title(f"{a} and {b}")
            panel.axhline(0, color="black", linewidth=0.8)
            for number, part in enumerate(parts):
                if (found := cosines.get(f"cosine/{a}/{b}/{part}")) is not None:
                    panel.plot(*found, ".", color=colour(number), alpha=0.35)
                    panel.plot(*_smoothed(found, 10), color=colour(number), label=f" {part}")
        _by_update(axes)
