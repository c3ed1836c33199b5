"""The objectives by name, and the settings of a whole network."""

from collections.abc import Iterable
from typing import Annotated

from pydantic import BeforeValidator, SerializeAsAny

from ...plugins import Registry
from ...settings import Settings
from .classifier import ClassifierTask
from .nvdm import NvdmTask
from .paragraph import ParagraphVectorTask
from .parts import AnyPart
from .sentence_vae import SentenceVaeTask
from .sequences import AutoencoderTask, HalfSkipThoughtTask, LanguageModelTask, Seq2SeqTask
from .skip_thought import SkipThoughtTask
from .ssvae import SsvaeTask
from .streams import Census, StreamSpec
from .tasks import Parts, TaskSettings

OBJECTIVES = Registry[TaskSettings](
    "objective",
    None,
    {
        "seq2seq": Seq2SeqTask,
        "autoencoder": AutoencoderTask,
        "language_model": LanguageModelTask,
        "half_skip_thought": HalfSkipThoughtTask,
        "skip_thought": SkipThoughtTask,
        "paragraph_vector": ParagraphVectorTask,
        "classifier": ClassifierTask,
        "nvdm": NvdmTask,
        "sentence_vae": SentenceVaeTask,
        "ssvae": SsvaeTask,
    },
)
AnyTask = Annotated[SerializeAsAny[TaskSettings], BeforeValidator(OBJECTIVES.validate)]


class Blueprint(Settings):
    """Everything that decides a network's shape and first weights, given its vocabularies."""

    seed: int
    parts: dict[str, AnyPart]
    tasks: dict[str, AnyTask]
    census: dict[str, dict[str, Census]]
    """By task, then stream."""

    def streams(self, task: str) -> dict[str, StreamSpec]:
        return self.tasks[task].streams(self.parts)

    def classes(self, task: str) -> tuple[str, ...]:
        return next(iter(self.census[task].values())).classes

    def vocabs(self) -> set[str]:
        return {field.vocab for task in self.tasks for spec in self.streams(task).values() for field in spec.texts}

    def only(self, task: str) -> "Blueprint":
        parts = {name: self.parts[name] for name in self.tasks[task].part_names}
        kept = {"parts": parts, "tasks": {task: self.tasks[task]}, "census": {task: self.census[task]}}
        return self.model_copy(update=kept)

    def owner(self, tensor: str) -> str:
        """The part, table or task that a tensor belongs to, such as `parts.english` or `tables.joint`."""
        names = owners(self.parts, self.tasks)
        return max((name for name in names if tensor.startswith(f"{name}.")), key=len, default=tensor)


def owners(parts: Parts, tasks: Iterable[str]) -> list[str]:
    tables = [f"tables.{table}" for name, part in parts.items() for table in part.tables(name)]
    return [*(f"parts.{name}" for name in parts), *(f"tasks.{name}" for name in tasks), *tables]
