"""Text to token ids and back."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
from tokenizers import Tokenizer

from ..errors import DataError

# No word or subword has a space inside it, so no text can spell one of these.
CONTROL_TOKENS = PAD, UNKNOWN, START, END = "[no text]", "[unknown word]", "[start of text]", "[end of text]"


class Vocabulary:
    """A tokenizer.json that holds the four control tokens."""

    def __init__(self, definition: str) -> None:
        self.definition = definition
        self._tokenizer = Tokenizer.from_str(definition).compile()
        self.size = self._tokenizer.get_vocab_size()
        self.pad, self.unknown, self.start, self.end = map(self._control, CONTROL_TOKENS)

    @classmethod
    def read(cls, path: Path) -> "Vocabulary":
        try:
            return cls(path.read_text(encoding="utf-8"))
        except (OSError, ValueError) as error:
            raise DataError(f"The vocabulary {path} cannot be read ({error}). Restore it from a copy.") from None

    def _control(self, token: str) -> int:
        found = self._tokenizer.token_to_id(token)
        if found is None:
            raise ValueError(f"it has no token {token!r}")
        return found

    @property
    def arrow_type(self) -> pa.DataType:
        return pa.large_list(pa.uint16() if self.size <= 2**16 else pa.uint32())

    def encode(self, texts: Sequence[str]) -> pa.LargeListArray:
        """One list of ids a text, with no control tokens around it."""
        encodings = self._tokenizer.encode_batch(texts, add_special_tokens=False, encode_special_tokens=True)
        offsets = np.cumsum([0, *map(len, encodings)])
        ids = np.fromiter(chain.from_iterable(encoding.ids for encoding in encodings), np.uint32, offsets[-1])
        return pa.LargeListArray.from_arrays(offsets, ids).cast(self.arrow_type)

    def decode(self, ids: Sequence[int]) -> str:
        text = self._tokenizer.decode(ids)
        return text.replace(UNKNOWN, "<unk>") if self.unknown in ids else text
