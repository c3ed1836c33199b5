"""This machine's copies of remote files that never change. Those used longest ago make room for new ones."""

import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from ..errors import ConfigError, DamagedError
from ..settings import digest
from .places import Place
from .storage import checksum, machine_folder

LIMIT_VARIABLE, DEFAULT_LIMIT_BYTES = "SEQLOOM_CACHE_GB", 100 * 10**9
PARTIAL = ".partial"

_verified: set[tuple[str, int, int, int]] = set()


def limit() -> int:
    """In bytes."""
    if not (given := os.environ.get(LIMIT_VARIABLE)):
        return min(DEFAULT_LIMIT_BYTES, shutil.disk_usage(_folder()).total // 2)
    with suppress(ValueError, OverflowError):
        if (most := int(float(given) * 10**9)) > 0:
            return most
    raise ConfigError(f"{LIMIT_VARIABLE} is {given!r}. Set it to a number of gigabytes, such as 200.")


def is_intact(file: Path, expected: str | None) -> bool:
    """A process reads a file for this only once."""
    found = file.stat()
    key = str(expected), found.st_ino, found.st_size, found.st_mtime_ns
    if expected is not None and key not in _verified and checksum(file) != expected:
        return False
    _verified.add(key)
    return True


def verify(file: Path, expected: str | None, original: Place) -> None:
    if not is_intact(file, expected):
        raise DamagedError(f"{original} is damaged. Delete it, and `seqloom prepare` builds it again.", original)


def fetched(place: Place, expected: str | None = None) -> Path:
    """The file on this machine, checked against its checksum if one is given."""
    if place.is_local:
        verify(Path(place), expected, place)
        return Path(place)
    with entry(place, expected, lambda file: is_intact(file, expected)) as (file, missing):
        if missing:
            with place.open() as source, adding(file, source.size()) as partial:
                with partial.open("r+b") as written:
                    shutil.copyfileobj(source, written, 16 * 2**20)
                verify(partial, expected, place)
    return file


@contextmanager
def entry(place: Place, version: object, usable: Callable[[Path], bool]) -> Iterator[tuple[Path, bool]]:
    """Where the copy belongs, and whether the block must make it. Other processes wait and then find it."""
    file = _folder() / f"{_prefix(place.parent.parent)}{digest(str(place), version)}"
    with FileLock(_lock_of(file)):
        try:
            os.utime(file, ns=(time.time_ns(), file.stat().st_mtime_ns))
            missing = not usable(file)
        except FileNotFoundError:
            missing = True
        yield file, missing


@contextmanager
def adding(file: Path, size: int) -> Iterator[Path]:
    """Yield a file for which that much room is reserved. It takes its name if the block ends well."""
    partial = file.with_name(file.name + PARTIAL)
    with FileLock(_folder("locks") / "room"):
        file.unlink(missing_ok=True)
        _make_room(size, _lock_of(file))
        with partial.open("wb") as reserved:
            reserved.truncate(size)
    try:
        yield partial
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)


def bytes_used(found: os.stat_result) -> int:
    """Holes take no room."""
    return min(found.st_size, found.st_blocks * 512)


def forget(folder: Place) -> None:
    """Remove the copies of the files that lie two levels below the folder."""
    for file in _folder().glob(f"{_prefix(folder)}*"):
        file.unlink(missing_ok=True)


def _make_room(size: int, held: Path) -> None:
    """A copy stays while someone else has its lock, to make or open it."""
    files = []
    for file in os.scandir(_folder()):
        with suppress(FileNotFoundError):
            found = file.stat()
            used = found.st_size if file.name.endswith(PARTIAL) else bytes_used(found)
            files.append((max(found.st_atime, found.st_mtime), used, file.path))
    excess = size + sum(used for _, used, _ in files) - limit()
    for _, used, path in sorted(files):
        if excess <= 0:
            return
        lock = _lock_of(Path(path))
        with suppress(Timeout), nullcontext() if lock == held else FileLock(lock, timeout=0):
            Path(path).unlink(missing_ok=True)
            excess -= used


def _lock_of(file: Path) -> Path:
    return _folder("locks") / file.stem[-2:]


def _prefix(folder: Place) -> str:
    return f"{digest(str(folder))[:8]}-"


def _folder(name: str = "copies") -> Path:
    (folder := machine_folder() / name).mkdir(exist_ok=True)
    return folder
