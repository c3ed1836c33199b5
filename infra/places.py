"""A file or folder on the local disk or on any filesystem that pyarrow has a URI for."""

import os
import posixpath
import re
import stat
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
from pyarrow import fs

from ..errors import ConfigError

URI = re.compile(r"(?P<origin>[a-z][\w+.-]*://[^/?]*)(?P<path>[^?]*)(?:\?(?P<options>.*))?", re.DOTALL)
SECRET_OPTION = r"[\w-]*(?:password|pwd|secret|token|key|key_id|sig|signature|credential)"
OBJECT_STORES = {"s3", "gcs", "abfs"}


class Entry(NamedTuple):
    place: "Place"
    is_folder: bool


@dataclass(frozen=True, order=True)
class Place(os.PathLike[str]):
    """It holds no connection, so it can be sent to a worker."""

    path: str
    """Absolute, and literal: nothing in it is percent-encoded."""
    origin: str = ""
    """Such as s3://bucket; empty for the local disk."""
    options: str = ""
    """A URI's query, which pyarrow reads."""

    @classmethod
    def of(cls, given: "Where", base: "Place | None" = None) -> "Place":
        """A relative path starts at `base`, or else at the working folder."""
        if isinstance(given, Place):
            return given
        text = os.fspath(given)
        if text.startswith("file://"):
            text = fs.FileSystem.from_uri(text)[1]
        if uri := URI.fullmatch(text):
            login = re.search("//.*:.*@", uri["origin"]) or (
                "@" in uri["path"] and re.search("//.*:.*\\D", uri["origin"])
            )
            if login or re.search(f"(^|&){SECRET_OPTION}=|@", uri["options"] or "", re.IGNORECASE):
                raise ConfigError("a URI may not hold a password, since it is printed. Put it in the environment.")
            return cls(posixpath.normpath("/" + uri["path"].lstrip("/")), uri["origin"], uri["options"] or "")
        path = Path(text).expanduser()
        return base / str(path) if base and not path.is_absolute() else cls(str(path.absolute()))

    def __str__(self) -> str:
        return f"{self.origin}{self.path}{'?' * bool(self.options)}{self.options}"

    def __fspath__(self) -> str:
        if not self.is_local:
            raise TypeError(f"{self} is not on the local disk")
        return self.path

    def __truediv__(self, name: str) -> "Place":
        joined = posixpath.join(self.path, name)
        # On a disk, a link may stand before "..".
        return replace(self, path=joined if self.is_local and ".." in joined else posixpath.normpath(joined))

    @property
    def is_local(self) -> bool:
        return not self.origin

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> "Place":
        return replace(self, path=posixpath.dirname(self.path))

    def resolve(self) -> "Place":
        return Place(os.path.realpath(self.path)) if self.is_local else self

    def seen_from(self, folder: "Place") -> str:
        """What `Place.of` turns into this place, given that folder: a relative path, if there is one."""
        if self.origin != folder.origin:
            return str(self)
        inside = self.path.removeprefix(f"{folder.path}/")
        return inside if inside != self.path else posixpath.relpath(self.path, folder.path)

    @property
    def filesystem(self) -> fs.FileSystem:
        return _connect(self.origin, self.options)[0]

    @property
    def key(self) -> str:
        """The filesystem's own name for this place."""
        return _connect(self.origin, self.options)[1] + self.path

    @property
    def on_object_store(self) -> bool:
        return self.filesystem.type_name in OBJECT_STORES

    def info(self) -> fs.FileInfo:
        return self.filesystem.get_file_info(self.key)

    def exists(self) -> bool:
        return self.info().type != fs.FileType.NotFound

    def is_folder(self) -> bool:
        return self.info().type == fs.FileType.Directory

    def is_pipe(self) -> bool:
        return self.is_local and os.path.exists(self.path) and stat.S_ISFIFO(os.stat(self.path).st_mode)

    def open(self) -> pa.NativeFile:
        if self.is_pipe():  # such as <(command), in which pyarrow would try to seek
            return pa.PythonFile(Path(self).open("rb"))
        return self.filesystem.open_input_file(self.key)

    def read_bytes(self) -> bytes:
        with self.open() as file:
            return file.read()

    def list(self, *, recursive: bool = False) -> list[Entry]:
        """Sorted by path, and empty if this is no folder."""
        if self.is_local and not self.is_folder():
            return []
        found = self.filesystem.get_file_info(fs.FileSelector(self.key, allow_not_found=True, recursive=recursive))
        start, folder = len(self.key.strip("/")), self.path.rstrip("/")
        names = sorted((info.path.lstrip("/")[start:].strip("/"), info.type == fs.FileType.Directory) for info in found)
        return [Entry(Place(f"{folder}/{name}", self.origin, self.options), is_folder) for name, is_folder in names]

    def glob(self, pattern: str, wanted: Callable[[str], bool] = bool) -> Iterator[Entry]:
        """As in a shell, with `**` for any depth. Wildcards match only the names that are `wanted`."""
        steps = pattern.split("/")
        fixed = next((n for n, step in enumerate(steps) if re.search(r"[*?[]", step)), len(steps))
        folder, steps = self / "/".join(steps[:fixed]), steps[fixed:]
        if not steps:
            yield from [Entry(folder, folder.is_folder())] if folder.exists() else []
            return
        step, rest = steps[0], "/".join(steps[1:])
        if step == "**" and rest:
            yield from folder.glob(rest, wanted)
        for entry in folder.list():
            if wanted(entry.place.name) and fnmatchcase(entry.place.name, step):
                if entry.is_folder and (rest or step == "**"):
                    yield from entry.place.glob("/".join(steps) if step == "**" else rest, wanted)
                elif not rest:
                    yield entry

    def remove(self) -> None:
        """Delete this file or folder, if it exists."""
        if self.is_folder():
            self.filesystem.delete_dir(self.key)
        elif self.exists():
            self.filesystem.delete_file(self.key)


Where = str | os.PathLike[str]


@cache
def _connect(origin: str, options: str) -> tuple[fs.FileSystem, str]:
    if not origin:
        return fs.LocalFileSystem(), ""
    if "AWS_ACCESS_KEY_ID" in os.environ:  # else the SDK asks a cloud metadata address for a region, keys or no keys
        os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
    try:
        filesystem, prefix = fs.FileSystem.from_uri(f"{origin}/{'?' * bool(options)}{options}")
    except (ValueError, NotImplementedError, ImportError) as error:
        raise ConfigError(f"{origin} cannot be used ({error}). Give a path, or a URI such as s3://...") from None
    return filesystem, prefix.rstrip("/")
