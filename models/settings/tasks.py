"""Settings of tasks: which objective, on which corpus, with which parts."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar, Self

from pydantic import NonNegativeFloat

from ...errors import ConfigError, suggest
from ...settings import Settings
from .parts import NumberPart, PartSettings, TextPart
from .streams import AnyField, BatchSettings, Census, NumberField, StreamSpec, TextField

if TYPE_CHECKING:
    from ..network import Network
    from ..objectives.base import Objective

Parts = Mapping[str, PartSettings]
Numbers = Mapping[str, NumberField]
"""The columns of a corpus that are not text."""
Filled = dict[str, PartSettings]


class TaskSettings(Settings):
    roles: ClassVar[tuple[str, ...]] = ()
    """The keys that name parts."""
    term_metrics: ClassVar[tuple[str, ...]] = ("loss",)
    """What the objective's `metrics` reports."""

    objective: str
    corpus: str
    alpha: NonNegativeFloat = 1
    batch: BatchSettings = BatchSettings(tokens=1200, min_examples=16)

    @property
    def output_metrics(self) -> tuple[str, ...]:
        """The metrics that compare generated text with references."""
        return ()

    @property
    def metrics(self) -> tuple[str, ...]:
        """What evaluation reports. The first is the task's main metric."""
        return *self.output_metrics, *self.term_metrics

    @property
    def part_names(self) -> list[str]:
        return [getattr(self, role) for role in self.roles]

    def with_parts(self, name: str, parts: Parts, numbers: Numbers) -> tuple[Self, Filled]:
        """This task with every role filled, and the parts that it has made or completed to fill them."""
        for role, part in zip(self.roles, self.part_names, strict=True):
            if part not in parts:
                raise ConfigError(f"tasks.{name}.{role}: unknown part {part!r}. {suggest(part, parts)}")
        return self, {}

    @abstractmethod
    def streams(self, parts: Parts) -> dict[str, StreamSpec]:
        """The task's data, by name. The first stream defines its epochs."""

    @abstractmethod
    def build(self, network: "Network", census: Mapping[str, Census]) -> "Objective": ...


def field_of(columns: tuple[str, ...], part: PartSettings) -> AnyField:
    """The columns as that part reads them."""
    if isinstance(part, TextPart):
        return TextField(columns, part.vocab)
    assert isinstance(part, NumberPart) and part.size is not None
    return NumberField(columns[0], part.reads, part.size)
