"""Text to token ids and back."""

import json
from collections.abc import Iterable, Sequence
from itertools import chain, pairwise
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pyarrow as pa
from tokenizers import Tokenizer

from ..errors import DataError
from ..infra.places import Place

if TYPE_CHECKING:
    from .word_cache import WordCache

# No word or subword has a space inside it, so no text can spell one of these.
CONTROL_TOKENS = PAD, UNKNOWN, START, END = "[no text]", "[unknown word]", "[start of text]", "[end of text]"
STOP_WORDS = "[stop words]"
"""Ends a word vocabulary. The words numbered after it are removed from every text."""
WORD_OR_MARK = "[\\p{L}\\p{M}\\p{N}]+(?:['\u2019][\\p{L}\\p{M}\\p{N}]+)*|\\S"
"""The tokens of `split_punctuation`. An apostrophe inside a word stays there."""

CACHE_AFTER_CHARACTERS = 16_000_000  # less text is tokenised in the time that numba takes to load
LIST_MOST_TOKENS = 32  # below this mean, a list of ids is cheaper to make than an array


class Vocabulary:
    """A tokenizer.json. One that lacks the control tokens keeps all its ids, and they are numbered after them."""

    def __init__(self, definition: str) -> None:
        self.definition = definition
        parsed, tokenizer = json.loads(definition), Tokenizer.from_str(definition)
        tokenizer.padding = tokenizer.truncation = None  # which its makers may have left on
        self._tokenizer = tokenizer.compile()
        find = self._tokenizer.token_to_id
        self._text_ids = find(STOP_WORDS) or max(self._tokenizer.get_vocab().values()) + 1
        self._has_stop_words = find(STOP_WORDS) is not None
        fitted = list(map(find, CONTROL_TOKENS)) == [0, 1, 2, 3]
        if fitted:
            self.size = self._text_ids
            self.pad, self.unknown, self.start, self.end = range(4)
        else:
            self.size = self._text_ids + len(CONTROL_TOKENS)
            self.pad, self.unknown, self.start, self.end = range(self._text_ids, self.size)
            model = parsed["model"]
            own = find(model["unk_token"]) if model.get("unk_token") else model.get("unk_id")
            self.unknown = self.unknown if own is None else own
        self._dtype = np.uint16 if self.size <= 2**16 else np.uint32
        self._word_by_word = fitted and _splits_at_spaces(parsed)
        self.is_words = self._word_by_word and parsed["model"]["type"] == "WordLevel"
        self._lowercase = parsed.get("normalizer") is not None
        self._characters = 0
        self._idle_caches: list[WordCache] = []

    @classmethod
    def read(cls, place: Place) -> "Vocabulary":
        try:
            return cls(place.read_bytes().decode())
        except (OSError, ValueError) as error:
            raise DataError(f"The vocabulary {place} cannot be read ({error}). Restore it from a copy.") from None

    def encode(self, texts: Sequence[str]) -> pa.LargeListArray:
        """One list of ids a text, with no control tokens around it. Threads may call this at the same time."""
        self._characters += sum(map(len, texts)) if self._word_by_word else 0
        ids, offsets = self._encode_cached(texts) if self._characters > CACHE_AFTER_CHARACTERS else self._encode(texts)
        return pa.LargeListArray.from_arrays(offsets, ids)

    def _encode(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        try:
            encodings = self._tokenizer.encode_batch(texts, add_special_tokens=False, encode_special_tokens=True)
        except ValueError as error:
            raise DataError(f"The tokenizer cannot encode a text ({error}). Correct its tokenizer.json.") from None
        offsets = np.cumsum([0, *map(len, encodings)])
        if offsets[-1] <= LIST_MOST_TOKENS * len(texts):
            ids = np.fromiter(chain.from_iterable([encoding.ids for encoding in encodings]), np.uint32, offsets[-1])
        else:
            ids = np.empty(offsets[-1], np.uint32 if self._has_stop_words else self._dtype)
            for encoding, (start, end) in zip(encodings, pairwise(offsets.tolist()), strict=True):
                ids[start:end] = np.from_dlpack(cast(Any, encoding.ids_dlpack))
        if self._has_stop_words:
            kept = ids < self._text_ids
            ids, offsets = ids[kept], np.append(0, np.cumsum(kept))[offsets]
        return ids.astype(self._dtype, copy=False), offsets

    def _encode_cached(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        from .word_cache import WordCache

        try:
            cache = self._idle_caches.pop()
        except IndexError:
            cache = WordCache(self._encode)
        encoded = cache.encode(texts)
        self._idle_caches.append(cache)
        return encoded

    def tokens(self) -> list[str | None]:
        """By id."""
        names = dict(zip((self.pad, self.unknown, self.start, self.end), CONTROL_TOKENS, strict=True))
        names |= {number: token for token, number in self._tokenizer.get_vocab().items() if number < self._text_ids}
        return list(map(names.get, range(self.size)))

    def spelling(self, word: str) -> str:
        """As a vocabulary of words would hold it. The tokenizer changes case a character at a time."""
        return "".join(map(str.lower, word)) if self._lowercase else word

    def with_words(self, words: Iterable[str]) -> "Vocabulary":
        """A vocabulary of words with more after its last. Its ids stay as they are."""
        parsed = json.loads(self.definition)
        old = sorted(parsed["model"]["vocab"], key=parsed["model"]["vocab"].get)
        tokens = [*old[: self.size], *words, *old[self.size :]]
        parsed["model"]["vocab"] = {token: number for number, token in enumerate(tokens)}
        return Vocabulary(json.dumps(parsed, ensure_ascii=False))

    def decode(self, ids: Sequence[int]) -> str:
        text = self._tokenizer.decode([number for number in ids if number < self._text_ids], skip_special_tokens=False)
        return text.replace(UNKNOWN, "<unk>") if self.unknown in ids else text


def _splits_at_spaces(parsed: dict[str, Any]) -> bool:
    """True of every vocabulary as it was fitted; its user may have edited it since."""
    normalizer, splitter = parsed.get("normalizer") or {"normalizers": []}, parsed.get("pre_tokenizer") or {}
    steps = {step["type"] for step in normalizer.get("normalizers", [normalizer])} - {"Lowercase"}
    first, *others = splitter.get("pretokenizers") or [splitter]
    words = first.get("type") == "WhitespaceSplit" and not steps and all(other["type"] == "Split" for other in others)
    subwords = splitter.get("pattern") == {"String": " "} and steps == {"Prepend"}
    return (words or subwords) and not parsed.get("added_tokens")
