"""The sequence autoencoder (Dai and Le 2015), optionally denoising."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ..batch import Source, Vocab, length_mask, padded
from ..parts.base import Encoded
from ..settings.sequences import AutoencoderTask, NoiseSettings
from .seq2seq import Seq2Seq

if TYPE_CHECKING:
    from ..network import Network


class Autoencoder(Seq2Seq):
    def __init__(self, settings: AutoencoderTask, network: "Network", *, stretch: float) -> None:
        # Attention would let the decoder copy, and the vector would learn nothing.
        super().__init__(settings, network, stretch=stretch, may_attend=False)
        self.noise = settings.noise

    def _encode(self, source: Source) -> Encoded:
        source = padded(source)
        if self.training and self.noise != NoiseSettings():
            return self.encoder(*add_noise(source.content, source.lengths_B, self.noise, self.encoder.vocab))
        return super()._encode(source)


def add_noise(ids_BT: Tensor, lengths_B: Tensor, noise: NoiseSettings, vocab: Vocab) -> tuple[Tensor, Tensor]:
    """Drop tokens, blank them, and move each at most `noise.shuffle` places. The end token stays last."""
    steps = ids_BT.shape[1]
    drop_BT, blank_BT, jitter_BT = torch.rand(3, *ids_BT.shape, device=ids_BT.device)
    word_BT = length_mask(lengths_B - 1, steps)
    kept_BT = word_BT & (drop_BT >= noise.drop)
    ids_BT = torch.where(word_BT & (blank_BT < noise.blank), vocab.unknown, ids_BT)
    place_BT = torch.arange(steps, device=ids_BT.device) + jitter_BT.double() * (noise.shuffle + 1)
    ids_BT = ids_BT.gather(1, place_BT.masked_fill(~kept_BT, torch.inf).argsort(dim=1))
    words_B = kept_BT.sum(dim=1)
    ids_BT = ids_BT.masked_fill(~length_mask(words_B, steps), vocab.pad).scatter(1, words_B[:, None], vocab.end)
    return ids_BT, words_B + 1
