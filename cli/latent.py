"""The commands that take a variational model."""

from typing import Annotated, Any

import typer

from .options import (
    FILE_HELP,
    File,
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

WORDS_OF_A_DOCUMENT_TOPIC = 4


@app.command()
def topics(
    model: Model,
    file: Annotated[str | None, typer.Argument(metavar="[FILE]", help=f"Documents. {FILE_HELP}")] = None,
    words: Annotated[int, typer.Option(min=1, help="How many words of each topic.")] = 10,
    top: Annotated[int, typer.Option(min=1, help="How many topics of each document.")] = 3,
    task: Task = None,
    read: Read = None,
    plugins: Plugins = None,
    _store: ModelStore = None,
    as_json: Json = False,
) -> None:
    """Print each topic's words; or with FILE, each row's topics."""
    from ..workflows.infer import topics

    load_plugins(plugins)
    show(topics(model, file, words=words, top=top, task=task, reading=read), as_json, _show_topics)


def _show_topics(result: dict[str, Any]) -> None:
    from .vectors import printable

    if "documents" not in result:
        for topic in result["topics"]:
            print(f"{topic['topic']:>3}  {printable(' '.join(topic['words']))}")
        return
    names = [printable(" ".join(topic["words"][:WORDS_OF_A_DOCUMENT_TOPIC])) for topic in result["topics"]]
    for found in result["documents"]:
        print("\t".join(f"{each['topic']} {names[each['topic']]} ({each['weight']:.2f})" for each in found))


@app.command()
def sample(
    model: Model,
    count: Annotated[int, typer.Option("--count", "-n", min=0, help="How many texts.")] = 10,
    label: Annotated[str | None, typer.Option(help="An ssvae's class. Default: each in turn.")] = None,
    seed: Annotated[int, typer.Option(help="Another seed gives other texts.")] = 0,
    beam: Annotated[
        int | None, typer.Option(min=1, help="Search for the words; 1 is a sentence_vae's default.")
    ] = None,
    temperature: Temperature = None,
    top_k: TopK = None,
    top_p: TopP = None,
    task: Task = None,
    plugins: Plugins = None,
    _store: ModelStore = None,
    as_json: Json = False,
) -> None:
    """Print new texts, one a line."""
    from ..workflows.infer import sample

    load_plugins(plugins)
    search = {"beam": beam, "temperature": temperature, "top_k": top_k, "top_p": top_p}
    show_lines(sample(model, count, label=label, seed=seed, task=task, **search), as_json)


@app.command()
def interpolate(
    model: Model,
    a: Annotated[str, typer.Argument(metavar="A", help="A sentence.")],
    b: Annotated[str, typer.Argument(metavar="B", help="Another.")],
    steps: Annotated[int, typer.Option(help="How many points, with both ends.")] = 7,
    task: Task = None,
    plugins: Plugins = None,
    _store: ModelStore = None,
    as_json: Json = False,
) -> None:
    """Print the sentences on the line from A's latent point to B's."""
    from ..workflows.infer import interpolate

    load_plugins(plugins)
    show_lines(interpolate(model, a, b, steps=steps, task=task), as_json)


@app.command()
def impute(
    model: Model,
    file: File,
    mark: Annotated[str, typer.Option(help="What stands for one missing word.")] = "_",
    beam: Annotated[int | None, typer.Option(min=1, help="Default: 5 for a VAE, 15 for a language model.")] = None,
    task: Task = None,
    read: Read = None,
    plugins: Plugins = None,
    _store: ModelStore = None,
    as_json: Json = False,
) -> None:
    """Print each input row with its missing words filled in."""
    from ..workflows.infer import impute_lazily

    load_plugins(plugins)
    show_lines(impute_lazily(model, file, mark=mark, beam=beam, task=task, reading=read), as_json)


@app.command()
def adversarial(
    model: Model,
    file: File,
    against: Annotated[
        list[str] | None, typer.Option(metavar="MODEL", help="Put this model in the table too. May be repeated.")
    ] = None,
    judge: Annotated[
        str | None, typer.Option(metavar="MODEL", help="A language model that scores the results.")
    ] = None,
    hide: Annotated[float, typer.Option(help="The share of each sentence that is hidden, at its end.")] = 0.2,
    seed: Annotated[int, typer.Option(help="Of the classifiers and their splits.")] = 0,
    task: Task = None,
    read: Read = None,
    plugins: Plugins = None,
    _store: ModelStore = None,
    as_json: Json = False,
) -> None:
    """Score imputation by how well classifiers tell it from real text."""
    from ..workflows.adversarial import adversarial

    load_plugins(plugins)
    result = adversarial(model, file, against=against or (), judge=judge, hide=hide, seed=seed, task=task, reading=read)
    show(result, as_json, _show_adversarial)


def _show_adversarial(result: dict[str, Any]) -> None:
    from .tables import table

    shares, nlls = (
        ["unigram_error", "lstm_error", "word_accuracy"],
        ["nll", "real_nll"] * ("nll" in result["models"][0]),
    )
    rows = [(m["model"], *(f"{m[k]:.1%}" for k in shares), *(f"{m[k]:.2f}" for k in nlls)) for m in result["models"]]
    table(["model", *shares, *nlls], rows)
    scored = "{test_sentences:,} of {sentences:,}".format(**result)
    print(f"An error is a classifier's accuracy above chance, on {scored} sentences and their imputed twins")
