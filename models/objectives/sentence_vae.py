"""The sentence VAE (Bowman et al. 2016)."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

import torch
from torch import Tensor, nn

from ..batch import Batch, Source, Tokens, Vocab, padded
from ..latent import Gaussian, Latent, importance_nll
from ..metrics import perplexity
from ..parts.base import Memory, State, Wrapper
from ..search import Prompt, Start
from ..settings.sentence_vae import SentenceVaeTask
from .base import Objective, Term
from .decoding import score_targets

if TYPE_CHECKING:
    from ..network import Network

SAMPLED_TOKENS_AT_ONCE = 8192
TERM_OF_METRIC = {"bound": "bound", "kl": "kl", "nll": "nll", "loss": "token_nll", "perplexity": "weighted_token_nll"}


def drop_words(inputs_BT: Tensor, keep: float, vocab: Vocab) -> Tensor:
    dropped_BT = torch.rand(inputs_BT.shape, device=inputs_BT.device) >= keep
    return inputs_BT.masked_fill(dropped_BT & (inputs_BT != vocab.start), vocab.unknown)


class Inputless(Wrapper):
    """A decoder that is never told its earlier words, in training or after it."""

    def forward(
        self, ids_BT: Tensor, state: State | None = None, step_BE: Tensor | None = None, memory: Memory | None = None
    ) -> tuple[Tensor, State]:
        return self.inner(ids_BT.masked_fill(ids_BT != self.vocab.start, self.vocab.unknown), state, step_BE)


class SentenceVae(Objective):
    term_of_metric: ClassVar = TERM_OF_METRIC
    costly_terms: ClassVar = {
        "nll": Term("rows", "examples", False),
        "weighted_token_nll": Term("rows", "tokens", False),
    }

    def __init__(self, settings: SentenceVaeTask, network: "Network") -> None:
        super().__init__()
        self.settings = settings
        self.encoder = network.encoder(settings.encoder)
        decoder = network.decoder(settings.decoder, may_attend=False)
        self.decoder = decoder if settings.keep else Inputless(decoder)
        self.latent = Latent(self.encoder.width, settings)
        self.state = nn.Linear(settings.latent, decoder.state_width) if decoder.state_width else None
        feeds = settings.feed_vector or not decoder.state_width
        self.step = nn.Linear(settings.latent, decoder.input_width) if feeds else None
        # Both halves of the bound have one denominator. A KL for each sentence beside a mean over tokens would be
        # weighted by the sentence's length, and collapse.
        self.terms = {
            "loss": Term("rows", "tokens" if settings.loss_per == "token" else "examples"),
            "token_nll": Term("rows", "tokens", minimised=False),
            "bound": Term("rows", "examples", minimised=False),
            "kl": Term("rows", "examples", minimised=False),
        }

    def sums(self, stream: str, batch: Batch, schedule: Mapping[str, Tensor]) -> dict[str, Tensor]:
        posterior = self.posterior(batch["source"])
        loss, nll_B = self.reconstruct(posterior.at(self.latent.noise(batch.rows_B)), batch["target"])
        kl_B, paid_B = self.latent.kl(posterior, schedule)
        return {"loss": loss + paid_B.sum(), "token_nll": nll_B + kl_B, "bound": nll_B + kl_B, "kl": kl_B}

    def costly_sums(self, batch: Batch) -> dict[str, Tensor]:
        posterior, target = self.posterior(batch["source"]), batch["target"]
        noise_SBZ = self.latent.noise(batch.rows_B, self.settings.importance_samples)
        pieces = posterior.at(noise_SBZ).split(max(1, SAMPLED_TOKENS_AT_ONCE // target.inputs_BT.numel()))
        nll_N = torch.cat([self.reconstruct(z_SBZ.flatten(0, 1), target.repeat(len(z_SBZ)))[1] for z_SBZ in pieces])
        return dict.fromkeys(self.costly_terms, importance_nll(nll_N.view(len(noise_SBZ), -1), posterior, noise_SBZ))

    def metrics(self, means: Mapping[str, float]) -> dict[str, float]:
        found = {metric: means[term] for metric, term in TERM_OF_METRIC.items() if term in means}
        return {metric: perplexity(mean) if metric == "perplexity" else mean for metric, mean in found.items()}

    def posterior(self, source: Source) -> Gaussian:
        source = padded(source)
        return self.latent(self.encoder(source.content, source.lengths_B).vector_BD)

    def start(self, z_BZ: Tensor) -> Start:
        state = () if self.state is None else self.decoder.state_from(self.state(z_BZ))
        return Start(state, None if self.step is None else self.step(z_BZ))

    def reconstruct(self, z_BZ: Tensor, target: Tokens) -> tuple[Tensor, Tensor]:
        """The summed loss, and each row's -log p(x | z)."""
        settings, start, inputs_BT = self.settings, self.start(z_BZ), target.inputs_BT
        if self.training and 0 < settings.keep < 1:
            inputs_BT = drop_words(inputs_BT, settings.keep, self.decoder.vocab)
        features_BTE = self.decoder(inputs_BT, start.state, start.step_BE)[0]
        how = {"smoothing": settings.label_smoothing, "samples": settings.sampled_softmax}
        return score_targets(self.decoder.output, features_BTE, target, **how)

    def prompt_at(self, z_BZ: Tensor) -> Prompt:
        return Prompt.afresh(self.decoder, self.start(z_BZ), z_BZ, self.settings.max_tokens)

    def prompt(self, source: Source) -> Prompt:
        prompt = self.prompt_at(self.embed(source))
        prompt.limits_B.mul_(padded(source).lengths_B > 1)  # nothing in, nothing out
        return prompt

    def embed(self, source: Source) -> Tensor:
        return self.posterior(source).mean_Z
