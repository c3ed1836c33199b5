"""The `seqloom` command. Workflows are imported inside each command, so that `--help` answers at once."""

import gc
import io
import json
import logging
import re
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, cast

import typer

from ..errors import ConfigError, SeqloomError, TrainingError

app = typer.Typer(
    help="Train sentence and document models, alone or as an exact mixture of tasks.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Config = Annotated[Path, typer.Argument(metavar="CONFIG", help="The experiment's YAML file.")]
Overrides = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Such as train.workers=2.")]
Model = Annotated[str, typer.Argument(metavar="MODEL", help="A run folder or a model folder.")]
Output = Annotated[str, typer.Argument(metavar="[CONFIG|OUTPUT]", help="A config, or its output.")]
File = Annotated[str, typer.Argument(metavar="FILE", help="A file, folder or glob, as in a corpus; - is stdin.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Task = Annotated[str | None, typer.Option(help="One of the model's tasks. Default: its reference task.")]
Beam = Annotated[int | None, typer.Option(min=1, help="Beam width; 1 is greedy. Default: the task's own.")]
Prepared = Annotated[str | None, typer.Option(metavar="DIR", help="Use the shards in DIR and read no source.")]
Read = Annotated[
    list[str] | None,
    typer.Option(metavar="KEY=VALUE", help="How to read FILE, as in a corpus: format=prose, encoding=cp1252."),
]
Images = Annotated[str | None, typer.Option(metavar="DIR", help="The folder or tar of the images that FILE names.")]
Plugins = Annotated[list[Path] | None, typer.Option("--plugin", metavar="FILE.py", help="A plug-in that MODEL needs.")]
Fresh = Annotated[bool, typer.Option("--fresh", help="Train on changed data despite an unfinished run.")]
TrackingUri = Annotated[str | None, typer.Option(metavar="URI", help="The MLflow store or server.")]


def _show(result: dict[str, Any], as_json: bool, render: Callable[[dict[str, Any]], None]) -> None:
    if as_json:
        print(json.dumps(result))
    else:
        render(result)


def _load_plugins(files: list[Path] | None) -> None:
    from ..plugins import Plugin

    for file in files or ():
        Plugin.load(file)


@app.command()
def prepare(config: Config, overrides: Overrides = None, as_json: Json = False) -> None:
    """Build vocabularies and shards."""
    from ..workflows.prepare import prepare
    from .tables import show_prepared

    _show(prepare(config, overrides or ()), as_json, show_prepared)


@app.command()
def clean(
    where: Output = "runs",
    overrides: Overrides = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would be removed.")] = False,
    as_json: Json = False,
) -> None:
    """Remove the shards that no run uses."""
    from ..workflows.clean import clean
    from .tables import show_cleaned

    _show(clean(where, overrides or (), dry_run=dry_run), as_json, show_cleaned)


@app.command()
def preview(
    config: Config,
    corpus: Annotated[str, typer.Argument(metavar="CORPUS", help="A name under `corpora`.")],
    overrides: Overrides = None,
    limit: Annotated[int, typer.Option(min=0, help="How many rows.")] = 20,
    as_json: Json = False,
) -> None:
    """Print training rows as they are read, as JSON Lines."""
    from ..workflows.prepare import preview

    rows = preview(config, corpus, overrides or (), limit=limit)
    for row in [{"rows": rows}] if as_json else rows:
        print(
            json.dumps(row, ensure_ascii=False, default=str).translate(
                {c: f"\\u{c:04x}" for c in (0x85, 0x2028, 0x2029)}
            )
        )


@app.command()
def plan(
    config: Config,
    overrides: Overrides = None,
    order: Annotated[bool, typer.Option("--order", help="Add the task of every update.")] = False,
    prepared: Prepared = None,
    as_json: Json = False,
) -> None:
    """Show each task's updates, examples, tokens and epochs."""
    from ..workflows.plan import plan
    from .tables import show_plan

    _show(plan(config, overrides or (), order=order, prepared=prepared), as_json, show_plan)


@app.command()
def train(
    config: Config,
    overrides: Overrides = None,
    resume: Annotated[
        str | None, typer.Option(metavar="RUN", help="Go on from this run, on its shards; changed settings fork it.")
    ] = None,
    fresh: Fresh = False,
    prepared: Prepared = None,
    tracking_uri: TrackingUri = None,
    as_json: Json = False,
) -> None:
    """Prepare, train or resume, evaluate and log."""
    from ..workflows.train import train
    from .progress import display
    from .tables import show_trained

    result = train(
        config,
        overrides or (),
        resume=resume,
        fresh=fresh,
        prepared=prepared,
        tracking_uri=tracking_uri,
        watcher=display(),
    )
    _show(result, as_json, show_trained)


@app.command()
def sweep(
    config: Config,
    grid: Annotated[
        list[str] | None, typer.Argument(metavar="[KEY=A,B,C]...", help="Such as tasks.parse.alpha=0,0.1,1.")
    ] = None,
    seeds: Annotated[int, typer.Option(min=1, help="Runs of each point, from the config's seed up.")] = 1,
    parallel: Annotated[int | None, typer.Option(min=1, help="Trials at once. Default: one a core or GPU.")] = None,
    fresh: Fresh = False,
    tracking_uri: TrackingUri = None,
    as_json: Json = False,
) -> None:
    """Train every combination of values, and compare them in a table and a plot."""
    from ..workflows.sweep import sweep
    from .experiments import show_sweep

    result = sweep(config, grid or (), seeds=seeds, parallel=parallel, fresh=fresh, tracking_uri=tracking_uri)
    _show(result, as_json, show_sweep)
    if result["failed"]:
        raise TrainingError(
            f"{result['failed']} of {len(result['runs'])} trials failed. The same command retries them."
        )


@app.command()
def compare(
    a: Annotated[str, typer.Argument(metavar="A", help="A finished run. Its other seeds are found beside it.")],
    b: Annotated[str, typer.Argument(metavar="B", help="Another.")],
    task: Annotated[str | None, typer.Option(help="Default: every task that both have.")] = None,
    metric: Annotated[str | None, typer.Option(help="Default: each task's main metric.")] = None,
    split: Annotated[str | None, typer.Option(help="test or valid. Default: test, if both have one.")] = None,
    as_json: Json = False,
) -> None:
    """Say whether the difference between two runs is real."""
    from ..workflows.compare import compare
    from .experiments import show_comparison

    _show(compare(a, b, task=task, metric=metric, split=split), as_json, show_comparison)


@app.command()
def export(
    model: Model,
    task: Task = None,
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="DIR", help="Default: model-TASK, beside the model folder.")
    ] = None,
    plugins: Plugins = None,
    as_json: Json = False,
) -> None:
    """Write a model folder with only one task's parts."""
    from ..workflows.export import export

    _load_plugins(plugins)
    summary = "Task {task}, with {weights:,} of the model's {of:,} weights, is in {model}"
    _show(export(model, output, task=task), as_json, lambda result: print(summary.format(**result)))


@app.command()
def evaluate(
    model: Model,
    files: Annotated[
        list[str] | None,
        typer.Argument(metavar="[FILE]...", help="Files, or COLUMN=FILE for aligned ones. Default: the run's splits."),
    ] = None,
    task: Task = None,
    beam: Beam = None,
    shuffle_sources: Annotated[
        bool, typer.Option("--shuffle-sources", help="As a control, give each row the source of a random one.")
    ] = False,
    images: Images = None,
    read: Read = None,
    plugins: Plugins = None,
    as_json: Json = False,
) -> None:
    """Score a model on its run's splits or on other files."""
    from ..workflows.evaluate import evaluate
    from .tables import show_metrics

    aligned = [given.split("=", 1) for given in files or () if re.match("[^/]+=", given) and not Path(given).exists()]
    if aligned and len(dict(aligned)) != len(files or ()):
        raise ConfigError("Give either whole files, or one COLUMN=FILE for each column.")
    _load_plugins(plugins)
    options = {"task": task, "beam": beam, "shuffle_sources": shuffle_sources, "images": images, "reading": read}
    _show(evaluate(model, dict(aligned) or files, **options), as_json, show_metrics)


@app.command()
def generate(
    model: Model,
    file: File,
    task: Task = None,
    beam: Beam = None,
    sample: Annotated[
        bool, typer.Option("--sample", help="Sample instead of searching. The next four imply it.")
    ] = False,
    temperature: Annotated[float | None, typer.Option(help="Below 1 is safer, above 1 bolder.")] = None,
    top_k: Annotated[int | None, typer.Option(help="Sample among this many of the likeliest tokens.")] = None,
    top_p: Annotated[float | None, typer.Option(help="Or among the fewest that hold this much probability.")] = None,
    seed: Annotated[int | None, typer.Option(help="Another seed gives other samples.")] = None,
    ensemble: Annotated[
        list[str] | None, typer.Option(metavar="MODEL", help="Average this model's predictions in. May be repeated.")
    ] = None,
    images: Images = None,
    read: Read = None,
    plugins: Plugins = None,
    as_json: Json = False,
) -> None:
    """Print one output line for each input row."""
    from ..workflows.infer import generate_lazily

    _load_plugins(plugins)
    search = {"beam": beam, "sample": sample, "temperature": temperature, "top_k": top_k, "top_p": top_p, "seed": seed}
    outputs = generate_lazily(model, file, task=task, ensemble=ensemble or (), images=images, reading=read, **search)
    for line in [json.dumps({"outputs": list(outputs)})] if as_json else outputs:
        print(" ".join(line.splitlines()))


@app.command()
def embed(
    model: Model,
    file: File,
    output: Annotated[str, typer.Option("--output", "-o", metavar="OUT.parquet", help="Where to write.")],
    task: Task = None,
    images: Images = None,
    read: Read = None,
    plugins: Plugins = None,
    as_json: Json = False,
) -> None:
    """Write a vector for each input row."""
    from ..workflows.infer import embed

    summary = "{rows:,} vectors of {dimensions} numbers are in {output}"
    _load_plugins(plugins)
    result = embed(model, file, output, task=task, images=images, reading=read)
    _show(result, as_json, lambda result: print(summary.format(**result)))


@app.command()
def ui(
    where: Output = "runs",
    tracking_uri: TrackingUri = None,
    port: Annotated[int, typer.Option(min=1, max=65535)] = 5000,
    browser: Annotated[bool, typer.Option(help="Open the page in a browser.")] = True,
) -> None:
    """Open the runs in MLflow."""
    from ..workflows.ui import ui

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the server is stopped too
    ui(where, tracking_uri=tracking_uri, port=port, browser=browser)


@app.command()
def demo(
    folder: Annotated[Path, typer.Argument(metavar="[FOLDER]", help="For its data and runs.")] = Path("seqloom-demo"),
) -> None:
    """Train a small mixture on Python's own docstrings."""
    from ..workflows.demo import demo
    from .progress import display
    from .tables import show_demo

    show_demo(demo(folder, watcher=display()))


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # sys.stderr is looked up each time, since the progress display replaces it while it is on the screen.
        print("Warning: " * (record.levelno >= logging.WARNING) + record.getMessage(), file=sys.stderr, flush=True)


def main() -> None:
    cast(io.TextIOWrapper, sys.stdout).reconfigure(encoding="utf-8")  # outputs are data, like inputs, in any locale
    logging.getLogger().addHandler(logging.NullHandler())  # libraries then add no handler of their own
    notes = logging.getLogger("seqloom")
    notes.addHandler(_Notes())
    notes.setLevel(logging.INFO)
    try:
        app(prog_name="seqloom")
    except (SeqloomError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(error.exit_code if isinstance(error, SeqloomError) else 1)
    finally:
        gc.freeze()  # else Python spends a third of a second on the libraries' objects as it exits
