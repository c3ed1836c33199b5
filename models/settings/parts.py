"""Settings of the parts that tasks share."""

from typing import TYPE_CHECKING, Literal, Self

from pydantic import PositiveInt, model_validator

from ...settings import Probability, Settings

if TYPE_CHECKING:
    from ..network import Network
    from ..parts.base import Decoder, Encoder

DEFAULT_VOCAB = "default"


class PartSettings(Settings):
    """A stack of recurrent layers. One part can serve as an encoder, a decoder or both."""

    kind: Literal["lstm", "gru"] = "lstm"
    vocab: str = DEFAULT_VOCAB
    width: PositiveInt = 256
    layers: PositiveInt = 1
    embedding_width: PositiveInt | None = None
    dropout: Probability = 0.3
    bidirectional: bool = False
    reverse: bool = False
    attention: bool = False
    tie_embeddings: bool = True
    embedding_table: str | None = None
    output_table: str | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.bidirectional and self.width % 2:
            raise ValueError(f"width is {self.width}, but each direction gets half of it; use an even width.")
        if self.output_table and self.tie_embeddings:
            raise ValueError("output_table needs `tie_embeddings: false`; a tied decoder uses its embedding table.")
        return self

    @property
    def causal(self) -> bool:
        return not self.bidirectional

    @property
    def table_width(self) -> int:
        return self.embedding_width or self.width

    def tables(self, name: str) -> tuple[str, str]:
        """The names of the embedding table and the output table of the part called `name`."""
        embedding = self.embedding_table or f"{name}.embedding"
        return embedding, embedding if self.tie_embeddings else self.output_table or f"{name}.output"

    def build_encoder(self, name: str, network: "Network") -> "Encoder":
        from ..parts.recurrent import RecurrentEncoder

        return RecurrentEncoder(name, self, network)

    def build_decoder(self, name: str, network: "Network", *, may_attend: bool) -> "Decoder":
        from ..parts.recurrent import RecurrentDecoder

        return RecurrentDecoder(name, self, network, may_attend=may_attend)
