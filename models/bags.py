"""A batch as bags of words: each row's distinct known words, with their counts. N: those pairs."""

from typing import Any, NamedTuple, Self, cast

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
        from .kernels.sparse import count_words

        found = count_words(documents.ids_N, documents.offsets_B, vocab.size, vocab.unknown, vocab.end)
        rows_N, ids_N, counts_N, starts_B, words_B = (torch.from_numpy(x).to(like.device) for x in found)
        return cls(rows_N, ids_N, counts_N.to(like), starts_B, words_B.to(like))

    def some(self, rows: slice) -> "Bags":
        first, last = torch.searchsorted(self.rows_N, self.rows_N.new_tensor([rows.start, rows.stop])).tolist()
        pairs = self.rows_N[first:last] - rows.start, self.ids_N[first:last], self.counts_N[first:last]
        return Bags(*pairs, self.starts_B[rows] - first, self.words_B[rows])

    def times(self, matrix_VD: Tensor) -> Tensor:
        """The product of the counts, as a matrix of rows by words, and that one."""
        if matrix_VD.is_cpu:
            return cast(Tensor, _Product.apply(matrix_VD, self))
        return _product(self.starts_B, self.ids_N, self.counts_N, matrix_VD)

    def total(self, values_N: Tensor) -> Tensor:
        """Each row's sum of a value over its words, repeats included."""
        return torch.zeros_like(self.words_B).index_add(0, self.rows_N, values_N * self.counts_N)


class _Product(torch.autograd.Function):
    """The gradient is a product of the same kind, with words for rows."""

    @staticmethod
    def forward(ctx: Any, matrix_VD: Tensor, bags: Bags) -> Tensor:
        ctx.bags, ctx.words = bags, len(matrix_VD)
        return _product(bags.starts_B, bags.ids_N, bags.counts_N, matrix_VD.detach())

    @staticmethod
    def backward(ctx: Any, *d_outputs: Tensor) -> tuple[Tensor, None]:
        from .kernels.sparse import transpose

        rows_N, ids_N, counts_N = (x_N.numpy() for x_N in (ctx.bags.rows_N, ctx.bags.ids_N, ctx.bags.counts_N))
        starts_V, rows_N, counts_N = map(torch.from_numpy, transpose(rows_N, ids_N, counts_N, ctx.words))
        return _product(starts_V, rows_N, counts_N, d_outputs[0].contiguous()), None


def _product(starts_R: Tensor, columns_N: Tensor, counts_N: Tensor, matrix_CD: Tensor) -> Tensor:
    return F.embedding_bag(columns_N, matrix_CD, starts_R, mode="sum", per_sample_weights=counts_N)
