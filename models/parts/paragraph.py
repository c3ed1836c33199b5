"""The matrices of one variant of Paragraph Vector, and the threads that run its kernel on them."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import torch
from torch import nn

from ..batch import Documents, Vocab
from ..kernels.copies import ThreadCopies
from ..kernels.lanes import aligned_zeros, padded
from ..kernels.paragraph import ATTENTION, CONCAT, DBOW, MEAN, Chances, Recipe, Scratch, Words, kernel
from ..settings.paragraph import ParagraphVectorTask, Variant

KERNELS = {"dbow": DBOW, "dm_mean": MEAN, "dm_attention": ATTENTION, "dm_concat": CONCAT}
MATRIX_SHARE = 1e-4
# Cores that write to the same rows spend their time passing them to and fro, and two can be slower than one. So each
# thread has its own copy of the commonest words' rows, and the others are shared without locks. The more copies there
# are, the more a merge loses, so the fewer rows they get.
COPY_BYTES = 32 * 2**20
WORDS_PER_COPIED_ROW = 16
"""Copies merge after this many words for each of their rows, which bounds the share of time that merging takes."""


class ParagraphModel(nn.Module):
    """Vectors are stored with zeros at the end, up to a width that the kernel takes. No gradient reaches those."""

    def __init__(self, settings: ParagraphVectorTask, variant: Variant, vocab: Vocab, documents: int) -> None:
        super().__init__()
        self.settings, self.variant = settings, variant
        score_share = 1 / max(10, 2 * settings.window)
        self.recipe = Recipe(settings.window, settings.negatives, vocab.pad, False, score_share, MATRIX_SHARE)
        size, pieces = settings.dimensions, 2 * settings.window + 1 if variant == "dm_concat" else 1
        # Documents start at zero, so that one without a known word stays there.
        self.documents = _matrix(documents, size, random=False)
        self.outputs = _matrix(vocab.size, size, pieces)
        self.inputs = _matrix(0 if variant == "dbow" else vocab.size, size)
        self.attention = _matrix(padded(size) if variant == "dm_attention" else 0, size, random=False)
        self._copies: list[ThreadCopies] = []
        self._unmerged_words = 0.0
        self._handed_out = False

    @property
    def shared(self) -> list[nn.Parameter]:
        return [self.inputs, self.outputs, self.attention]

    def begin(self) -> None:
        if (threads := torch.get_num_threads()) > 1:
            rows = max(1, COPY_BYTES // (threads - 1) ** 2 // self.outputs[0].nbytes)
            counts = rows, rows, len(self.attention)
            self._copies = [ThreadCopies(m.numpy(), n, threads) for m, n in zip(self.shared, counts, strict=True)]
            for matrix, copies in zip(self.shared, self._copies, strict=True):
                matrix.data = torch.from_numpy(copies.matrix_VD)

    def learn(self, text: Documents, rows_B: np.ndarray, chances: Chances, rate: float) -> np.ndarray:
        """One pass over training documents. Returns each one's loss and the number of words that it is the sum over."""
        if not self._handed_out:
            for copies in self._copies:
                copies.hand_out()
            self._handed_out = True
        seeds_B = torch.randint(2**62, (len(rows_B),)).numpy().view(np.uint64)
        results_B2 = self._run(text, self.documents.numpy(), rows_B, seeds_B, chances, np.array([rate]), learn=True)
        # The kernel cuts its scores off, which would make a small loss of vectors that are no numbers.
        results_B2[~np.isfinite(self.documents.numpy()[rows_B, 0]), 0] = np.nan
        self._unmerged_words += results_B2[:, 1].sum()
        if self._copies and self._unmerged_words >= WORDS_PER_COPIED_ROW * self._copies[1].copies_TRD.shape[1]:
            self._merge_threads()
        return results_B2

    def settle(self) -> None:
        """Bring the parameters up to date. They may then be read or changed."""
        self._merge_threads()
        self._handed_out = False

    def infer(self, text: Documents, chances: Chances) -> tuple[np.ndarray, np.ndarray]:
        """Vectors fitted with all else frozen, and what `learn` returns. Every document starts from the same seed."""
        count, passes = len(text.offsets_B) - 1, self.settings.inference_epochs
        vectors_BD, seeds_B = aligned_zeros(count, self.documents.shape[1]), np.zeros(count, np.uint64)
        rates_E = self.settings.own_rate * (1 - (np.arange(passes) + 0.5) / passes)
        results_B2 = self._run(text, vectors_BD, np.arange(count), seeds_B, chances, rates_E, learn=False)
        return vectors_BD[:, : self.settings.dimensions], results_B2

    def _run(
        self,
        text: Documents,
        vectors_RD: np.ndarray,
        rows_B: np.ndarray,
        seeds_B: np.ndarray,
        chances: Chances,
        rates_E: np.ndarray,
        *,
        learn: bool,
    ) -> np.ndarray:
        fit = kernel(KERNELS[self.variant], vectors_RD.shape[1], self.settings.negatives)
        recipe, offsets_B = self.recipe._replace(learn_words=learn), text.offsets_B
        threads, results_B2 = min(torch.get_num_threads(), len(rows_B)), np.zeros((len(rows_B), 2))
        cuts = [*np.searchsorted(offsets_B, np.arange(threads) * offsets_B[-1] // threads).tolist(), len(rows_B)]
        longest, rates_E = int(np.diff(offsets_B).max()), rates_E.astype(np.float32)

        def run(thread: int) -> None:
            words, (start, stop) = self._words(thread if learn else None), cuts[thread : thread + 2]
            scratch, mine = Scratch.fitting(recipe, words, longest), slice(start, stop)
            documents = text.ids_N, offsets_B[start : stop + 1], vectors_RD, rows_B[mine], seeds_B[mine]
            fit(recipe, words, chances, scratch, *documents, rates_E, results_B2[mine])

        _on_threads(run, threads)
        return results_B2

    def _words(self, thread: int | None) -> Words:
        if thread is None or not self._copies:
            return Words(self.inputs.numpy(), self.outputs.numpy(), self.attention.numpy(), 0, 0)
        inputs, outputs, attention = self._copies
        rows = outputs.copies_TRD.shape[1]
        return Words(
            inputs.all_VD, outputs.all_VD, attention.copies_TRD[thread], rows, len(self.outputs) + thread * rows
        )

    def _merge_threads(self) -> None:
        if self._copies and self._unmerged_words:
            _on_threads(lambda part: [c.merge(part) for c in self._copies], len(self._copies[0].copies_TRD))
        self._unmerged_words = 0.0


def _matrix(rows: int, size: int, pieces: int = 1, *, random: bool = True) -> nn.Parameter:
    matrix = torch.from_numpy(aligned_zeros(rows, pieces * padded(size)))
    if random:
        matrix.view(rows, pieces, padded(size))[..., :size].uniform_(-1 / size, 1 / size)
    return nn.Parameter(matrix, requires_grad=False)


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads)


def _on_threads(work: Callable[[int], object], threads: int) -> None:
    others = [_pool(torch.get_num_threads()).submit(work, thread) for thread in range(1, threads)]
    try:
        work(0)
    finally:
        for other in others:
            other.result()
