"""Subword vocabularies: byte-pair merges fitted to a sample. Bytes spell whatever the pieces cannot."""

import io
import math
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers

from ..shards.vocabulary import CONTROL_TOKENS, UNKNOWN
from .recipe import SUBWORD_LEAST_SIZE, VocabSettings
from .surveys import Reading, Survey
from .words import lowered, numbered, pc

SAMPLE_CHARACTERS = 32_000_000
SAMPLE_CHARACTERS_PER_TEXT = 4_000
SAMPLE_SLACK = 4
"""A unit offers this many times its share of the sample, since its bytes tell only roughly how much text it has."""

_ODD = 0x9E3779B97F4A7C15
_WORD_MARK = "\N{LOWER ONE EIGHTH BLOCK}"


@dataclass(frozen=True)
class SubwordSurvey(Survey):
    """The sample is the texts with the lowest priorities."""

    settings: VocabSettings

    def summarise(self, reading: Reading) -> pa.Table:
        room = max(SAMPLE_CHARACTERS_PER_TEXT, min(1, SAMPLE_SLACK * reading.share) * SAMPLE_CHARACTERS)
        priorities, texts, size, bar = [np.zeros(0, np.uint64)], [], 0, 2**64 - 1
        for block in reading.unit.training_blocks():
            for number, names in enumerate(reading.columns):
                found = reading.unit.priorities(block) * np.uint64((2 * number + 1) * _ODD % 2**64)
                chosen, column = np.flatnonzero(found <= bar), block.texts(names)
                more = [column[row][:SAMPLE_CHARACTERS_PER_TEXT] for row in chosen.tolist()]
                priorities.append(found[chosen])
                texts += more
                size += sum(map(len, more))
            if size > 2 * room:
                lowest, texts, bar = _lowest(np.concatenate(priorities), texts, room)
                priorities, size = [lowest], room
        lowest, texts, _ = _lowest(np.concatenate(priorities), texts, room)
        return pa.table({"priority": lowest, "text": pa.array(texts, pa.large_string())})

    def reduce(self, summaries: pa.Table) -> pa.Table:
        order = pc.sort_indices(summaries, [("priority", "ascending"), ("text", "ascending")]).to_numpy()
        characters = pc.utf8_length(summaries["text"]).to_numpy()[order]
        return summaries.take(order[np.cumsum(characters) - characters < SAMPLE_CHARACTERS])

    def finish(self, summary: pa.Table) -> str:
        lowercase = self.settings.lowercase
        pieces = _fit_pieces(
            (lowered(summary["text"]) if lowercase else summary["text"]).to_pylist(), self.settings.size
        )
        known = set(pieces)
        merges = [(p[:i], p[i:]) for p in pieces for i in range(1, len(p)) if p[:i] in known and p[i:] in known]
        tokens = [*CONTROL_TOKENS, *(f"<0x{byte:02X}>" for byte in range(256)), *pieces]
        tokenizer = Tokenizer(models.BPE(numbered(tokens), merges, unk_token=UNKNOWN, byte_fallback=True))
        tokenizer.normalizer = normalizers.Sequence([*[normalizers.Lowercase()] * lowercase, normalizers.Prepend(" ")])
        tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_next")
        tokenizer.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)])
        return tokenizer.to_str()


def _lowest(priorities: np.ndarray, texts: list[str], room: float) -> tuple[np.ndarray, list[str], int]:
    """The first texts by priority that fill the room, and the last one's priority.

    The text that overflows it stays, or a later one could take its place in one grouping and not in another.
    """
    order = np.argsort(priorities, kind="stable")
    characters = np.fromiter(map(len, texts), np.int64, len(texts))[order]
    order = order[np.cumsum(characters) - characters < room]
    return priorities[order], [texts[index] for index in order.tolist()], int(priorities[order].max(initial=0))


def _fit_pieces(texts: list[str], size: int | None) -> list[str]:
    """Pieces in order of merge priority. A small corpus may give fewer than `size` allows."""
    import sentencepiece

    counts = np.zeros(sys.maxunicode + 1, np.int64)
    for start in range(0, len(texts), 1000):
        found = np.bincount(np.frombuffer("".join(texts[start : start + 1000]).encode("utf-32-le"), "<u4"))
        counts[: len(found)] += found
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
