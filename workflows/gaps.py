"""`impute`: texts with marks where words are missing, and the tokens that a model puts there."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from ..errors import ConfigError, TooLongError
from ..models.imputation import GAP, impute
from ..models.objectives.language_model import LanguageModel
from ..models.objectives.sentence_vae import SentenceVae
from ..models.settings.search import Search
from ..trainers.scoring import evaluating
from .config_file import read_config
from .inputs import checked

if TYPE_CHECKING:
    from .model import Model

MARK = "_"
ROWS_AT_ONCE = 32
MOST_TOKENS = 1024


class Imputer:
    def __init__(self, model: "Model", task: str | None, beam: int | None = None) -> None:
        lack = "cannot fill gaps. Pick a sentence_vae or a language_model"
        self.objective = model.objective(task, (SentenceVae, LanguageModel), lack)
        self.field, *others = dict.fromkeys(model.stream_spec(task).texts)
        if others:
            raise ConfigError("Filling gaps needs one vocabulary for the encoder and the decoder; this task has two.")
        self.vocab, self.device = model.vocabs[self.field.vocab], model.network.device
        self.beam = read_config(Search, {"beam": beam}, (), {}).beam

    @cached_property
    def words(self) -> dict[int, str]:
        """The tokens that begin a word, which shows when one follows itself. Of a vocabulary of words, all."""
        vocab = self.vocab
        controls = vocab.pad, vocab.unknown, vocab.start, vocab.end
        twice = ((n, vocab.decode([n, n]).split()) for n in range(vocab.size) if n not in controls)
        return {number: pair[0] for number, pair in twice if len(pair) == 2 and pair[0] == pair[1]}

    def texts(self, texts: Iterable[str], mark: str = MARK) -> list[str]:
        """Each mark that stands as a word of its own becomes one word. All else stays as it was written."""
        if len(mark.split()) != 1:
            raise ConfigError(f"The mark is {mark!r}. Give one without spaces, such as {MARK}.")
        marks = re.compile(rf"(?<!\w)(?:{re.escape(mark.strip())})+(?!\w)")
        pieces = [marks.split(text) for text in checked(texts, self.field)]
        marked = [found for found in pieces if len(found) > 1]
        encoded = iter(self.vocab.encode([piece.strip() for found in marked for piece in found]).to_pylist())
        templates = [list(chain(*([GAP, *next(encoded)] for _ in found)))[1:] for found in marked]
        filled = self.tokens(templates, list(self.words))
        words = (
            self.words[new]
            for pair in zip(templates, filled, strict=True)
            for old, new in zip(*pair, strict=True)
            if old == GAP
        )
        return [first + "".join(next(words) + piece for piece in rest) for first, *rest in pieces]

    def tokens(self, templates: Sequence[list[int]], allowed: list[int]) -> list[list[int]]:
        """The rows of ids, with one of the allowed in place of each GAP."""
        if (longest := max(map(len, templates), default=0)) > MOST_TOKENS:
            raise TooLongError(
                f"A text has {longest:,} tokens, and the limit is {MOST_TOKENS:,}. Split it into sentences."
            )
        allowed_V = torch.zeros(self.vocab.size, dtype=torch.bool, device=self.device)
        allowed_V[allowed] = True
        order, found = np.argsort(list(map(len, templates)), kind="stable").tolist(), list(templates)
        for start in range(0, len(order), ROWS_AT_ONCE):
            numbers = order[start : start + ROWS_AT_ONCE]
            rows = [torch.tensor([*templates[number], self.vocab.end], device=self.device) for number in numbers]
            ids_BT = pad_sequence(rows, batch_first=True, padding_value=self.vocab.pad)
            with evaluating(self.objective):
                filled_BT = impute(
                    self.objective, ids_BT, ids_BT.new_tensor(list(map(len, rows))), allowed_V, self.beam
                )
            for number, ids in zip(numbers, filled_BT.tolist(), strict=True):
                found[number] = ids[: len(templates[number])]
        return found
