"""Word vocabularies: counted, or given as a list."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers

from ..shards.vocabulary import CONTROL_TOKENS, STOP_WORDS, UNKNOWN, WORD_OR_MARK
from .recipe import VocabSettings
from .surveys import Reading, Survey

pc: Any = pyarrow.compute  # its functions are generated at import, out of a type checker's sight

DEFAULT_SIZE = 50_000
WORDS_AT_ONCE = 2**18
LETTERS = r"^\p{L}[\p{L}\p{M}]+$"
WHITE_SPACE = r"[\t-\r\x85\p{Z}]+"  # as the tokenizer has it; Python and Arrow add four control characters


@dataclass(frozen=True)
class WordSurvey(Survey):
    """Counts what stands between spaces. Other white space and letter case are dealt with once, at the end."""

    settings: VocabSettings
    stop_words: Sequence[str]

    def summarise(self, reading: Reading) -> pa.Table:
        blocks = reading.unit.training_blocks()
        return _counted((block.texts(names), None) for block in blocks for names in reading.columns)

    def reduce(self, summaries: pa.Table) -> pa.Table:
        def as_text(batch: pa.RecordBatch) -> tuple[list[str], np.ndarray]:
            words = pa.LargeListArray.from_arrays([0, len(batch)], batch["word"])
            text = pc.binary_join(words, pa.scalar(" ", pa.large_string()))[0].as_py()
            return [f"{text} "], np.append(batch["count"], 0)  # the space keeps a lone empty word from being no text

        return _counted(map(as_text, filter(len, summaries.to_batches(WORDS_AT_ONCE))))

    def finish(self, summary: pa.Table) -> str:
        spellings = summary["word"].combine_chunks()
        spellings = lowered(spellings) if self.settings.lowercase else spellings
        if self.settings.split_punctuation:
            spellings = pc.replace_substring_regex(spellings, WORD_OR_MARK, r"\0 ")
        parts = pc.split_pattern_regex(spellings, WHITE_SPACE)
        counts = summary["count"].take(parts.value_parent_indices())
        totals = self.reduce(pa.table({"word": parts.flatten(), "count": counts}))
        unwanted = pc.is_in(totals["word"], pa.array(["", *_spellings(self.stop_words)], pa.large_string()))
        frequent = totals.filter(pc.and_not(pc.greater_equal(totals["count"], self.settings.min_count or 1), unwanted))
        if self.settings.letters_only:
            frequent = frequent.filter(pc.match_substring_regex(frequent["word"], LETTERS))
        ranked = frequent.sort_by([("count", "descending"), ("word", "ascending")])["word"]
        words = ranked[: (self.settings.size or DEFAULT_SIZE) - len(CONTROL_TOKENS)].to_pylist()
        return word_tokenizer(words, self.stop_words, self.settings)


def _counted(runs: Iterable[tuple[Sequence[str], np.ndarray | None]]) -> pa.Table:
    """Each run is some texts, and what each of their words counts for if that is not one."""
    from ..shards.word_table import WordTable, grown

    table, counts = WordTable(), np.zeros(0, np.int64)
    for texts, weights in runs:
        numbers, _ = table.number(texts)
        counts = grown(counts, table.size)
        np.add.at(counts, numbers, np.int64(1) if weights is None else weights)
    return pa.table({"word": table.words(), "count": counts[: table.size]})


def lowered(texts: pa.Array) -> pa.Array:
    """As the tokenizer does it: a character at a time, and the dotted capital I keeps its dot."""
    return pc.utf8_lower(pc.replace_substring(texts, "\u0130", "i\u0307"))


def word_tokenizer(words: Sequence[str], stop_words: Sequence[str], settings: VocabSettings) -> str:
    lowercase = settings.lowercase
    removed = dict.fromkeys(_spellings(stop_words))
    kept = dict.fromkeys(lowered(pa.array(words, pa.large_string())).to_pylist() if lowercase else words)
    tokens = [
        *CONTROL_TOKENS,
        *(word for word in kept if word not in removed),
        *([STOP_WORDS, *removed] if removed else []),
    ]
    tokenizer = Tokenizer(models.WordLevel(numbered(tokens), unk_token=UNKNOWN))
    tokenizer.normalizer = normalizers.Lowercase() if lowercase else None
    spaces, marks = pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Split(Regex(WORD_OR_MARK), "isolated")
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([spaces, marks]) if settings.split_punctuation else spaces
    return tokenizer.to_str()


def _spellings(words: Iterable[str]) -> list[str]:
    return sorted({spelling for word in words for spelling in (word, word.lower(), word.capitalize(), word.upper())})


def numbered(tokens: Iterable[str]) -> dict[str, int]:
    return {token: number for number, token in enumerate(tokens)}
