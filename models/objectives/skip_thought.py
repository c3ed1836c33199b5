"""Skip-Thought (Kiros et al. 2015): a sentence's vector conditions decoders of the sentences around it."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..batch import Batch, Source, Tokens
from ..parts.layers import Dropout, Table, join, shared_table
from ..parts.output import OutputLayer
from ..parts.recurrent import Layer
from ..settings.parts import TextPart
from ..settings.skip_thought import SkipThoughtTask
from .base import Objective
from .decoding import TERM_OF_METRIC, decoding_metrics, decoding_terms, score_targets

if TYPE_CHECKING:
    from ..network import Network

SIDES = "previous", "next"


class Thinker(nn.Module):
    """An encoder and its two decoders, which share the encoder's embeddings and one output layer.

    A decoder is a GRU whose input is the last word with the sentence's vector s appended. The columns of its input
    matrix that meet s are the paper's C_r, C_u and C, which bias both gates and the candidate at every step.
    """

    def __init__(self, settings: SkipThoughtTask, part: str, network: "Network") -> None:
        super().__init__()
        shape = cast(TextPart, network.blueprint.parts[part])
        self.encoder, vocab = network.encoder(part), network.vocabs[shape.vocab]
        self.samples, self.unknown, self.size = (
            settings.sampled_softmax,
            vocab.unknown,
            settings.trained_tokens or vocab.size,
        )
        width, words = self.encoder.width, shape.table_width
        self.embedding = shared_table(shape.tables(part)[0], shape, network)
        self.cells = nn.ModuleDict({side: Layer("gru", words + width, width, bidirectional=False) for side in SIDES})
        self.readout, self.dropout = nn.Linear(width, words), Dropout(shape.dropout)
        self.output = OutputLayer(self.embedding if shape.tie_embeddings else Table(self.size, words), self.size)

    def think(self, source: Tokens) -> Tensor:
        return self.encoder(source.content, source.lengths_B).vector_BD

    def decode(self, side: str, vector_BD: Tensor, target: Tokens) -> tuple[Tensor, Tensor]:
        """The summed loss, and each row's negative log-likelihood."""
        target = Tokens(target.framed_BT.masked_fill(target.framed_BT >= self.size, self.unknown), target.lengths_B)
        words_TBE = self.dropout(self.embedding(target.inputs_BT.T))
        inputs_TBD = torch.cat([words_TBE, vector_BD.expand(len(words_TBE), -1, -1)], dim=-1)
        features_BTE = self.readout(self.cells[side](inputs_TBD, (), None)[0].transpose(0, 1))
        features_BTE = self.dropout(F.layer_norm(features_BTE, features_BTE.shape[-1:]))
        return score_targets(self.output, features_BTE, target, samples=self.samples)


class SkipThought(Objective):
    """With two encoders, each term is the mean of two models that share nothing."""

    term_of_metric: ClassVar = TERM_OF_METRIC

    def __init__(self, settings: SkipThoughtTask, network: "Network") -> None:
        super().__init__()
        self.thinkers = nn.ModuleList(Thinker(settings, part, network) for part in settings.part_names)
        self.terms = decoding_terms("tokens")

    def sums(self, stream: str, batch: Batch, schedule: Mapping[str, Tensor]) -> dict[str, Tensor]:
        vectors = self.thoughts(batch["source"])
        decoded = [self.decode(side, vectors, batch[side]) for side in SIDES]
        loss, nll_B = map(torch.add, *decoded)
        return {"loss": loss, "token_nll": nll_B, "nll": nll_B}

    def metrics(self, means: Mapping[str, float]) -> dict[str, float]:
        return decoding_metrics(means)

    def embed(self, source: Source) -> Tensor:
        assert isinstance(source, Tokens)
        return join(self.thoughts(source))

    def thoughts(self, source: Tokens) -> list[Tensor]:
        return [cast(Thinker, thinker).think(source) for thinker in self.thinkers]

    def decode(self, side: str, vectors: Sequence[Tensor], target: Tokens) -> tuple[Tensor, Tensor]:
        each = [
            cast(Thinker, thinker).decode(side, v, target) for thinker, v in zip(self.thinkers, vectors, strict=True)
        ]
        loss, nll_B = (torch.stack(values).mean(dim=0) for values in zip(*each, strict=True))
        return loss, nll_B
