"""Paragraph Vector (Le and Mikolov 2014). It makes its own updates, on the CPU."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Self, cast

import numpy as np
import torch
from torch import Tensor, nn

from ...errors import DataError
from ..batch import Batch, Documents, Source, Vocab
from ..kernels.copies import share
from ..kernels.draws import alias_table
from ..kernels.paragraph import Chances
from ..parts.layers import join
from ..parts.paragraph import ParagraphModel
from ..settings.paragraph import ParagraphVectorTask
from .base import Ranks, SelfUpdating, Term

NOISE_POWER = 0.75


class ParagraphVector(SelfUpdating):
    term_of_metric: ClassVar = {"loss": "loss"}

    def __init__(self, settings: ParagraphVectorTask, vocab: Vocab, *, documents: int) -> None:
        super().__init__()
        self.settings, self.vocab, self.merge_every = settings, vocab, settings.merge_every
        self.variants = nn.ModuleDict({v: ParagraphModel(settings, v, vocab, documents) for v in settings.variant})
        self.counts_V: Tensor
        self.register_buffer("counts_V", torch.zeros(vocab.size, dtype=torch.float64))
        self.terms = {"loss": Term("rows", "tokens")}
        self._known_chances: Chances | None = None
        self._exchanged: list[tuple[Tensor, Tensor]] = []
        """Each word matrix, and what all ranks had in it after their last exchange."""

    @property
    def models(self) -> list[ParagraphModel]:
        return cast(list[ParagraphModel], list(self.variants.values()))

    def to(self, *_: Any, **__: Any) -> Self:  # pyright: ignore[reportIncompatibleMethodOverride]
        """It stays on the CPU, whatever device the other tasks use."""
        return self

    def word_matrices(self) -> list[Tensor]:
        """DBOW has no vectors for words but those that it predicts them with."""
        return [(m.inputs if len(m.inputs) else m.outputs)[:, : self.settings.dimensions] for m in self.models]

    def begin(self, epoch: Iterable[Batch], ranks: Ranks) -> None:
        if not self.counts_V.any():
            for batch in epoch:
                self.counts_V += torch.from_numpy(np.bincount(_text(batch).ids_N, minlength=self.vocab.size))
            self.counts_V[self.vocab.unknown] = 0
        if not self.counts_V.any():
            raise DataError(f"No word of corpus {self.settings.corpus!r} is in the vocabulary. Lower its min_count.")
        for model in self.models:
            model.begin()
            self._exchanged += [(matrix, matrix.clone()) for matrix in model.shared if ranks.size > 1 and len(matrix)]

    def update(self, stream: str, batch: Batch, schedule: Mapping[str, Tensor], rate: float) -> dict[str, Tensor]:
        text, rows_B = _text(batch), batch.rows_B.cpu().numpy()
        results = [model.learn(text, rows_B, self._chances(), rate) for model in self.models]
        return {"loss": _losses(text, results)}

    def exchange(self, ranks: Ranks) -> None:
        if ranks.size > 1:
            self._merge_words(ranks)

    def merge(self, ranks: Ranks) -> None:
        self._merge_words(ranks)
        for model in self.models if ranks.size > 1 else ():
            model.documents[torch.arange(len(model.documents)) % ranks.size != ranks.rank] = 0
            ranks.sum_(model.documents)

    def sums(self, stream: str, batch: Batch, schedule: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {"loss": _losses(_text(batch), [m.infer(_text(batch), self._chances())[1] for m in self.models])}

    def embed(self, source: Source) -> Tensor:
        assert isinstance(source, Documents)
        return join([torch.from_numpy(model.infer(source, self._chances())[0]) for model in self.models])

    def trained_vectors(self) -> Tensor:
        return join([model.documents[:, : self.settings.dimensions] for model in self.models])

    def _merge_words(self, ranks: Ranks) -> None:
        for model in self.models:
            model.settle()
        for matrix_VD, last_VD in self._exchanged:
            change_VD = matrix_VD.sub_(last_VD)
            ranks.sum_(apart_V := change_VD.norm(dim=1).square())
            ranks.sum_(change_VD)
            shares_V = share(apart_V.numpy(), change_VD.norm(dim=1).square().numpy(), ranks.size)
            matrix_VD.copy_(last_VD.addcmul_(change_VD, torch.from_numpy(shares_V).float()[:, None]))

    def _chances(self) -> Chances:
        if self._known_chances is None:
            counts_V = self.counts_V.numpy()
            keep_V = (counts_V > 0).astype(float)
            if self.settings.subsample:  # word2vec's rule
                rarity_V = self.settings.subsample * counts_V.sum() / counts_V.clip(min=1)
                keep_V *= (np.sqrt(rarity_V) + rarity_V).clip(max=1)
            self._known_chances = Chances(alias_table(counts_V**NOISE_POWER), np.ceil(keep_V * 2**32).astype(np.uint64))
        return self._known_chances


def _text(batch: Batch) -> Documents:
    text = batch.fields["source"]
    assert isinstance(text, Documents)
    return text


def _losses(text: Documents, results: list[np.ndarray]) -> Tensor:
    """Each document's loss for a predicted word, times its tokens: some of those were unknown or not sampled."""
    means_B = sum(results_B2[:, 0] / results_B2[:, 1].clip(min=1) for results_B2 in results) / len(results)
    return torch.from_numpy(means_B * (np.diff(text.offsets_B) + 1))
