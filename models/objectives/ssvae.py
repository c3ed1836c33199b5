"""The semi-supervised VAE (Kingma et al. 2014; Xu et al. 2017). L, U and J are all losses.

    L(x, y) = -E log p(x | y, z) + KL(q(z | x, y) || p(z)) - log p(y)
    U(x)    = sum over y of q(y | x) L(x, y), less the entropy of q(y | x)
    J / N   = (sum of L over labelled rows + sum of U over the others) / N + weight * mean of -log q(y | x)

C: classes. S: the labels tried for each row.
"""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..batch import Batch, Source
from ..latent import Latent
from ..parts.labelled import LabelledDecoder
from ..parts.recurrent import RecurrentDecoder
from ..search import Prompt, Start
from ..settings.ssvae import MOST_ENUMERATED, SsvaeTask
from ..settings.streams import Census
from .base import Objective, Term
from .classifier import Classifier
from .decoding import score_targets
from .sentence_vae import drop_words

if TYPE_CHECKING:
    from ..network import Network


class Bounds(NamedTuple):
    weighted: Tensor
    """The weighted sum of L, with its gradient."""
    L_SB: Tensor
    kl_SB: Tensor


class Ssvae(Objective):
    def __init__(self, settings: SsvaeTask, network: "Network", census: Mapping[str, Census]) -> None:
        super().__init__()
        self.settings, self.classes = settings, len(census["labelled"].classes)
        self.shares = {key: found.examples / sum(c.examples for c in census.values()) for key, found in census.items()}
        automatic = "enumerate" if self.classes <= MOST_ENUMERATED else "sample"
        self.estimator = automatic if settings.estimator == "auto" else settings.estimator
        self.classifier = Classifier(settings.as_classifier(), network, classes=self.classes)
        self.encoder = network.encoder(settings.encoder)
        decoder = network.decoder(settings.decoder, may_attend=False)
        assert isinstance(decoder, RecurrentDecoder)
        self.decoder = LabelledDecoder(decoder, settings.conditioning)
        self.latent = Latent(self.encoder.width, settings)
        self.state = nn.Linear(settings.latent, decoder.state_width)
        # What a one-hot label adds to each. From zero, a pretrained decoder is at first its old self for every label.
        widths = {"latent": 2 * settings.latent, "state": decoder.state_width, "step": self.decoder.input_width}
        self.labels = nn.ParameterDict({key: torch.zeros(self.classes, n) for key, n in widths.items() if n})
        self.terms = {"labelled": Term("labelled", "examples"), "unlabelled": Term("unlabelled", "examples")}
        self.terms |= {name: Term("labelled", "examples", False) for name in ("L", "classification")}
        self.terms |= {name: Term("unlabelled", "examples", False) for name in ("U", "kl", "entropy")}

    def passes(self, stream: str) -> int:
        tried = self.classes if self.estimator == "enumerate" else self.settings.label_samples
        return 1 if stream == "labelled" else tried

    def sums(self, stream: str, batch: Batch, schedule: Mapping[str, Tensor]) -> dict[str, Tensor]:
        log_q_BC = self.classify(batch["source"])
        if stream == "labelled":
            labels_1B = batch.labels()[None]
            L = self.bounds(batch, labels_1B, log_q_BC.new_ones(labels_1B.shape), schedule).weighted
            missed = F.nll_loss(log_q_BC, batch.labels(), reduction="sum")
            total = self.shares[stream] * L + self.settings.classification_weight * missed
            return {"labelled": total, "L": L, "classification": missed}
        entropy = -(log_q_BC.exp() * log_q_BC).sum()
        expected, kl = self._expected_L(batch, log_q_BC, schedule)
        U = expected - entropy
        return {"unlabelled": self.shares[stream] * U, "U": U, "kl": kl, "entropy": entropy}

    def _expected_L(self, batch: Batch, log_q_BC: Tensor, schedule: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """L and the KL under q(y | x), summed over rows."""
        if self.estimator == "enumerate":
            labels_SB = torch.arange(self.classes, device=log_q_BC.device)[:, None].expand(-1, len(log_q_BC))
            found = self.bounds(batch, labels_SB, q_SB := log_q_BC.exp().T, schedule)
            return found.weighted, (q_SB * found.kl_SB).sum()
        draws = self.settings.label_samples
        gumbel_SBC = -log_q_BC.new_empty(draws, *log_q_BC.shape).exponential_().log()
        labels_SB = (log_q_BC + gumbel_SBC).argmax(dim=-1)  # `multinomial` would raise on a run that has diverged
        found = self.bounds(batch, labels_SB, log_q_BC.new_full(labels_SB.shape, 1 / draws), schedule)
        # A draw's baseline is the mean of the others, which leaves the gradient unbiased. This adds 0 to the value.
        advantage_SB = (found.L_SB - found.L_SB.mean(dim=0)) / (draws - 1)
        log_q_SB = log_q_BC.T.gather(0, labels_SB)
        return found.weighted + (advantage_SB * (log_q_SB - log_q_SB.detach())).sum(), found.kl_SB.sum() / draws

    def bounds(self, batch: Batch, labels_SB: Tensor, weights_SB: Tensor, schedule: Mapping[str, Tensor]) -> Bounds:
        """All labels in one pass. They share the noise, since the classifier learns from their differences."""
        settings, encoded, inputs_BT = self.settings, batch["encoded"], batch["target"].inputs_BT
        vector_BD = self.encoder(encoded.content, encoded.lengths_B).vector_BD
        posterior = self.latent(vector_BD, F.embedding(labels_SB, self.labels["latent"]))
        start = self.start(posterior.at(self.latent.noise(batch.rows_B)).flatten(0, 1), labels_SB.flatten())
        if self.training and settings.keep < 1:
            inputs_BT = drop_words(inputs_BT, settings.keep, self.decoder.vocab)
        features_NTE = self.decoder(inputs_BT, start.state, start.step_BE)[0]
        target = batch["target"].repeat(len(labels_SB))
        how = {"weights_N": weights_SB.flatten().repeat_interleave(target.lengths_B)}
        loss, nll_N = score_targets(self.decoder.output, features_NTE, target, samples=settings.sampled_softmax, **how)
        kl_SB, paid_SB = self.latent.kl(posterior, schedule)
        rest_SB = paid_SB + math.log(self.classes)  # every class is equally likely beforehand
        return Bounds(loss + (weights_SB * rest_SB).sum(), nll_N.view_as(rest_SB) + rest_SB.detach(), kl_SB.detach())

    def diagnose(self, batch: Batch) -> dict[str, Tensor]:
        """For each labelled row: L, the KL, and whether its label has the least L. A tie shares the point.

        With many classes, its rivals are only those that the classifier finds likeliest.
        """
        log_q_BC = self.classify(batch["source"]).scatter(1, batch.labels()[:, None], math.inf)
        labels_SB = log_q_BC.topk(min(self.classes, MOST_ENUMERATED)).indices.T
        _, L_SB, kl_SB = self.bounds(batch, labels_SB, log_q_BC.new_ones(labels_SB.shape), {})
        least_SB = L_SB.amin(dim=0).eq(L_SB)
        return {"bound": L_SB[0], "kl": kl_SB[0], "decoder_accuracy": least_SB[0] / least_SB.sum(dim=0).clamp(min=1)}

    def start(self, z_BZ: Tensor, labels_B: Tensor) -> Start:
        state = self.decoder.state_from(self.state(z_BZ) + F.embedding(labels_B, self.labels["state"]))
        return Start(state, F.embedding(labels_B, self.labels["step"]) if "step" in self.labels else None)

    def prompt_at(self, z_BZ: Tensor, labels_B: Tensor) -> Prompt:
        return Prompt.afresh(self.decoder, self.start(z_BZ, labels_B), z_BZ, self.settings.max_tokens)

    def classify(self, source: Source) -> Tensor:
        return self.classifier.classify(source)

    def embed(self, source: Source) -> Tensor:
        return self.classifier.embed(source)
