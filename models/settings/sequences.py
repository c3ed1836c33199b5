"""Settings of the tasks that end in a decoder."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from ...errors import ConfigError
from ...settings import Columns, Probability, Settings, quiet
from .parts import PartSettings, TextPart
from .search import Beam
from .streams import MAX_WHOLE_ROW_TOKENS, AnyField, Census, StreamSpec
from .tasks import Filled, Numbers, Parts, PartsTask, field_of

if TYPE_CHECKING:
    from ..network import Network
    from ..objectives.base import Objective


class SequenceTask(PartsTask):
    """A task that ends in a decoder."""

    roles: ClassVar = ("decoder",)
    term_metrics: ClassVar = ("perplexity", "loss", "nll")

    decoder: str = ""
    max_tokens: Annotated[int, Field(gt=0, le=MAX_WHOLE_ROW_TOKENS)] = 256
    label_smoothing: Probability = 0
    loss_per: Literal["token", "example"] = quiet("token")
    beam: Beam = 5
    length_penalty: NonNegativeFloat = 1
    sampled_softmax: PositiveInt | None = quiet(None)

    def _fill(self, name: str, parts: Parts, roles: Mapping[str, str | dict[str, Any]]) -> tuple[Self, Filled]:
        task, private = super()._fill(name, parts, roles)
        if reason := {**parts, **private}[task.decoder].not_a_decoder:
            raise ConfigError(
                f"tasks.{name}.decoder: part {task.decoder!r} {reason}. Decode with a one-directional part for text."
            )
        return task, private

    def _stream(self, fields: dict[str, AnyField], **how: Any) -> dict[str, StreamSpec]:
        how |= {"batch": self.batch, "max_tokens": self.max_tokens, "backwards": self.backwards}
        return {"rows": StreamSpec(corpus=self.corpus, fields=fields, **how)}


class LanguageModelTask(SequenceTask):
    pack: bool = quiet(False)
    right_to_left: bool = quiet(False)

    @property
    def backwards(self) -> bool:
        return self.right_to_left

    def with_parts(self, name: str, parts: Parts, numbers: Numbers) -> tuple[Self, Filled]:
        task, private = self._fill(name, parts, {"decoder": self.decoder or self._private()})
        if self.pack and not (decoder := {**parts, **private}[task.decoder]).packs:
            raise ConfigError(
                f"tasks.{name}.pack: a part of kind {decoder.kind} would carry one row's state into the next. Use "
                "`kind: transformer`, or remove `pack`."
            )
        if self.pack and self.batch.tokens and self.batch.tokens <= self.max_tokens:
            raise ConfigError(f"tasks.{name}.pack needs batch.tokens above max_tokens, {self.max_tokens}. Change one.")
        return task, private

    def streams(self, parts: Parts) -> dict[str, StreamSpec]:
        return self._stream({"target": field_of(self.source, parts[self.decoder])}, long_rows="split", packed=self.pack)

    def build(self, network: "Network", census: Mapping[str, Census]) -> "Objective":
        from ..objectives.language_model import LanguageModel

        return LanguageModel(self, network)


class EncoderDecoderTask(SequenceTask):
    roles: ClassVar = ("encoder", "decoder")

    encoder: str = ""
    feed_vector: bool = False

    def _fields(self, parts: Parts, target: tuple[str, ...]) -> dict[str, AnyField]:
        return {"source": field_of(self.source, parts[self.encoder]), "target": field_of(target, parts[self.decoder])}


class Seq2SeqTask(EncoderDecoderTask):
    private_keys: ClassVar = SequenceTask.private_keys | {"bidirectional", "reverse", "attention"}

    target: Columns
    label_smoothing: Probability = 0.1
    metric: Literal["bleu", "f1"] | None = quiet(None)
    """None: bracket F1 if the target is the column `tree`, else BLEU."""
    language: str | None = quiet(None, pattern="^[a-z]{2,3}$")
    """The target's, for `tokenized_bleu`."""
    bidirectional: bool = Field(True, exclude=True)
    reverse: bool = Field(False, exclude=True)
    attention: bool = Field(True, exclude=True)

    @property
    def output_metrics(self) -> tuple[str, ...]:
        if self.metric == "f1" or (self.metric is None and self.target == ("tree",)):
            return "f1", "well_formed", "accuracy"
        return "bleu", *["tokenized_bleu"] * bool(self.language), "accuracy"

    def with_parts(self, name: str, parts: Parts, numbers: Numbers) -> tuple[Self, Filled]:
        table = f"{name}.embedding"
        shape = {"bidirectional": self.bidirectional, "reverse": self.reverse}
        encoder = self._private_encoder(numbers, embedding_table=table, **shape)
        decoder = self._private(attention=self.attention, embedding_table=table)
        task, filled = self._fill(name, parts, {"encoder": self.encoder or encoder, "decoder": self.decoder or decoder})
        return task, filled | self._sized(name, task.encoder, {**parts, **filled}, numbers)

    def streams(self, parts: Parts) -> dict[str, StreamSpec]:
        return self._stream(self._fields(parts, self.target), long_rows="drop")

    def build(self, network: "Network", census: Mapping[str, Census]) -> "Objective":
        from ..objectives.seq2seq import Seq2Seq

        return Seq2Seq(self, network, stretch=census["rows"].stretch, may_attend=True)


