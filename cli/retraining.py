"""The commands that keep a registered model current."""

from typing import Annotated, Any

import typer

from .options import Config, Json, Overrides, TrackingUri, show

app = typer.Typer()

MOST_FILES_SHOWN = 20


@app.command()
def retrain(
    config: Config, overrides: Overrides = None, tracking_uri: TrackingUri = None, as_json: Json = False
) -> None:
    """Train on changed data, and promote the model if it passes its gates."""
    from ..workflows.retrain import retrain
    from .progress import display

    show(retrain(config, overrides or (), tracking_uri=tracking_uri, watcher=display()), as_json, _show_attempt)


@app.command()
def rollback(
    where: Annotated[str, typer.Argument(metavar="CONFIG|NAME", help="A config, or a registered model's name.")],
    overrides: Overrides = None,
    to: Annotated[int | None, typer.Option(min=1, metavar="VERSION", help="Default: the champion before.")] = None,
    tracking_uri: TrackingUri = None,
    as_json: Json = False,
) -> None:
    """Move the alias `champion` back."""
    from ..workflows.retrain import rollback

    summary = "models:/{model}@champion is version {champion}. It was version {was}"
    show(
        rollback(where, overrides or (), to=to, tracking_uri=tracking_uri),
        as_json,
        lambda r: print(summary.format(**r)),
    )


def _show_attempt(result: dict[str, Any]) -> None:
    from .tables import number, table

    if result["outcome"] == "unchanged":
        print(
            "unchanged: the data and the config are those of version {version}, which was {outcome}".format(
                **result["last"]
            )
        )
        return
    rows = [
        [
            g["metric"],
            "none" if g["champion"] is None else number(g["champion"]),
            number(g["candidate"]),
            f"{g['margin']:g}",
            "passed" if g["passed"] else "failed",
        ]
        for g in result["gates"]
    ]
    table(["gate", "champion", "candidate", "margin", ""], rows)
    for task, labels in result["new_labels"].items():
        print(f"New labels of {task}: {', '.join(labels)}")
    if result["refitted"]:
        print(f"Vocabularies fitted again: {', '.join(result['refitted'])}")
    if files := result["new_files"] if result["parent"] else []:
        more = [f"and {len(files) - MOST_FILES_SHOWN:,} more, which --json lists"] * (len(files) > MOST_FILES_SHOWN)
        print(f"Files that version {result['parent']} has not seen:", *files[:MOST_FILES_SHOWN], *more, sep="\n  ")
    why = f", since {result['reason']}" if result["reason"] else ""
    print("{outcome}: version {version}{why}. models:/{model}@champion is version {champion}".format(**result, why=why))
