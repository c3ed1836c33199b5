"""The arguments and options that commands share."""

import json
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

FILE_HELP = "A file, folder or glob, as in a corpus; - is stdin."

Config = Annotated[Path, typer.Argument(metavar="CONFIG", help="The experiment's YAML file.")]
Overrides = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Such as train.workers=2.")]
Model = Annotated[str, typer.Argument(metavar="MODEL", help="A run folder, a model folder or models:/NAME@ALIAS.")]
Output = Annotated[str, typer.Argument(metavar="[CONFIG|OUTPUT]", help="A config, or its output.")]
File = Annotated[str, typer.Argument(metavar="FILE", help=FILE_HELP)]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Task = Annotated[str | None, typer.Option(help="One of the model's tasks. Default: its reference task.")]
Beam = Annotated[int | None, typer.Option(min=1, help="Beam width; 1 is greedy. Default: the task's own.")]
Temperature = Annotated[float | None, typer.Option(help="Below 1 is safer, above 1 bolder.")]
TopK = Annotated[int | None, typer.Option(help="Sample among this many of the likeliest tokens.")]
TopP = Annotated[float | None, typer.Option(help="Or among the fewest that hold this much probability.")]
Prepared = Annotated[str | None, typer.Option(metavar="DIR", help="Use the shards in DIR and read no source.")]
Read = Annotated[
    list[str] | None,
    typer.Option(metavar="KEY=VALUE", help="How to read FILE, as in a corpus: format=prose, encoding=cp1252."),
]
Images = Annotated[str | None, typer.Option(metavar="DIR", help="The folder or tar of the images that FILE names.")]
Plugins = Annotated[list[Path] | None, typer.Option("--plugin", metavar="FILE.py", help="A plug-in that MODEL needs.")]
Fresh = Annotated[bool, typer.Option("--fresh", help="Train on changed data despite an unfinished run.")]
TrackingUri = Annotated[str | None, typer.Option(metavar="URI", help="The MLflow store or server.")]


def _use_store(uri: str | None) -> None:
    if uri:
        os.environ["MLFLOW_TRACKING_URI"] = uri


ModelStore = Annotated[
    str | None,
    typer.Option("--tracking-uri", metavar="URI", help="The MLflow store of models:/...", callback=_use_store),
]


def show(result: dict[str, Any], as_json: bool, render: Callable[[dict[str, Any]], None]) -> None:
    if as_json:
        print(json.dumps(result))
    else:
        render(result)


def show_lines(outputs: Iterable[str], as_json: bool) -> None:
    for line in [json.dumps({"outputs": list(outputs)})] if as_json else outputs:
        print(" ".join(line.splitlines()))


def load_plugins(files: list[Path] | None) -> None:
    from ..plugins import Plugin

    for file in files or ():
        Plugin.load(file)
