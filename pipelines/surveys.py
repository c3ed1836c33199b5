"""Passes over the training rows that end in one small file: a vocabulary, or the cut-off of a `limit`."""

import io
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers

from ..shards.vocabulary import CONTROL_TOKENS, UNKNOWN
from .recipe import SUBWORD_LEAST_SIZE, VocabSettings
from .selection import Unit, text_hashes
from .sources import Block

pc: Any = pyarrow.compute  # its functions are generated at import, out of a type checker's sight

DEFAULT_WORD_SIZE = 50_000
SAMPLE_CHARACTERS = 32_000_000
SAMPLE_CHARACTERS_PER_TEXT = 4_000


class Survey(ABC):
    """Summaries are Arrow tables. Reducing them gives the same result in any order and grouping."""

    @abstractmethod
    def summarise(self, unit: Unit, block: Block, columns: Sequence[tuple[str, ...]]) -> pa.Table: ...

    @abstractmethod
    def reduce(self, summaries: pa.Table) -> pa.Table: ...

    @abstractmethod
    def finish(self, summary: pa.Table) -> str: ...


@dataclass(frozen=True)
class LimitSurvey(Survey):
    """Finds the priority of the last row within the limit."""

    limit: int

    def summarise(self, unit: Unit, block: Block, columns: Sequence[tuple[str, ...]]) -> pa.Table:
        return pa.table({"priority": unit.priorities(block)})

    def reduce(self, summaries: pa.Table) -> pa.Table:
        return summaries.sort_by("priority")[: self.limit]

    def finish(self, summary: pa.Table) -> str:
        return str(summary["priority"][-1])


@dataclass(frozen=True)
class VocabSurvey(Survey):
    settings: VocabSettings

    def _texts(self, block: Block, columns: Sequence[tuple[str, ...]]) -> pa.Array:
        texts = pa.array([text for names in columns for text in block.texts(names)], pa.large_string())
        return pc.utf8_lower(texts) if self.settings.lowercase else texts

    def _lowering(self) -> list[normalizers.Normalizer]:
        return [normalizers.Lowercase()] if self.settings.lowercase else []


class WordSurvey(VocabSurvey):
    """Counts the words between white space."""

    def summarise(self, unit: Unit, block: Block, columns: Sequence[tuple[str, ...]]) -> pa.Table:
        words, counts = pc.utf8_split_whitespace(self._texts(block, columns)).flatten().value_counts().flatten()
        return pa.table({"word": words, "count": counts}).filter(pc.not_equal(words, ""))

    def reduce(self, summaries: pa.Table) -> pa.Table:
        totals = summaries.group_by("word").aggregate([("count", "sum")])
        return pa.table({"word": totals["word"], "count": totals["count_sum"]})

    def finish(self, summary: pa.Table) -> str:
        frequent = summary.filter(pc.greater_equal(summary["count"], self.settings.min_count or 1))
        ranked = frequent.sort_by([("count", "descending"), ("word", "ascending")])["word"]
        words = ranked[: (self.settings.size or DEFAULT_WORD_SIZE) - len(CONTROL_TOKENS)].to_pylist()
        tokenizer = Tokenizer(models.WordLevel(_numbered([*CONTROL_TOKENS, *words]), unk_token=UNKNOWN))
        tokenizer.normalizer = next(iter(self._lowering()), None)
        tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
        return tokenizer.to_str()


class SubwordSurvey(VocabSurvey):
    """Fits byte-pair merges to the texts with the lowest hashes. Bytes spell whatever the pieces cannot."""

    def summarise(self, unit: Unit, block: Block, columns: Sequence[tuple[str, ...]]) -> pa.Table:
        texts = pc.utf8_slice_codeunits(self._texts(block, columns), 0, SAMPLE_CHARACTERS_PER_TEXT)
        # The line number is mixed in so that copies of a text enter the sample one by one, not all or none.
        hashes = text_hashes(texts.to_pylist(), "sample") ^ np.tile(block.lines.astype(np.uint64) * _ODD, len(columns))
        return pa.table({"hash": hashes, "text": texts})

    def reduce(self, summaries: pa.Table) -> pa.Table:
        order = pc.sort_indices(summaries, [("hash", "ascending"), ("text", "ascending")]).to_numpy()
        characters = np.cumsum(pc.utf8_length(summaries["text"]).to_numpy()[order])
        return summaries.take(order[characters <= SAMPLE_CHARACTERS])

    def finish(self, summary: pa.Table) -> str:
        pieces = _fit_pieces(summary["text"].to_pylist(), self.settings.size)
        known = set(pieces)
        merges = [(p[:i], p[i:]) for p in pieces for i in range(1, len(p)) if p[:i] in known and p[i:] in known]
        tokens = [*CONTROL_TOKENS, *(f"<0x{byte:02X}>" for byte in range(256)), *pieces]
        tokenizer = Tokenizer(models.BPE(_numbered(tokens), merges, unk_token=UNKNOWN, byte_fallback=True))
        tokenizer.normalizer = normalizers.Sequence([*self._lowering(), normalizers.Prepend(" ")])
        tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_next")
        tokenizer.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)])
        return tokenizer.to_str()


_ODD = np.uint64(0x9E3779B97F4A7C15)
_WORD_MARK = "\N{LOWER ONE EIGHTH BLOCK}"


def vocab_survey(settings: VocabSettings) -> Survey:
    return WordSurvey(settings) if settings.kind == "word" else SubwordSurvey(settings)


def _numbered(tokens: Iterable[str]) -> dict[str, int]:
    return {token: number for number, token in enumerate(tokens)}


def _fit_pieces(texts: list[str], size: int | None) -> list[str]:
    """Pieces in order of merge priority. A small corpus may give fewer than `size` allows."""
    import sentencepiece

    counts = np.bincount(np.frombuffer("".join(texts).encode("utf-32-le"), "<u4"))
    if size is None:  # rarer pieces cost time in the output layer and are seen too seldom to be learnt
        size = max(512, 64 * round(2 * math.sqrt(counts.sum()) / 64))
    room = size - SUBWORD_LEAST_SIZE + 2
    # The commonest characters get pieces of their own, up to three quarters of the room; bytes spell the others.
    characters = [c for c in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)].tolist() if c > ord(" ")]
    others = dict.fromkeys([*range(ord(" ")), *characters[room * 3 // 4 :]], " ")
    texts = [cleaned for text in texts if (cleaned := text.translate(others).replace(_WORD_MARK, " ")).strip()]
    if not texts:
        return [" "]
    fitted = io.BytesIO()
    sentencepiece.SentencePieceTrainer.Train(
        sentence_iterator=iter(texts),
        model_writer=fitted,
        model_type="bpe",
        vocab_size=room + 1,  # its own unknown token takes a place
        hard_vocab_limit=False,
        bos_id=-1,
        eos_id=-1,
        unk_piece=UNKNOWN,  # so that the text "<unk>" is ordinary
        character_coverage=1.0,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        max_sentence_length=4 * SAMPLE_CHARACTERS_PER_TEXT,
        minloglevel=2,
    )
    model: Any = sentencepiece.SentencePieceProcessor()
    model.LoadFromSerializedProto(fitted.getvalue())
    return [model.IdToPiece(number).replace(_WORD_MARK, " ") for number in range(1, model.GetPieceSize())]
