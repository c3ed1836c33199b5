"""A batch as bags of words: each row's distinct known words, with their counts. N: those pairs."""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from .batch import Documents, Vocab


class Bags(NamedTuple):
    rows_N: Tensor
    ids_N: Tensor
    counts_N: Tensor
    starts_B: Tensor
    words_B: Tensor

    @classmethod
    def of(cls, documents: Documents, vocab: Vocab, like: Tensor) -> Self:
        """Unknown words and control tokens are left out."""
        ids, rows = documents.ids_N, len(documents.offsets_B) - 1
        known = (ids != vocab.unknown) & (ids != vocab.end)
        owners = np.repeat(np.arange(rows), np.diff(documents.offsets_B))[known]
        keys_N, counts_N = np.unique(owners * vocab.size + ids[known], return_counts=True)
        rows_N, ids_N = np.divmod(keys_N, vocab.size)
        places = (
            torch.from_numpy(x).to(like.device) for x in (rows_N, ids_N, np.searchsorted(rows_N, np.arange(rows)))
        )
        counts, words = (torch.from_numpy(x).to(like) for x in (counts_N, np.bincount(owners, minlength=rows)))
        return cls(next(places), next(places), counts, next(places), words)

    def times(self, matrix_VD: Tensor) -> Tensor:
        """The product of the counts, as a matrix of rows by words, and that one."""
        return F.embedding_bag(self.ids_N, matrix_VD, self.starts_B, mode="sum", per_sample_weights=self.counts_N)

    def total(self, values_N: Tensor) -> Tensor:
        """Each row's sum of a value over its words, repeats included."""
        return torch.zeros_like(self.words_B).index_add(0, self.rows_N, values_N * self.counts_N)
