"""Settings of tasks: which objective, on which corpus, with which parts."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self

from pydantic import Field, NonNegativeFloat, PositiveInt, ValidationError

from ...errors import ConfigError, suggest
from ...settings import Columns, Probability, Settings, explain
from .parts import DEFAULT_VOCAB, PARTS, FileName, NumberPart, PartSettings, TextPart
from .streams import AnyField, BatchSettings, Census, NumberField, StreamSpec, TextField

if TYPE_CHECKING:
    from ..network import Network
    from ..objectives.base import Objective

Parts = Mapping[str, PartSettings]
Numbers = Mapping[str, NumberField]
"""The columns of a corpus that are not text."""
Filled = dict[str, PartSettings]
PLAIN_WORDS: dict[str, Any] = {"kind": "word", "lowercase": True, "split_punctuation": True}


class TaskSettings(Settings):
    roles: ClassVar[tuple[str, ...]] = ()
    """The keys that name parts."""
    term_metrics: ClassVar[tuple[str, ...]] = ("loss",)
    """What the objective's `metrics` reports."""
    costly_metrics: ClassVar[tuple[str, ...]] = ()
    """Those of them that validation leaves out during training, unless one chooses the best weights."""
    epoch_stream: ClassVar[str | None] = None
    """The stream that defines its epochs, if that is not the first."""
    suitable_vocab: ClassVar[dict[str, Any] | None] = None
    """The settings of the vocabulary that it gets if the config has no `default`, and subwords would not serve."""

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
    def own_rate(self) -> float | None:
        """The peak learning rate of an objective that makes its own updates."""
        return None

    @property
    def adamw_rate(self) -> float:
        """The highest default peak rate that suits it."""
        return math.inf

    @property
    def backwards(self) -> bool:
        """Whether it decodes from a text's last token to its first."""
        return False

    @property
    def part_names(self) -> list[str]:
        return [part for role in self.roles if (part := getattr(self, role))]

    def with_parts(self, name: str, parts: Parts, numbers: Numbers) -> tuple[Self, Filled]:
        """This task with every role filled, and the parts that it has made or completed to fill them."""
        for role in self.roles:
            if (part := getattr(self, role)) and part not in parts:
                raise ConfigError(f"tasks.{name}.{role}: unknown part {part!r}. {suggest(part, parts)}")
        return self, {}

    @abstractmethod
    def streams(self, parts: Parts) -> dict[str, StreamSpec]:
        """The task's data, by name. The first stream is the one that is scored."""

    @abstractmethod
    def build(self, network: "Network", census: Mapping[str, Census]) -> "Objective": ...


class PartsTask(TaskSettings):
    """A task that makes private parts for the roles in which it names none."""

    private_keys: ClassVar[set[str]] = {
        *("kind", "vocab", "width", "embedding_width", "layers", "heads", "dropout", "word_vectors")
    }

    source: Columns = ("text",)

    # These size the private parts. Once those exist, their settings are the record.
    kind: str = Field("lstm", exclude=True)
    vocab: str = Field(DEFAULT_VOCAB, exclude=True)
    width: PositiveInt | None = Field(None, exclude=True)
    embedding_width: PositiveInt | None = Field(None, exclude=True)
    layers: PositiveInt | None = Field(None, exclude=True)
    heads: PositiveInt | None = Field(None, exclude=True)
    dropout: Probability | None = Field(None, exclude=True)
    word_vectors: FileName | None = Field(None, exclude=True)

    def _private(self, **extra: Any) -> dict[str, Any]:
        return {key: getattr(self, key) for key in PartsTask.private_keys & self.model_fields_set} | extra

    def _fill(self, name: str, parts: Parts, roles: Mapping[str, str | dict[str, Any]]) -> tuple[Self, Filled]:
        """Each role holds the name of a part, or the settings of a private one."""
        try:
            private = {f"{name}.{role}": PARTS.validate(p) for role, p in roles.items() if not isinstance(p, str)}
        except ValueError as error:
            raise ConfigError(
                f"tasks.{name}: {explain(error) if isinstance(error, ValidationError) else error}"
            ) from None
        names = {role: part if isinstance(part, str) else f"{name}.{role}" for role, part in roles.items()}
        task = self.model_copy(update=names)
        TaskSettings.with_parts(task, name, {**parts, **private}, {})
        if not private and (ignored := sorted(self.private_keys & self.model_fields_set)):
            raise ConfigError(
                f"tasks.{name}.{ignored[0]} applies to parts that a task does not name, and this task names all of "
                f"its parts. Set it under `parts` instead: a part has one {ignored[0]} for all the tasks that share it."
            )
        return task, private

    def _column(self, numbers: Numbers) -> NumberField | None:
        return numbers.get(self.source[0]) if len(self.source) == 1 else None

    def _private_encoder(self, numbers: Numbers, **extra: Any) -> dict[str, Any]:
        """One that suits the source, which may be text, images or vectors."""
        encoder, column = self._private(**extra), self._column(numbers)
        if column is None:
            return encoder
        kind = "conv" if column.medium == "image" else "projection"
        return {key: encoder[key] for key in encoder.keys() & {"width", "dropout"}} | {"kind": kind}

    def _sized(self, name: str, encoder: str, parts: Parts, numbers: Numbers) -> Filled:
        """An encoder of images or vectors, completed by the size that the corpus gives them."""
        if not isinstance(part := parts[encoder], NumberPart):
            return {}
        column = self._column(numbers)
        if column is None or column.medium != part.reads or part.size not in (None, column.size):
            raise ConfigError(
                f"tasks.{name}.encoder: part {encoder!r} reads one column of {part.reads}s"
                f"{f' of size {part.size}' * bool(part.size)}, and corpora.{self.corpus}.{part.reads}s does not "
                f"make {' + '.join(self.source)!r} one. Correct that, or give the task another encoder."
            )
        return {encoder: part.model_copy(update={"size": column.size})}

    def _require_text(self, name: str, encoder: str, parts: Parts) -> None:
        if (reads := parts[encoder].reads) != "text":
            raise ConfigError(
                f"tasks.{name}.encoder: part {encoder!r} reads {reads}s, and {self.objective} is for text. Give the "
                "task another encoder."
            )


def field_of(columns: tuple[str, ...], part: PartSettings) -> AnyField:
    """The columns as that part reads them."""
    if isinstance(part, TextPart):
        return TextField(columns, part.vocab)
    assert isinstance(part, NumberPart) and part.size is not None
    return NumberField(columns[0], part.reads, part.size)
