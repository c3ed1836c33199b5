"""From paths, folders and globs to sources, each with its format."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ..errors import DataError
from ..infra.places import Entry, Place
from .readers.base import STANDARD_INPUT, Format, ReadSettings
from .readers.text import content_suffix
from .sources import Source

ENDINGS: dict[str, Format] = {
    **dict.fromkeys((".jsonl", ".ndjson"), "jsonl"),
    ".json": "json",
    ".csv": "csv",
    **dict.fromkeys((".tsv", ".tab"), "tsv"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".arrow", ".arrows", ".feather", ".ipc"), "arrow"),
    **dict.fromkeys((".trees", ".tree", ".mrg"), "trees"),
}
# Read as lines, these would train on markup or on noise.
UNREAD = {".xlsx", ".xls", ".ods", ".docx", ".pdf", ".zip", ".tar", ".tgz", ".xz", ".7z", ".npy", ".pkl"}
LITTER = {"__macosx", "thumbs.db", "desktop.ini", "_success", "_metadata", "_common_metadata"}

Location = tuple[Place, ...] | Mapping[str, tuple[Place, ...]]
"""Files, folders or globs; or such a list for each column of aligned files."""


class Found(NamedTuple):
    place: Place
    label: str | None = None
    """Set if it was found in a folder per label."""


def is_content(name: str) -> bool:
    """False for what operating systems, editors and Spark leave in a folder."""
    return not (name.startswith((".", "~$")) or name.lower() in LITTER)


def find_sources(location: Location, settings: ReadSettings) -> list[Source]:
    if not isinstance(location, Mapping):
        return [_source(found, settings) for found in _expand(location, settings.format)]
    files = {column: [found.place for found in _expand(patterns, "lines")] for column, patterns in location.items()}
    if len({len(places) for places in files.values()}) > 1:
        sizes = ", ".join(f"{column} has {len(places)}" for column, places in files.items())
        raise DataError(f"Aligned columns need the same number of files, but {sizes}.")
    for place in (place for places in files.values() for place in places):
        if (found := _source(Found(place), settings).format) != "lines":
            raise DataError(f"{place} is {found}, but aligned files hold one text a line. Name it on its own.")
    return [Source(places, "lines", settings, tuple(files)) for places in zip(*files.values(), strict=True)]


def _source(found: Found, settings: ReadSettings) -> Source:
    place, label = found
    if (ending := content_suffix(place)) in UNREAD and settings.format is None:
        raise DataError(f"{place}: a {ending} file cannot be read. Unpack it, or save it as CSV or JSON Lines.")
    kind = settings.format or ("documents" if label is not None else ENDINGS.get(ending, "lines"))
    label = (label or place.parent.name) if kind == "documents" else None
    return Source((place,), kind, settings, label=label)


def files_under(folder: Place) -> list[Place]:
    found = (entry.place for entry in folder.list(recursive=True) if not entry.is_folder)
    return [place for place in found if all(map(is_content, place.seen_from(folder).split("/")))]


def _expand(patterns: Iterable[Place], given: Format | None) -> list[Found]:
    found: list[Found] = []
    for pattern in patterns:
        try:
            found += _match(pattern, given)
        except (OSError, UnicodeError) as error:
            raise DataError(f"{pattern} cannot be listed: {error}") from None
    return found


def _match(pattern: Place, given: Format | None) -> list[Found]:
    if pattern == STANDARD_INPUT:
        return [Found(pattern)]
    if pattern.exists():
        entries = [Entry(pattern, pattern.is_folder())]
    else:
        entries = sorted(set((pattern / "/").glob(pattern.path.lstrip("/"), is_content)))
    found = [file for place, is_folder in entries for file in (_folder(place, given) if is_folder else [Found(place)])]
    if not found:
        raise DataError(f"{pattern}: {'the folder is empty' if entries else 'no such file'}. Check the path.")
    return found


def _folder(folder: Place, given: Format | None) -> list[Found]:
    """Plain files in subfolders are labelled documents. Tables in subfolders, as Spark leaves them, are tables."""
    paths = {place: place.seen_from(folder).split("/") for place in files_under(folder)}
    plain = [place for place in paths if content_suffix(place) not in ENDINGS]
    inner = [place for place in (paths if given == "documents" else plain) if len(paths[place]) > 1]
    if inner and given in (None, "documents"):
        if loose := next((place for place, path in paths.items() if len(path) == 1), None):
            raise DataError(
                f"{folder} holds both folders and the file {loose.name}. For a folder per label, list those folders "
                "and set `format: documents`. Otherwise set `format`, or name the files with a glob."
            )
        return [Found(place, path[0]) for place, path in paths.items()]
    if given is None and 0 < len(plain) < len(paths):
        other = next(place for place in paths if content_suffix(place) in ENDINGS)
        raise DataError(f"{folder} holds files of different kinds, {other.name} and {plain[0].name}. Use a glob.")
    return [Found(place) for place in paths]
