"""What a task asks of its data, and what it is told about that data before it is built."""

from dataclasses import dataclass, replace
from typing import ClassVar, Literal, NamedTuple, Self

from pydantic import PositiveInt, model_validator

from ...settings import Settings

MAX_WHOLE_ROW_TOKENS = 8192
"""The longest row that is scored or decoded in one piece; attention needs memory in the square of it."""
OUTPUT_SLACK_TOKENS = 10
INFERENCE_BATCH_TOKENS = 2048


class BatchSettings(Settings):
    """The size of one update, over all workers. `tokens` bounds rows times the longest sequence among them."""

    alternatives: ClassVar = ("examples", "tokens")

    examples: PositiveInt | None = None
    tokens: PositiveInt | None = None
    min_examples: PositiveInt = 1
    """Overrules `tokens` for long rows: recurrent layers crawl through a batch of very few."""

    @model_validator(mode="after")
    def _has_size(self) -> Self:
        if self.examples is None and self.tokens is None:
            raise ValueError("give `examples` or `tokens`.")
        return self


class TextField(NamedTuple):
    columns: tuple[str, ...]
    vocab: str


@dataclass(frozen=True, kw_only=True)
class StreamSpec:
    corpus: str
    fields: dict[str, TextField]
    """By role. The first is what inference reads; the last is what is predicted, and counts as the stream's tokens."""
    batch: BatchSettings
    max_tokens: int
    long_rows: Literal["drop", "cut", "split", "keep"]

    @property
    def source_role(self) -> str:
        return next(iter(self.fields))

    @property
    def source(self) -> TextField:
        return self.fields[self.source_role]

    @property
    def target(self) -> TextField:
        return [*self.fields.values()][-1]

    def for_scoring(self) -> "StreamSpec":
        """No held-out row is dropped for its length."""
        long_rows = "keep" if self.long_rows == "drop" else self.long_rows
        return replace(self, batch=BatchSettings(tokens=INFERENCE_BATCH_TOKENS), long_rows=long_rows)

    def for_inference(self) -> "StreamSpec":
        """The first field alone, with every row whole."""
        return replace(self.for_scoring(), fields={self.source_role: self.source}, long_rows="keep")


class Census(Settings):
    """One epoch of a stream. `read` is `kept` plus everything in `dropped`."""

    read: int
    kept: int
    dropped: dict[str, int]
    cut: int
    """Rows that lost their tail."""
    tokens_cut: int
    examples: int
    """More than `kept` when long rows are split."""
    tokens: int
    batches: int
    stretch: float
    """No target is longer than `stretch` times its source plus OUTPUT_SLACK_TOKENS."""
