"""Settings of Paragraph Vector."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt

from ...settings import Columns, Probability
from .parts import DEFAULT_VOCAB, FileName
from .streams import BatchSettings, Census, StreamSpec, TextField
from .tasks import PLAIN_WORDS, Parts, TaskSettings

if TYPE_CHECKING:
    from ..network import Network
    from ..objectives.base import Objective

Variant = Literal["dbow", "dm_mean", "dm_concat", "dm_attention"]
DEFAULT_RATE = 0.025
BATCH_TOKENS = 2**18


def _variants(given: Any) -> Any:
    return ["dm_mean", "dbow"] if given == "joined" else [given] if isinstance(given, str) else given


class ParagraphVectorTask(TaskSettings):
    suitable_vocab: ClassVar = PLAIN_WORDS | {"size": 1_000_000, "min_count": 2}

    source: Columns = ("text",)
    vocab: str = DEFAULT_VOCAB
    batch: BatchSettings = BatchSettings(tokens=BATCH_TOKENS)
    variant: Annotated[tuple[Variant, ...], BeforeValidator(_variants), Field(min_length=1, max_length=4)] = ("dbow",)
    """Several are trained side by side, and their vectors are joined."""
    dimensions: Annotated[int, Field(gt=0, le=4096)] = 100
    window: Annotated[int, Field(gt=0, le=100)] = 5
    negatives: Annotated[int, Field(gt=0, le=100)] = 5
    subsample: Probability = 0
    learning_rate: PositiveFloat | None = None
    inference_epochs: Annotated[int, Field(gt=0, le=10_000)] = 5
    merge_every: PositiveInt = 8
    word_vectors: FileName | None = Field(None, exclude=True)

    @property
    def own_rate(self) -> float:
        return self.learning_rate or DEFAULT_RATE

    def streams(self, parts: Parts) -> dict[str, StreamSpec]:
        spec = StreamSpec(
            corpus=self.corpus,
            fields={"source": TextField(self.source, self.vocab)},
            batch=self.batch,
            long_rows="keep",
            packed=True,
            ragged=True,
            scoring_tokens=BATCH_TOKENS,
            most_scored_tokens=None,
        )
        return {"rows": spec}

    def build(self, network: "Network", census: Mapping[str, Census]) -> "Objective":
        from ..objectives.paragraph_vector import ParagraphVector

        return ParagraphVector(self, network.vocabs[self.vocab], documents=census["rows"].read)
