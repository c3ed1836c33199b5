"""The commands that take a trained model."""

import json
import re
from pathlib import Path
from typing import Annotated, Literal

import typer

from ..errors import ConfigError
from .options import (
    FILE_HELP,
    Beam,
    File,
    Images,
    Json,
    Model,
    ModelStore,
    Plugins,
    Read,
    Task,
    Temperature,
    TopK,
    TopP,
    load_plugins,
    show,
    show_lines,
)

app = typer.Typer()


@app.command()
def export(
    model: Model,
    task: Task = None,
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="DIR", help="Default: model-TASK, beside the model folder.")
    ] = None,
    plugins: Plugins = None,
    _store: ModelStore = None,
    as_json: Json = False,
) -> None:
    """Write a model folder with only one task's parts."""
    from ..workflows.export import export

    load_plugins(plugins)
    summary = "Task {task}, with {weights:,} of the model's {of:,} weights, is in {model}"
    show(export(model, output, task=task), as_json, lambda result: print(summary.format(**result)))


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
    _store: ModelStore = None,
    as_json: Json = False,
) -> None:
    """Score a model on its run's splits or on other files."""
    from ..workflows.evaluate import evaluate
    from .tables import show_metrics

    aligned = [given.split("=", 1) for given in files or () if re.match("[^/]+=", given) and not Path(given).exists()]
    if aligned and len(dict(aligned)) != len(files or ()):
        raise ConfigError("Give either whole files, or one COLUMN=FILE for each column.")
    load_plugins(plugins)
    options = {"task": task, "beam": beam, "shuffle_sources": shuffle_sources, "images": images, "reading": read}
    show(evaluate(model, dict(aligned) or files, **options), as_json, show_metrics)


@app.command()
def generate(
    model: Model,
    file: File,
    task: Task = None,
    beam: Beam = None,
    sample: Annotated[
        bool, typer.Option("--sample", help="Sample instead of searching. The next four imply it.")
    ] = False,
    temperature: Temperature = None,
    top_k: TopK = None,
    top_p: TopP = None,
    seed: Annotated[int | None, typer.Option(help="Another seed gives other samples.")] = None,
    ensemble: Annotated[
        list[str] | None, typer.Option(metavar="MODEL", help="Average this model's predictions in. May be repeated.")
    ] = None,
    images: Images = None,
    read: Read = None,
    plugins: Plugins = None,
    _store: ModelStore = None,
    as_json: Json = False,
) -> None:
    """Print one output line for each input row."""
    from ..workflows.infer import generate_lazily

    load_plugins(plugins)
    search = {"beam": beam, "sample": sample, "temperature": temperature, "top_k": top_k, "top_p": top_p, "seed": seed}
    outputs = generate_lazily(model, file, task=task, ensemble=ensemble or (), images=images, reading=read, **search)
    show_lines(outputs, as_json)


@app.command()
def classify(
    model: Model,
    file: File,
    probabilities: Annotated[
        bool, typer.Option("--probabilities", help="Print JSON Lines with each class's probability.")
    ] = False,
    task: Task = None,
    images: Images = None,
    read: Read = None,
    plugins: Plugins = None,
    _store: ModelStore = None,
    as_json: Json = False,
) -> None:
    """Print one label for each input row."""
    from ..workflows.infer import classify_lazily

    load_plugins(plugins)
    found = classify_lazily(model, file, probabilities=probabilities, task=task, images=images, reading=read)
    if as_json:
        rows = list(found)
        labels = [row["label"] for row in rows] if probabilities else rows
        print(
            json.dumps(
                {"labels": labels} | ({"probabilities": [r["probabilities"] for r in rows]} if probabilities else {})
            )
        )
    for row in found:
        print(json.dumps(row) if probabilities else " ".join(row.splitlines()))


