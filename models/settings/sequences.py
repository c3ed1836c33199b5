"""Settings of the tasks that end in a decoder."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, ValidationError

from ...errors import ConfigError
from ...settings import Columns, Probability, Settings, explain, quiet
from .parts import DEFAULT_VOCAB, PARTS, NumberPart, PartSettings, TextPart
from .streams import MAX_WHOLE_ROW_TOKENS, AnyField, Census, StreamSpec
from .tasks import Filled, Numbers, Parts, TaskSettings, field_of

if TYPE_CHECKING:
    from ..network import Network
    from ..objectives.base import Objective


class SequenceTask(TaskSettings):
    """A task that ends in a decoder."""

    roles: ClassVar = ("decoder",)
    term_metrics: ClassVar = ("perplexity", "loss", "nll")
    private_keys: ClassVar[set[str]] = {"kind", "vocab", "width", "layers", "heads", "dropout"}

    source: Columns = ("text",)
    decoder: str = ""
    max_tokens: Annotated[int, Field(gt=0, le=MAX_WHOLE_ROW_TOKENS)] = 256
    label_smoothing: Probability = 0
    loss_per: Literal["token", "example"] = quiet("token")
    beam: PositiveInt = 5
    length_penalty: NonNegativeFloat = 1

    # These size the parts that the task does not name. Once those parts exist, their settings are the record.
    kind: str = Field("lstm", exclude=True)
    vocab: str = Field(DEFAULT_VOCAB, exclude=True)
    width: PositiveInt | None = Field(None, exclude=True)
    layers: PositiveInt | None = Field(None, exclude=True)
    heads: PositiveInt | None = Field(None, exclude=True)
    dropout: Probability | None = Field(None, exclude=True)

    def _private(self, **extra: Any) -> dict[str, Any]:
        return {key: getattr(self, key) for key in SequenceTask.private_keys & self.model_fields_set} | extra

    def _fill(self, name: str, parts: Parts, roles: Mapping[str, str | dict[str, Any]]) -> tuple[Self, Filled]:
        """Each role holds the name of a part, or the settings of a private one."""
        try:
            private = {f"{name}.{role}": PARTS.validate(p) for role, p in roles.items() if not isinstance(p, str)}
        except ValueError as error:
            raise ConfigError(
                f"tasks.{name}: {explain(error) if isinstance(error, ValidationError) else error}"
            ) from None
        names = {role: part if isinstance(part, str) else f"{name}.{role}" for role, part in roles.items()}
        task, known = self.model_copy(update=names), {**parts, **private}
        TaskSettings.with_parts(task, name, known, {})
        if reason := known[task.decoder].not_a_decoder:
            raise ConfigError(
                f"tasks.{name}.decoder: part {task.decoder!r} {reason}. Decode with a one-directional part for text."
            )
        if not private and (ignored := sorted(self.private_keys & self.model_fields_set)):
            raise ConfigError(
                f"tasks.{name}.{ignored[0]} applies to parts that a task does not name, and this task names all of "
                f"its parts. Set it under `parts` instead: a part has one {ignored[0]} for all the tasks that share it."
            )
        return task, private

    def _stream(self, fields: dict[str, AnyField], **how: Any) -> dict[str, StreamSpec]:
        return {
            "rows": StreamSpec(corpus=self.corpus, fields=fields, batch=self.batch, max_tokens=self.max_tokens, **how)
        }


class LanguageModelTask(SequenceTask):
    pack: bool = quiet(False)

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
        table, column = f"{name}.embedding", numbers.get(self.source[0]) if len(self.source) == 1 else None
        encoder = self._private(bidirectional=self.bidirectional, reverse=self.reverse, embedding_table=table)
        if column:
            encoder = {key: encoder[key] for key in encoder.keys() & {"width", "dropout"}}
            encoder["kind"] = "conv" if column.medium == "image" else "projection"
        decoder = self._private(attention=self.attention, embedding_table=table)
        task, filled = self._fill(name, parts, {"encoder": self.encoder or encoder, "decoder": self.decoder or decoder})
        if isinstance(part := {**parts, **filled}[task.encoder], NumberPart):
            if column is None or column.medium != part.reads or part.size not in (None, column.size):
                raise ConfigError(
                    f"tasks.{name}.encoder: part {task.encoder!r} reads one column of {part.reads}s"
                    f"{f' of size {part.size}' * bool(part.size)}, and corpora.{self.corpus}.{part.reads}s does not "
                    f"make {' + '.join(self.source)!r} one. Correct that, or give the task another encoder."
                )
            filled[task.encoder] = part.model_copy(update={"size": column.size})
        return task, filled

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
        if (encoder := {**parts, **private}[task.encoder]).reads != "text":
            raise ConfigError(
                f"tasks.{name}.encoder: part {task.encoder!r} reads {encoder.reads}s, and {self.objective} is for "
                "text. Give the task another encoder."
            )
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
