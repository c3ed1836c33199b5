"""Settings of tasks: which objective, on which corpus, with which parts."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeFloat, NonNegativeInt, PositiveInt, SerializeAsAny

from ...errors import ConfigError, suggest
from ...settings import Columns, Probability, Settings
from .parts import DEFAULT_VOCAB, PartSettings
from .streams import MAX_WHOLE_ROW_TOKENS, BatchSettings, Census, StreamSpec, TextField

if TYPE_CHECKING:
    from ..network import Network
    from ..objectives.base import Objective

Parts = Mapping[str, PartSettings]


class TaskSettings(Settings):
    metrics: ClassVar[tuple[str, ...]] = ("loss",)
    """What evaluation reports. The first is the task's main metric."""

    objective: str
    corpus: str
    alpha: NonNegativeFloat = 1
    batch: BatchSettings = BatchSettings(tokens=1200, min_examples=16)

    def with_parts(self, name: str, parts: Parts) -> tuple[Self, dict[str, PartSettings]]:
        """This task with every role filled, and the private parts made to fill them."""
        return self, {}

    @abstractmethod
    def streams(self, parts: Parts) -> dict[str, StreamSpec]:
        """The task's data, by name. The first stream defines its epochs."""

    @abstractmethod
    def build(self, network: "Network", census: Mapping[str, Census]) -> "Objective": ...


class SequenceTask(TaskSettings):
    """A task that ends in a decoder."""

    metrics: ClassVar = ("perplexity", "loss", "nll")
    private_keys: ClassVar[set[str]] = {"kind", "vocab", "width", "layers", "dropout"}

    source: Columns = ("text",)
    decoder: str = ""
    max_tokens: Annotated[int, Field(gt=0, le=MAX_WHOLE_ROW_TOKENS)] = 256
    label_smoothing: Probability = 0
    beam: PositiveInt = 5
    length_penalty: NonNegativeFloat = 1

    # These size the parts that the task does not name. Once those parts exist, their settings are the record.
    kind: Literal["lstm", "gru"] = Field("lstm", exclude=True)
    vocab: str = Field(DEFAULT_VOCAB, exclude=True)
    width: PositiveInt = Field(256, exclude=True)
    layers: PositiveInt = Field(1, exclude=True)
    dropout: Probability = Field(0.3, exclude=True)

    def _private(self, **extra: Any) -> PartSettings:
        return PartSettings(**{key: getattr(self, key) for key in SequenceTask.private_keys} | extra)

    def _fill(
        self, name: str, parts: Parts, roles: Mapping[str, str | PartSettings]
    ) -> tuple[Self, dict[str, PartSettings]]:
        """Each role holds the name of a part, or the settings of a private one."""
        private = {f"{name}.{role}": part for role, part in roles.items() if isinstance(part, PartSettings)}
        names = {role: part if isinstance(part, str) else f"{name}.{role}" for role, part in roles.items()}
        known = {**parts, **private}
        for role, part in names.items():
            if part not in known:
                raise ConfigError(f"tasks.{name}.{role}: unknown part {part!r}. {suggest(part, parts)}")
        if not known[names["decoder"]].causal:
            raise ConfigError(
                f"tasks.{name}.decoder: part {names['decoder']!r} is bidirectional, so it would see the tokens that "
                "it must predict. Decode with a one-directional part."
            )
        if not private and (ignored := sorted(self.private_keys & self.model_fields_set)):
            raise ConfigError(
                f"tasks.{name}.{ignored[0]} applies to parts that a task does not name, and this task names all of "
                "its parts. Set it under `parts` instead."
            )
        return self.model_copy(update=names), private

    def _stream(self, long_rows: Literal["drop", "cut", "split"], **fields: TextField) -> dict[str, StreamSpec]:
        spec = StreamSpec(
            corpus=self.corpus, fields=fields, batch=self.batch, max_tokens=self.max_tokens, long_rows=long_rows
        )
        return {"rows": spec}


class LanguageModelTask(SequenceTask):
    def with_parts(self, name: str, parts: Parts) -> tuple[Self, dict[str, PartSettings]]:
        return self._fill(name, parts, {"decoder": self.decoder or self._private()})

    def streams(self, parts: Parts) -> dict[str, StreamSpec]:
        return self._stream("split", target=TextField(self.source, parts[self.decoder].vocab))

    def build(self, network: "Network", census: Mapping[str, Census]) -> "Objective":
        from ..objectives.language_model import LanguageModel

        return LanguageModel(self, network)


