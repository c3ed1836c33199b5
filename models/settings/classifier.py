"""Settings of a classifier: any encoder, pooling and a head."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt

from ...errors import ConfigError
from ...settings import Probability
from .parts import RecurrentSettings, StackSettings
from .streams import BatchSettings, Census, StreamSpec
from .tasks import Filled, Numbers, Parts, PartsTask, field_of

if TYPE_CHECKING:
    from ..network import Network
    from ..objectives.base import Objective

Pooling = Literal["last", "mean", "max"]
SCORING_TOKENS = 16384


class LabelledTask(PartsTask):
    """A task that learns to classify."""

    private_keys: ClassVar = PartsTask.private_keys | {"bidirectional"}

    label: str | None = None
    labels: PositiveInt | None = None
    batch: BatchSettings = BatchSettings(examples=32)
    max_tokens: PositiveInt = 4096
    pooling: Pooling = "max"
    head_width: NonNegativeInt = 0
    head_dropout: Probability = 0.3
    word_dropout: Probability = 0.1
    bidirectional: bool | None = Field(None, exclude=True)

    @property
    def output_metrics(self) -> tuple[str, ...]:
        return "accuracy", "f1"

    @property
    def adamw_rate(self) -> float:
        return 0.003


class ClassifierTask(LabelledTask):
    roles: ClassVar = ("encoder",)

    encoder: str = ""
    linear_gain: bool = False
    backprop_tokens: PositiveInt | None = None

    def with_parts(self, name: str, parts: Parts, numbers: Numbers) -> tuple[Self, Filled]:
        one_way = next((key for key in ("linear_gain", "backprop_tokens") if getattr(self, key)), None)
        both_ways = not one_way if self.bidirectional is None else self.bidirectional
        private = self._private_encoder(numbers, bidirectional=both_ways)
        task, filled = self._fill(name, parts, {"encoder": self.encoder or private})
        encoder = (known := {**parts, **filled})[task.encoder]
        needed = RecurrentSettings if self.backprop_tokens else StackSettings
        if one_way and not (isinstance(encoder, needed) and encoder.bidirectional is False):
            raise ConfigError(
                f"tasks.{name}.{one_way} needs {'an lstm or a gru' if self.backprop_tokens else 'an encoder'} that "
                f"reads text in one direction, and part {task.encoder!r} is none. Change the part, or remove the key."
            )
        if encoder.most_tokens and self.max_tokens > encoder.most_tokens:
            raise ConfigError(f"tasks.{name}.max_tokens: a {encoder.kind} reads {encoder.most_tokens:,} at most.")
        return task, filled | self._sized(name, task.encoder, known, numbers)

    def streams(self, parts: Parts) -> dict[str, StreamSpec]:
        encoder = parts[self.encoder]
        spec = StreamSpec(
            corpus=self.corpus,
            fields={"source": field_of(self.source, encoder)},
            batch=self.batch,
            max_tokens=self.max_tokens,
            long_rows="cut" if encoder.reads == "text" else "keep",
            labelled=True,
            most_labels=self.labels,
            scoring_tokens=SCORING_TOKENS,
            most_scored_tokens=encoder.most_tokens,
        )
        return {"rows": spec}

    def build(self, network: "Network", census: Mapping[str, Census]) -> "Objective":
        from ..objectives.classifier import Classifier

        return Classifier(self, network, classes=len(census["rows"].classes))
