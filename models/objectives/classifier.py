"""An encoder with a head, and the devices of Dai and Le (2015) for training it on long documents."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..batch import Batch, Source, Tokens, length_mask, padded
from ..parts.base import Encoded
from ..parts.layers import Dropout
from ..parts.recurrent import RecurrentEncoder
from ..settings.classifier import ClassifierTask
from ..settings.parts import TextPart
from .base import Objective, Term

if TYPE_CHECKING:
    from ..network import Network


class Classifier(Objective):
    def __init__(self, settings: ClassifierTask, network: "Network", *, classes: int) -> None:
        super().__init__()
        self.settings = settings
        self.encoder = network.encoder(settings.encoder)
        part = network.blueprint.parts[settings.encoder]
        self.unknown = network.vocabs[part.vocab].unknown if isinstance(part, TextPart) else 0
        width, hidden, rate = self.encoder.width, settings.head_width, settings.head_dropout
        first = [nn.Linear(width, hidden), nn.ReLU()] if hidden else []
        self.head = nn.Sequential(*first, Dropout(rate), nn.Linear(hidden or width, classes))
        self.terms = {"loss": Term("rows", "examples")}

    def sums(self, stream: str, batch: Batch, schedule: Mapping[str, Tensor]) -> dict[str, Tensor]:
        encoded, labels_B = self._encode(batch.fields["source"]), batch.labels()
        if not (self.settings.linear_gain and self.training):
            return {"loss": F.cross_entropy(self.head(self._pool(encoded)), labels_B, reduction="none")}
        states_BTD, mask_BT = encoded.memory
        logits_BCT = self.head(self._pool_each_step(states_BTD)).transpose(1, 2)
        losses_BT = F.cross_entropy(logits_BCT, labels_B[:, None].expand_as(mask_BT), reduction="none")
        # From 0 at a document's first step to the most at its own last. They sum to 1, so each document counts once.
        gains_BT = torch.arange(mask_BT.shape[1], device=mask_BT.device) * mask_BT
        return {"loss": (losses_BT * gains_BT).sum(dim=1) / gains_BT.sum(dim=1).clamp(min=1)}

    def classify(self, source: Source) -> Tensor:
        return self.head(self.embed(source)).float().log_softmax(dim=-1)

    def embed(self, source: Source) -> Tensor:
        return self._pool(self._encode(source))

    def _encode(self, source: Source) -> Encoded:
        source = padded(source)
        content, lengths_B, settings = source.content, source.lengths_B, self.settings
        if self.training and settings.word_dropout and isinstance(source, Tokens):
            dropped_BT = torch.rand(content.shape, device=content.device) < settings.word_dropout
            word_BT = length_mask(lengths_B - 1, content.shape[1])
            content = content.masked_fill(dropped_BT & word_BT, self.unknown)
        if self.training and settings.backprop_tokens:
            assert isinstance(self.encoder, RecurrentEncoder)
            return self.encoder(content, lengths_B, settings.backprop_tokens)
        return self.encoder(content, lengths_B)

    def _pool(self, encoded: Encoded) -> Tensor:
        states_BTD, mask_BT = encoded.memory
        match self.settings.pooling:
            case "mean":
                return encoded.memory.mean()
            case "max":
                return states_BTD.masked_fill(~mask_BT[..., None], -torch.inf).max(dim=1).values
            case "last" if isinstance(self.encoder, RecurrentEncoder):  # of each direction
                return encoded.vector_BD
            case "last":
                return states_BTD[torch.arange(len(mask_BT), device=mask_BT.device), mask_BT.sum(dim=1) - 1]

    def _pool_each_step(self, states_BTD: Tensor) -> Tensor:
        match self.settings.pooling:
            case "mean":
                steps_T = torch.arange(1, states_BTD.shape[1] + 1, device=states_BTD.device)
                return states_BTD.cumsum(dim=1) / steps_T[:, None]
            case "max":
                return states_BTD.cummax(dim=1).values
            case "last":
                return states_BTD