class EncoderDecoderTask(SequenceTask):
    encoder: str = ""
    feed_vector: bool = False


class Seq2SeqTask(EncoderDecoderTask):
    metrics: ClassVar = ("bleu", "accuracy", *SequenceTask.metrics)
    private_keys: ClassVar = SequenceTask.private_keys | {"bidirectional", "reverse", "attention"}

    target: Columns
    label_smoothing: Probability = 0.1
    bidirectional: bool = Field(True, exclude=True)
    reverse: bool = Field(False, exclude=True)
    attention: bool = Field(True, exclude=True)

    def with_parts(self, name: str, parts: Parts) -> tuple[Self, dict[str, PartSettings]]:
        table = f"{name}.embedding"
        encoder = self.encoder or self._private(
            bidirectional=self.bidirectional, reverse=self.reverse, embedding_table=table
        )
        decoder = self.decoder or self._private(attention=self.attention, embedding_table=table)
        return self._fill(name, parts, {"encoder": encoder, "decoder": decoder})

    def streams(self, parts: Parts) -> dict[str, StreamSpec]:
        return self._stream(
            "drop",
            source=TextField(self.source, parts[self.encoder].vocab),
            target=TextField(self.target, parts[self.decoder].vocab),
        )

    def build(self, network: "Network", census: Mapping[str, Census]) -> "Objective":
        from ..objectives.seq2seq import Seq2Seq

        return Seq2Seq(self, network, stretch=census["rows"].stretch, may_attend=True)


class NoiseSettings(Settings):
    """Damage to an autoencoder's input during training. The target stays whole."""

    drop: Probability = 0
    blank: Probability = 0
    shuffle: NonNegativeInt = 0


class AutoencoderTask(EncoderDecoderTask):
    separate: bool = Field(False, exclude=True)
    noise: NoiseSettings = NoiseSettings()

    def with_parts(self, name: str, parts: Parts) -> tuple[Self, dict[str, PartSettings]]:
        named = parts.get(self.encoder or self.decoder)
        private = (
            self._private(vocab=named.vocab) if named and "vocab" not in self.model_fields_set else self._private()
        )
        if self.separate or (named and not named.causal):
            return self._fill(name, parts, {"encoder": self.encoder or private, "decoder": self.decoder or private})
        encoder = self.encoder or self.decoder
        decoder = self.decoder or encoder or private
        return self._fill(name, parts, {"encoder": encoder or f"{name}.decoder", "decoder": decoder})

    def streams(self, parts: Parts) -> dict[str, StreamSpec]:
        return self._stream(
            "cut",
            source=TextField(self.source, parts[self.encoder].vocab),
            target=TextField(self.source, parts[self.decoder].vocab),
        )

    def build(self, network: "Network", census: Mapping[str, Census]) -> "Objective":
        from ..objectives.autoencoder import Autoencoder

        return Autoencoder(self, network, stretch=census["rows"].stretch)


OBJECTIVES: dict[str, type[TaskSettings]] = {
    "seq2seq": Seq2SeqTask,
    "autoencoder": AutoencoderTask,
    "language_model": LanguageModelTask,
}


def _by_objective(given: Any) -> Any:
    if not isinstance(given, Mapping):
        return given
    if "objective" not in given:
        raise ValueError(f"the key 'objective' is missing. {suggest('', OBJECTIVES)}")
    objective = str(given["objective"])
    if objective not in OBJECTIVES:
        raise ValueError(f"unknown objective {objective!r}. {suggest(objective, OBJECTIVES)}")
    return OBJECTIVES[objective].model_validate(given)


AnyTask = Annotated[SerializeAsAny[TaskSettings], BeforeValidator(_by_objective)]


class Blueprint(Settings):
    """Everything that decides a network's shape and first weights, given its vocabularies."""

    seed: int
    parts: dict[str, PartSettings]
    tasks: dict[str, AnyTask]
    census: dict[str, dict[str, Census]]
    """By task, then stream."""

    def streams(self, task: str) -> dict[str, StreamSpec]:
        return self.tasks[task].streams(self.parts)

    def vocabs(self) -> set[str]:
        specs = [spec for task in self.tasks for spec in self.streams(task).values()]
        return {field.vocab for spec in specs for field in spec.fields.values()}
