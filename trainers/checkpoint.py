"""Checkpoints: RUN/checkpoints/UPDATE/ holds safetensors files and then checkpoint.json, which commits them."""

import logging
import os
import re
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from copy import deepcopy
from dataclasses import asdict, dataclass
from typing import Any, Literal, get_args

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from ..errors import DamagedError
from ..infra.copies import is_intact
from ..infra.journal import Journal
from ..infra.places import Place
from ..infra.storage import atomic, checksum, local_file, read_marker, write_marker
from ..settings import digest
from .job import Progress, RunFolder

log = logging.getLogger(__name__)

FORMAT = 1
MARKER, CHECKSUMS = "checkpoint.json", "checksums"

Content = Literal["weights", "optimizer", "best", "average"]
Contents = Mapping[Content, Mapping[str, Tensor]]


def write_tensors(path: Place, tensors: Mapping[str, Tensor]) -> str:
    """Return the file's checksum."""
    with atomic(path) as temporary:
        temporary.touch()
        usual_mode = temporary.stat().st_mode  # safetensors would leave the file readable by its owner alone
        try:
            save_file({name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}, temporary)
        except SafetensorError as error:
            if found := re.search(r"os error (\d+)", str(error)):
                raise OSError(int(found[1]), os.strerror(int(found[1])), str(temporary)) from None
            raise
        temporary.chmod(usual_mode)
        return checksum(temporary)


def read_tensors(path: Place, expected: str | None = None) -> dict[str, Tensor]:
    try:
        with local_file(path) as file:
            if is_intact(file, expected):
                return load_file(file)
            reason = "its checksum differs"
    except (FileNotFoundError, SafetensorError) as error:
        reason = error
    raise DamagedError(f"{path} cannot be read ({reason}). Restore it, or delete its folder.", path)


@dataclass(frozen=True)
class Checkpoint:
    folder: Place

    @classmethod
    def committed(cls, checkpoints: Place) -> list["Checkpoint"]:
        """Newest first."""
        markers = sorted((marker for marker, _ in checkpoints.glob(f"[0-9]*/{MARKER}")), reverse=True)
        return [cls(marker.parent) for marker in markers]

    @classmethod
    def latest(cls, checkpoints: Place, *, discard: bool = False) -> "Checkpoint | None":
        """The newest that is whole. With `discard`, those passed over no longer count as committed."""
        for checkpoint in cls.committed(checkpoints):
            if (damaged := checkpoint.damaged_file()) is None:
                return checkpoint
            log.warning("The checkpoint %s is passed over, since its %s is damaged", checkpoint.folder, damaged)
            if discard:
                (checkpoint.folder / MARKER).remove()
        return None

    @classmethod
    def save(cls, checkpoints: Place, progress: Progress, contents: Contents, kept: int) -> None:
        folder, stored = checkpoints / f"{progress.update:012d}", asdict(progress)
        folder.remove()  # what a killed attempt left
        try:
            sums = {name: write_tensors(folder / f"{name}.safetensors", found) for name, found in contents.items()}
            write_marker(folder / MARKER, FORMAT, stored | {CHECKSUMS: sums | {"progress": digest(stored)}})
        except OSError:
            with suppress(OSError):  # a full disk gets its room back
                folder.remove()
            raise
        newest = {checkpoint.folder for checkpoint in cls.committed(checkpoints)[:kept]}
        for old in {entry.place for entry in checkpoints.glob("[0-9]*")} - newest:
            (old / MARKER).remove()
            old.remove()

    def copy_to(self, checkpoints: Place) -> None:
        self.save(checkpoints, self.progress(), {content: self.tensors(content) for content in get_args(Content)}, 1)

    def progress(self) -> Progress:
        return Progress.parse(self._marker()[0])

    def tensors(self, content: Content) -> dict[str, Tensor]:
        """`best` is empty until a validation has chosen some weights, and `average` until some have been averaged."""
        stored, sums = self._marker()
        if content == "average" and not stored.get("averaged"):
            return {}
        return read_tensors(self.folder / f"{content}.safetensors", sums.get(content))

    def damaged_file(self) -> str | None:
        try:
            self.progress()
            for content in get_args(Content):
                self.tensors(content)
        except DamagedError as error:
            return error.file.name
        except ValueError:
            return MARKER
        return None

    def _marker(self) -> tuple[dict[str, Any], dict[str, str]]:
        stored = read_marker(place := self.folder / MARKER, FORMAT)
        sums = stored.pop(CHECKSUMS, {})
        if sums and sums.get("progress") != digest(stored):
            raise DamagedError(f"{place} is damaged. Delete its folder.", place)
        return stored, sums


def rewind(run: RunFolder) -> Checkpoint | None:
    """Forget what happened after the last whole checkpoint, since it will happen again. No worker may be running."""
    checkpoint = Checkpoint.latest(run.checkpoints, discard=True)
    Journal(run.journal).truncate(checkpoint.progress().journal_bytes if checkpoint else 0)
    return checkpoint


class Saver(ThreadPoolExecutor):
    """Writes one checkpoint at a time while training goes on. Leaving its block waits for the last."""

    def __init__(self, checkpoints: Place, kept: int, before: Callable[[], None]) -> None:
        super().__init__(1)
        self.checkpoints, self.kept, self.before = checkpoints, kept, before
        self._writing: Future[None] | None = None

    def is_busy(self) -> bool:
        """Raises the error of a write that has failed."""
        if self._writing and self._writing.done():
            self.finish()
        return self._writing is not None

    def finish(self) -> None:
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    def save(self, progress: Progress, contents: Contents, *, last: bool) -> None:
        self.finish()
        if last:  # nothing will change any more, so no copy is needed
            self._write(progress, contents)
            return
        copies: Contents = {
            content: {name: tensor.detach().to("cpu", copy=content != "best") for name, tensor in tensors.items()}
            for content, tensors in contents.items()
        }
        self._writing = self.submit(self._write, deepcopy(progress), copies)

    def _write(self, progress: Progress, contents: Contents) -> None:
        self.before()
        Checkpoint.save(self.checkpoints, progress, contents, self.kept)
