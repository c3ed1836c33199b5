"""What a task asks of its data, and what it is told about that data before it is built."""

from dataclasses import dataclass, replace
from typing import ClassVar, Literal, NamedTuple, Self

from pydantic import PositiveInt, model_validator

from ...settings import Settings, quiet

MAX_WHOLE_ROW_TOKENS = 8192
"""The longest row that is scored or decoded in one piece; attention needs memory in the square of it."""
OUTPUT_SLACK_TOKENS = 10
Medium = Literal["text", "image", "vector"]
INFERENCE_BATCH_TOKENS = 2048
LEAST_RANKED = 10
"""A true next sentence is ranked among this many."""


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


class NumberField(NamedTuple):
    """A column of images or of vectors."""

    column: str
    medium: Medium
    size: int
    """An image's side or a vector's length."""

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.column,)

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.size, self.size, 3) if self.medium == "image" else (self.size,)

    @property
    def tokens(self) -> int:
        """What a row counts as when batches are cut: a token for each 32 x 32 pixels, and at least 16."""
        return max(16, (self.size // 32) ** 2 if self.medium == "image" else 0)


AnyField = TextField | NumberField


@dataclass(frozen=True, kw_only=True)
class StreamSpec:
    corpus: str
    fields: dict[str, AnyField]
    """By role. The first is what inference reads; the last is what is predicted, and counts as the stream's tokens."""
    batch: BatchSettings
    max_tokens: int = 256
    long_rows: Literal["drop", "cut", "split", "keep"] = "cut"
    halves: bool = False
    """The first field is the first half of a text, and the last field is the rest of it."""
    packed: bool = False
    """Batches mix all lengths and are counted in real tokens, since the model pads none."""
    ragged: bool = False
    """The field comes as `Documents`, and a row is always given to the same rank. It needs `packed`."""
    neighbours: bool = False
    """The three fields are a row, the one before it in its document and the one after it. Both are predicted."""
    labelled: bool = False
    """Rows without a label are left out."""
    unlabelled_of: str | None = None
    """The rows are those of that corpus which a labelled stream leaves out, and all of `corpus` if it is another."""
    most_labels: int | None = None
    backwards: bool = False
    """The field `target` comes with its last token first."""
    scoring_tokens: int = INFERENCE_BATCH_TOKENS
    """The size of a batch that is not trained on."""
    most_scored_tokens: int | None = MAX_WHOLE_ROW_TOKENS

    @property
    def texts(self) -> list[TextField]:
        return [field for field in self.fields.values() if isinstance(field, TextField)]

    @property
    def source_role(self) -> str:
        return next(iter(self.fields))

    @property
    def source(self) -> AnyField:
        return self.fields[self.source_role]

    @property
    def target(self) -> TextField:
        return self.texts[-1]

    def for_scoring(self) -> "StreamSpec":
        """No held-out row is dropped for its length, and one with a label is read whole, as inference reads it."""
        long_rows = "keep" if self.long_rows == "drop" or self.labelled else self.long_rows
        batch = BatchSettings(tokens=self.scoring_tokens)
        return replace(self, batch=batch, long_rows=long_rows, packed=self.ragged, most_labels=None)

    def for_inference(self) -> "StreamSpec":
        """The first field alone, with every row whole."""
        alone = {"fields": {self.source_role: self.source}, "halves": False, "neighbours": False, "labelled": False}
        return replace(self.for_scoring(), long_rows="keep", **alone)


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
    classes: tuple[str, ...] = quiet(())
    """The labels of a labelled stream, in the order of their numbers."""
