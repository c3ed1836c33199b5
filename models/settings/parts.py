"""Settings of the parts that tasks share."""

import math
import os
from abc import abstractmethod
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator, Field, PositiveInt, SerializeAsAny, model_validator

from ...plugins import Registry
from ...settings import Probability, Settings, quiet
from .streams import MAX_WHOLE_ROW_TOKENS, Medium

if TYPE_CHECKING:
    from ..network import Network
    from ..parts.base import Decoder, Encoder

DEFAULT_VOCAB = "default"
FileName = Annotated[str, BeforeValidator(lambda given: os.fspath(given) if isinstance(given, os.PathLike) else given)]


class InitFrom(Settings):
    model: str
    part: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _path_alone(cls, given: Any) -> Any:
        return {"model": os.fspath(given)} if isinstance(given, str | os.PathLike) else given


class PartSettings(Settings):
    reads: ClassVar[Medium]
    packs: ClassVar[bool] = False
    """Whether its decoder has `packed`."""
    most_tokens: ClassVar[int | None] = None
    """In one row."""

    kind: str
    width: PositiveInt = 256
    dropout: Probability = 0.3
    init_from: InitFrom | None = Field(None, exclude=True)
    freeze: bool = quiet(False)

    @property
    def not_a_decoder(self) -> str | None:
        """The reason why the part cannot decode, if there is one."""
        return f"is of kind {self.kind}, which only encodes"

    @property
    def adamw_rate(self) -> float:
        """The default peak rate of a run is the lowest of its parts'. Wider layers want smaller steps."""
        return 0.006 * math.sqrt(256 / max(self.width, 256))

    def tables(self, name: str) -> tuple[str, ...]:
        """The names of the embedding table and the output table of the part called `name`."""
        return ()

    @abstractmethod
    def build_encoder(self, name: str, network: "Network") -> "Encoder":
        """Weights that tasks are to share come from `network.shared`, under names that begin `parts.NAME.`."""

    def build_decoder(self, name: str, network: "Network", *, may_attend: bool) -> "Decoder":
        raise NotImplementedError


class TextPart(PartSettings):
    reads: ClassVar = "text"

    vocab: str = DEFAULT_VOCAB
    embedding_width: PositiveInt | None = None
    tie_embeddings: bool = True
    embedding_table: str | None = None
    output_table: str | None = None
    word_vectors: FileName | None = Field(None, exclude=True)

    @model_validator(mode="after")
    def _tables_fit(self) -> Self:
        if self.output_table and self.tie_embeddings:
            raise ValueError("output_table needs `tie_embeddings: false`; a tied decoder uses its embedding table.")
        return self

    @property
    def table_width(self) -> int:
        return self.embedding_width or self.width

    def tables(self, name: str) -> tuple[str, ...]:
        embedding = self.embedding_table or f"{name}.embedding"
        return embedding, embedding if self.tie_embeddings else self.output_table or f"{name}.output"


class StackSettings(TextPart):
    """One stack of layers can serve as an encoder, a decoder or both."""

    layers: PositiveInt = 1
    bidirectional: bool | None = False
    reverse: bool = False
    attention: bool = False

    @property
    def not_a_decoder(self) -> str | None:
        return "is bidirectional, so it would see the tokens that it must predict" if self.bidirectional else None


class RecurrentSettings(StackSettings):
    @model_validator(mode="after")
    def _halves(self) -> Self:
        if self.bidirectional and self.width % 2:
            raise ValueError(f"width is {self.width}, but each direction gets half of it; use an even width.")
        return self

    def build_encoder(self, name: str, network: "Network") -> "Encoder":
        from ..parts.recurrent import RecurrentEncoder

        return RecurrentEncoder(name, self, network)

    def build_decoder(self, name: str, network: "Network", *, may_attend: bool) -> "Decoder":
        from ..parts.recurrent import RecurrentDecoder

        return RecurrentDecoder(name, self, network, may_attend=may_attend)


class TransformerSettings(StackSettings):
    packs: ClassVar = True
    most_tokens: ClassVar = MAX_WHOLE_ROW_TOKENS

    layers: PositiveInt = 3
    dropout: Probability = 0.2
    bidirectional: bool | None = None
    """None: it looks both ways when it encodes, and back when it decodes."""
    attention: bool = True
    heads: PositiveInt = 4
    feedforward_width: PositiveInt | None = None

    @model_validator(mode="after")
    def _heads_fit(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width is {self.width}, which {self.heads} heads cannot share equally. Change either.")
        return self

    @property
    def adamw_rate(self) -> float:
        return 0.006 * math.sqrt(128 / max(self.width, 128))

    def build_encoder(self, name: str, network: "Network") -> "Encoder":
        from ..parts.transformer import TransformerEncoder

        return TransformerEncoder(name, self, network)

    def build_decoder(self, name: str, network: "Network", *, may_attend: bool) -> "Decoder":
        from ..parts.transformer import TransformerDecoder

        return TransformerDecoder(name, self, network, may_attend=may_attend)


class BagSettings(TextPart):
    layers: PositiveInt = 1
    dropout: Probability = 0

    @model_validator(mode="after")
    def _one_width(self) -> Self:
        if self.layers == 1 and self.table_width != self.width:
            raise ValueError("an mlp of one layer is its table, so embedding_width must be its width. Change either.")
        return self

    def build_encoder(self, name: str, network: "Network") -> "Encoder":
        from ..parts.bag import BagEncoder

        return BagEncoder(name, self, network)


class NumberPart(PartSettings):
    size: PositiveInt | None = quiet(None)
    """An image's side or a vector's length. It is taken from the corpus."""


class ConvSettings(NumberPart):
    reads: ClassVar = "image"

    layers: PositiveInt = 4
    dropout: Probability = 0
    augment: bool = True

    def build_encoder(self, name: str, network: "Network") -> "Encoder":
        from ..parts.numeric import ConvEncoder

        return network.shared(f"parts.{name}.encoder", lambda: ConvEncoder(self))


class ProjectionSettings(NumberPart):
    reads: ClassVar = "vector"

    def build_encoder(self, name: str, network: "Network") -> "Encoder":
        from ..parts.numeric import Projection

        return network.shared(f"parts.{name}.encoder", lambda: Projection(self))


PARTS = Registry[PartSettings](
    "kind",
    "lstm",
    {
        "lstm": RecurrentSettings,
        "gru": RecurrentSettings,
        "transformer": TransformerSettings,
        "mlp": BagSettings,
        "conv": ConvSettings,
        "projection": ProjectionSettings,
    },
)
AnyPart = Annotated[SerializeAsAny[PartSettings], BeforeValidator(PARTS.validate)]
