"""Files that appear whole or not at all, the markers that commit folders, and local copies of remote files."""

import errno
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pyarrow import fs
from xxhash import xxh3_128

from ..errors import DamagedError, DataError, TrainingError
from ..settings import digest
from .places import Place, Where

TEMPORARY = ".tmp"


@contextmanager
def atomic(where: Where) -> Iterator[Path]:
    """Yield a local temporary path, which replaces the file once the block has ended without an error."""
    place, name = Place.of(where), f".{uuid.uuid4().hex}{TEMPORARY}"
    if not place.is_local:
        with tempfile.TemporaryDirectory(prefix="seqloom-") as scratch:
            yield Path(scratch, name)
            _upload(Path(scratch, name), place)
        return
    temporary = Path(place).with_name(name)
    temporary.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        temporary.replace(place)
    finally:
        temporary.unlink(missing_ok=True)


def _upload(file: Path, place: Place) -> None:
    # An object appears when its upload is complete. A Python exception would complete it early, so the copy is one
    # call into pyarrow. Other filesystems show a file as it grows, but can rename.
    target = place if place.on_object_store else place.parent / file.name
    if target != place:
        place.filesystem.create_dir(place.parent.key)
    fs.copy_files(str(file), target.key, fs.LocalFileSystem(), place.filesystem, use_threads=False)
    if target != place:
        place.filesystem.move(target.key, place.key)


def copy(source: Where, target: Where) -> None:
    with Place.of(source).open() as file, atomic(target) as temporary, temporary.open("wb") as written:
        shutil.copyfileobj(file, written, 16 * 2**20)


def machine_folder() -> Path:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "seqloom")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def mirror(place: Place) -> Path:
    """Where this machine keeps what must be local: the place itself, or its stand-in under the user's cache folder."""
    if place.is_local:
        return Path(place)
    return machine_folder() / digest(place.origin, place.options)[:16] / place.path.lstrip("/")


@contextmanager
def local_file(place: Place) -> Iterator[Path]:
    """A local copy for the length of the block."""
    if place.is_local:
        yield Path(place)
        return
    with tempfile.TemporaryDirectory(prefix="seqloom-") as scratch:
        copy(place, Path(scratch, place.name))
        yield Path(scratch, place.name)


def checksum(where: Where) -> str:
    hashed = xxh3_128()
    with Place.of(where).open() as file:
        while block := file.read(2**22):
            hashed.update(block)
    return hashed.hexdigest()


def is_full_disk(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


@contextmanager
def explaining_full_disk(output: Place) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if not is_full_disk(error):
            raise
        elsewhere = f"{machine_folder()} or {tempfile.gettempdir()}"
        where = Path(error.filename).parent if error.filename else output if output.is_local else elsewhere
        raise TrainingError(
            f"The disk that holds {where} is full. What was saved before is whole: make room, and the same command "
            "goes on from there."
        ) from None


def write_text(where: Where, text: str) -> None:
    with atomic(where) as temporary:
        temporary.write_bytes(text.encode())


def write_marker(where: Where, version: int, content: Mapping[str, Any]) -> None:
    """Commit a folder. Call this after everything that the marker describes has been written."""
    write_text(where, json.dumps({"format": version, **content}, indent=1, allow_nan=False))


def read_marker(where: Where, version: int) -> dict[str, Any]:
    """A store that does not answer is an OSError, and says nothing about the marker."""
    try:
        content = json.loads(Place.of(where).read_bytes())
        found = content.pop("format")
    except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise DamagedError(
            f"{where} cannot be read ({error}). Restore it, or delete its folder to build it again.", Place.of(where)
        ) from None
    if found != version:
        raise DataError(f"{where} has format {found}, and this Seqloom reads format {version}. Upgrade Seqloom.")
    return content
