"""The `seqloom` command. Workflows are imported inside each command, so that `--help` answers at once."""

import gc
import io
import json
import logging
import signal
import sys
from pathlib import Path
from typing import Annotated, cast

import typer

from ..errors import SeqloomError, TrainingError
from ..infra import stopping
from . import latent, retraining, using
from .options import Config, Fresh, Json, ModelStore, Output, Overrides, Prepared, TrackingUri, show

app = typer.Typer(
    help="Train sentence and document models, alone or as an exact mixture of tasks.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.command()
def prepare(config: Config, overrides: Overrides = None, as_json: Json = False) -> None:
    """Build vocabularies and shards."""
    from ..workflows.prepare import prepare
    from .tables import show_prepared

    show(prepare(config, overrides or ()), as_json, show_prepared)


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

    show(clean(where, overrides or (), dry_run=dry_run), as_json, show_cleaned)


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

    show(plan(config, overrides or (), order=order, prepared=prepared), as_json, show_plan)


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
    show(result, as_json, show_trained)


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
    show(result, as_json, show_sweep)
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
    _store: ModelStore = None,
    as_json: Json = False,
) -> None:
    """Say whether the difference between two runs is real."""
    from ..workflows.compare import compare
    from .experiments import show_comparison

    show(compare(a, b, task=task, metric=metric, split=split), as_json, show_comparison)


app.add_typer(retraining.app)
app.add_typer(using.app)
app.add_typer(latent.app)


@app.command()
def ui(
    where: Output = "runs",
    tracking_uri: TrackingUri = None,
    port: Annotated[int, typer.Option(min=1, max=65535)] = 5000,
    browser: Annotated[bool, typer.Option(help="Open the page in a browser.")] = True,
) -> None:
    """Open the runs in MLflow."""
    from ..workflows.ui import ui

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
        print(
            "Warning: " * (record.levelno >= logging.WARNING) + _safe(record.getMessage()), file=sys.stderr, flush=True
        )


def _safe(message: object) -> str:
    if "://" not in (text := str(message)):
        return text
    from ..infra.tracking import without_login

    return without_login(text)


def main() -> None:
    signal.signal(signal.SIGTERM, stopping.stop_now)
    cast(io.TextIOWrapper, sys.stdout).reconfigure(encoding="utf-8")  # outputs are data, like inputs, in any locale
    logging.getLogger().addHandler(logging.NullHandler())  # libraries then add no handler of their own
    notes = logging.getLogger("seqloom")
    notes.addHandler(_Notes())
    notes.setLevel(logging.INFO)
    try:
        app(prog_name="seqloom")
    except SystemExit as exit:
        stopped = exit.__context__ and exit.__context__.__context__  # typer gives every interruption Ctrl-C's status
        sys.exit(128 + stopped.number if isinstance(stopped, stopping.Stopped) else exit.code)
    except (SeqloomError, OSError) as error:
        print(f"Error: {_safe(error)}", file=sys.stderr)
        sys.exit(error.exit_code if isinstance(error, SeqloomError) else 1)
    finally:
        gc.freeze()  # else Python spends a third of a second on the libraries' objects as it exits