@app.command()
def embed(
    model: Model,
    output: Annotated[str, typer.Option("--output", "-o", metavar="OUT", help="A .parquet or .npy file to write.")],
    file: Annotated[str | None, typer.Argument(metavar="FILE", help=FILE_HELP)] = None,
    config: Annotated[
        Path | None, typer.Option(metavar="CONFIG", help="Run as a Beam job on this config's runner. OUT is a folder.")
    ] = None,
    trained: Annotated[
        bool, typer.Option("--trained", help="In place of FILE: Paragraph Vector's own vectors of its training rows.")
    ] = False,
    task: Task = None,
    images: Images = None,
    read: Read = None,
    plugins: Plugins = None,
    _store: ModelStore = None,
    as_json: Json = False,
) -> None:
    """Write a vector for each input row."""
    from ..workflows.embed import embed
    from .vectors import show_embedded

    if (file is None) != trained:
        raise ConfigError("Give either a FILE or --trained.")
    load_plugins(plugins)
    show(embed(model, file, output, task=task, images=images, reading=read, config=config), as_json, show_embedded)


@app.command()
def neighbors(
    model: Model,
    file: Annotated[str, typer.Argument(metavar="FILE", help="The texts to search, or what `embed` made of them.")],
    texts: Annotated[list[str] | None, typer.Argument(metavar="[TEXT]...", help="What to look for.")] = None,
    queries: Annotated[str | None, typer.Option(metavar="FILE", help="More texts to look for, one a row.")] = None,
    k: Annotated[int, typer.Option("-k", help="How many neighbours each gets.")] = 5,
    task: Task = None,
    images: Images = None,
    read: Read = None,
    plugins: Plugins = None,
    _store: ModelStore = None,
    as_json: Json = False,
) -> None:
    """Find the rows that are nearest to some texts."""
    from ..workflows.neighbors import neighbors
    from .vectors import show_neighbors

    load_plugins(plugins)
    result = neighbors(model, file, texts or (), queries=queries, k=k, task=task, images=images, reading=read)
    show(result, as_json, show_neighbors)


@app.command()
def probe(
    model: Model,
    data: Annotated[
        list[str], typer.Argument(metavar="SET...", help="A labelled file, or a folder with train, dev and test files.")
    ],
    test: Annotated[str | None, typer.Option(metavar="FILE", help="Score on this. Default: cross-validate.")] = None,
    text: Annotated[str, typer.Option(metavar="COLUMN", help="The column of the texts.")] = "text",
    pair: Annotated[str | None, typer.Option(metavar="COLUMN", help="That of second texts. Default: text2.")] = None,
    kind: Annotated[
        Literal["classes", "scores"] | None,
        typer.Option(help="What labels are. Default: scores, if any has a fraction."),
    ] = None,
    task: Task = None,
    read: Read = None,
    plugins: Plugins = None,
    _store: ModelStore = None,
    as_json: Json = False,
) -> None:
    """Score frozen vectors on labelled texts or pairs, beside an untrained encoder and TF-IDF."""
    from ..workflows.probe import probe
    from .vectors import show_probes

    load_plugins(plugins)
    show(probe(model, data, test=test, task=task, text=text, pair=pair, kind=kind, reading=read), as_json, show_probes)


@app.command()
def expand(
    model: Model,
    word_vectors: Annotated[str, typer.Argument(metavar="VECTORS", help="A word2vec file: text, or binary as .bin.")],
    output: Annotated[str, typer.Option("--output", "-o", metavar="DIR", help="The model folder to write.")],
    limit: Annotated[int, typer.Option(min=1, help="Add this many words at most.")] = 1_000_000,
    task: Task = None,
    plugins: Plugins = None,
    _store: ModelStore = None,
    as_json: Json = False,
) -> None:
    """Teach an encoder the other words of a word2vec file."""
    from ..workflows.expand import expand

    load_plugins(plugins)
    summary = "{added:,} words are added, by a map fitted on {shared:,}. The model is in {model}"
    show(expand(model, word_vectors, output, task=task, limit=limit), as_json, lambda r: print(summary.format(**r)))
