"""What `embed`, `neighbors` and `probe` print."""

from .tables import Result, table

SHOWN_CHARACTERS = 160
SYSTEMS = {"model": "model", "untrained": "untrained", "tfidf": "TF-IDF"}


def show_embedded(result: Result) -> None:
    print("{rows:,} vectors of {dimensions} numbers are in {output}".format(**result))
    if result["null_vectors"]:
        print(f"{result['null_vectors']:,} of them are null: their rows are empty or have no known word")


def show_neighbors(result: Result) -> None:
    for query in result["queries"]:
        print(_brief(query["text"]))
        if rows := [(near["row"], f"{near['similarity']:.3f}", _brief(near["text"])) for near in query["neighbors"]]:
            table(["row", "cosine", "text"], rows, text_columns=3)
        else:
            print("No neighbours: this text has no known word, or no row of the file has one.\n")


def show_probes(result: Result) -> None:
    rows = []
    for name, found in result["sets"].items():
        count = found["rows"].get("test", found["rows"]["train"])
        for number, metric in enumerate(found["model"]):
            about = ("", "") if number else (name, f"{found['scored_on']}, {count:,} rows")
            rows.append((*about, metric, *(f"{found[system][metric]:.3f}" for system in SYSTEMS)))
    table(["set", "scored on", "metric", *SYSTEMS.values()], rows, text_columns=3)
    for name, found in result["sets"].items():
        if found["left_out"]:
            print(f"{name}: {found['left_out']:,} rows without a text or a label are left out")
        if found["null_vectors"]:
            print(f"{name}: {found['null_vectors']:,} texts have no word that the model knows")


def _brief(text: str | None) -> str:
    line = " ".join((text or "").split())
    return printable(line[:SHOWN_CHARACTERS]) + "…" * (len(line) > SHOWN_CHARACTERS)


def printable(line: str) -> str:
    """With nothing that a terminal would take as a command."""
    return "".join(c if c.isprintable() else "\ufffd" for c in line)
