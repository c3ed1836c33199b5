"""Files that appear whole or not at all, and the markers that commit folders."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..errors import DataError


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` once the block has ended without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def write_marker(path: Path, version: int, content: Mapping[str, Any]) -> None:
    """Commit a folder. Call this after everything that the marker describes has been written."""
    write_text(path, json.dumps({"format": version, **content}, indent=1, allow_nan=False))


def read_marker(path: Path, version: int) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
        found = content.pop("format")
    except (OSError, ValueError, KeyError) as error:
        raise DataError(
            f"{path} cannot be read ({error}). Restore it, or delete its folder to build it again."
        ) from None
    if found != version:
        raise DataError(f"{path} has format {found}, and this Seqloom reads format {version}. Upgrade Seqloom.")
    return content


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
