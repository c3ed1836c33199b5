"""Settings of Skip-Thought."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self

from pydantic import Field, PositiveInt

from ...errors import ConfigError
from ...settings import quiet
from .streams import MAX_WHOLE_ROW_TOKENS, BatchSettings, Census, StreamSpec
from .tasks import PLAIN_WORDS, Filled, Numbers, Parts, PartsTask, field_of

if TYPE_CHECKING:
    from ..network import Network
    from ..objectives.base import Objective


class SkipThoughtTask(PartsTask):
    roles: ClassVar = ("encoder", "second_encoder")
    term_metrics: ClassVar = ("perplexity", "loss", "nll", "accuracy")
    suitable_vocab: ClassVar = PLAIN_WORDS | {"size": 20_000}
    private_keys: ClassVar = PartsTask.private_keys | {"variant"}

    encoder: str = ""
    second_encoder: str = quiet("")
    """It has decoders of its own, and its vector is joined to the first one's."""
    variant: Literal["uni", "bi", "combined"] = Field("uni", exclude=True)
    batch: BatchSettings = BatchSettings(examples=64)
    max_tokens: Annotated[int, Field(gt=0, le=MAX_WHOLE_ROW_TOKENS)] = 64
    sampled_softmax: PositiveInt | None = None
    trained_tokens: PositiveInt | None = quiet(None)
    """Set by `expand`: the decoders know only this many of the vocabulary's first tokens."""

    def with_parts(self, name: str, parts: Parts, numbers: Numbers) -> tuple[Self, Filled]:
        private = {"kind": "gru", "dropout": 0.1} | self._private()
        roles = {"encoder": self.encoder or private | {"bidirectional": self.variant == "bi"}}
        if self.second_encoder or self.variant == "combined":
            roles["second_encoder"] = self.second_encoder or private | {"bidirectional": True}
        task, filled = self._fill(name, parts, roles)
        known = {**parts, **filled}
        for encoder in task.part_names:
            self._require_text(name, encoder, known)
        if len({field_of(self.source, known[encoder]) for encoder in task.part_names}) > 1:
            raise ConfigError(f"tasks.{name}: its two encoders differ in vocabulary. Give them the same `vocab`.")
        return task, filled

    def streams(self, parts: Parts) -> dict[str, StreamSpec]:
        field = field_of(self.source, parts[self.encoder])
        fields = {"source": field, "previous": field, "next": field}
        how = {"batch": self.batch, "max_tokens": self.max_tokens, "long_rows": "cut", "neighbours": True}
        return {"rows": StreamSpec(corpus=self.corpus, fields=fields, **how)}

    def build(self, network: "Network", census: Mapping[str, Census]) -> "Objective":
        from ..objectives.skip_thought import SkipThought

        return SkipThought(self, network)
