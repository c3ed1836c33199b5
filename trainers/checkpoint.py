"""Checkpoints: RUN/checkpoints/UPDATE/ holds safetensors files and then checkpoint.json, which commits them."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Literal, get_args

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from ..errors import DataError
from ..infra.places import Place
from ..infra.storage import atomic, local_file, read_marker, write_marker
from .job import Progress

FORMAT = 1
MARKER = "checkpoint.json"
KEPT = 2

Content = Literal["weights", "optimizer", "best", "average"]


def write_tensors(path: Place, tensors: Mapping[str, Tensor]) -> None:
    with atomic(path) as temporary:
        temporary.touch()
        usual_mode = temporary.stat().st_mode  # safetensors would leave the file readable by its owner alone
        save_file({name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}, temporary)
        temporary.chmod(usual_mode)


def read_tensors(path: Place) -> dict[str, Tensor]:
    try:
        with local_file(path) as file:
            return load_file(file)
    except (OSError, SafetensorError) as error:
        raise DataError(f"{path} cannot be read ({error}). Restore it, or delete its folder.") from None


@dataclass(frozen=True)
class Checkpoint:
    folder: Place

    @classmethod
    def latest(cls, checkpoints: Place) -> "Checkpoint | None":
        return next((cls(folder) for folder in _whole(checkpoints)), None)

    @classmethod
    def save(cls, checkpoints: Place, progress: Progress, contents: Mapping[Content, Mapping[str, Tensor]]) -> None:
        folder = checkpoints / f"{progress.update:012d}"
        folder.remove()  # what a killed attempt left
        for name, tensors in contents.items():
            write_tensors(folder / f"{name}.safetensors", tensors)
        write_marker(folder / MARKER, FORMAT, asdict(progress))
        for old in {entry.place for entry in checkpoints.glob("[0-9]*")} - set(_whole(checkpoints)[:KEPT]):
            (old / MARKER).remove()
            old.remove()

    def copy_to(self, checkpoints: Place) -> None:
        self.save(checkpoints, self.progress(), {content: self.tensors(content) for content in get_args(Content)})

    def progress(self) -> Progress:
        return Progress.parse(read_marker(self.folder / MARKER, FORMAT))

    def tensors(self, content: Content) -> dict[str, Tensor]:
        """`best` is empty until a validation has chosen some weights, and `average` until some have been averaged."""
        if content == "average" and not self.progress().averaged:
            return {}
        return read_tensors(self.folder / f"{content}.safetensors")


def _whole(checkpoints: Place) -> list[Place]:
    """Committed checkpoints, newest first."""
    return sorted((marker.parent for marker, _ in checkpoints.glob(f"[0-9]*/{MARKER}")), reverse=True)