class UnsupervisedTask(EncoderDecoderTask):
    """One text gives both the source and the target. The decoder never attends, or the vector would learn nothing."""

    def _private_like(self, named: PartSettings | None) -> dict[str, Any]:
        return ({"vocab": named.vocab} if isinstance(named, TextPart) else {}) | self._private()

    def _fill(self, name: str, parts: Parts, roles: Mapping[str, str | dict[str, Any]]) -> tuple[Self, Filled]:
        task, private = super()._fill(name, parts, roles)
        self._require_text(name, task.encoder, {**parts, **private})
        return task, private


class NoiseSettings(Settings):
    """Damage to an autoencoder's input during training. The target stays whole."""

    drop: Probability = 0
    blank: Probability = 0
    shuffle: NonNegativeInt = 0


class AutoencoderTask(UnsupervisedTask):
    separate: bool = Field(False, exclude=True)
    noise: NoiseSettings = NoiseSettings()

    def with_parts(self, name: str, parts: Parts, numbers: Numbers) -> tuple[Self, Filled]:
        named = parts.get(self.encoder or self.decoder)
        private = self._private_like(named)
        if self.separate or (named and named.not_a_decoder):
            return self._fill(name, parts, {"encoder": self.encoder or private, "decoder": self.decoder or private})
        encoder = self.encoder or self.decoder
        decoder = self.decoder or encoder or private
        return self._fill(name, parts, {"encoder": encoder or f"{name}.decoder", "decoder": decoder})

    def streams(self, parts: Parts) -> dict[str, StreamSpec]:
        return self._stream(self._fields(parts, self.source), long_rows="cut")

    def build(self, network: "Network", census: Mapping[str, Census]) -> "Objective":
        from ..objectives.autoencoder import Autoencoder

        return Autoencoder(self, network, stretch=census["rows"].stretch)


class HalfSkipThoughtTask(UnsupervisedTask):
    """Skip-thought as Luong et al. (2016) use it on unordered sentences: the first half predicts the second."""

    def with_parts(self, name: str, parts: Parts, numbers: Numbers) -> tuple[Self, Filled]:
        private = self._private_like(parts.get(self.encoder or self.decoder))
        task, filled = self._fill(name, parts, {"encoder": self.encoder or private, "decoder": self.decoder or private})
        if len(set(task._fields({**parts, **filled}, self.source).values())) > 1:
            raise ConfigError(
                f"tasks.{name}: parts {task.encoder!r} and {task.decoder!r} differ in vocabulary, so they would not "
                "agree on where a text's middle is. Give them the same `vocab`."
            )
        return task, filled

    def streams(self, parts: Parts) -> dict[str, StreamSpec]:
        return self._stream(self._fields(parts, self.source), long_rows="drop", halves=True)

    def build(self, network: "Network", census: Mapping[str, Census]) -> "Objective":
        from ..objectives.seq2seq import Seq2Seq

        return Seq2Seq(self, network, stretch=census["rows"].stretch, may_attend=False)
