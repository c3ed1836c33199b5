"""The neural variational document model (Miao et al. 2016), and the topic models that differ in its decoder."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar

import torch
from torch import Tensor, nn

from ...errors import DataError
from ..bags import Bags
from ..batch import Batch, Documents, Source
from ..latent import Latent
from ..metrics import perplexity
from ..parts.bag import BagEncoder
from ..parts.layers import Dropout
from ..parts.topics import DECODERS, Topics
from ..settings.nvdm import NvdmTask
from .base import Clock, Objective, Ranks, Term

if TYPE_CHECKING:
    from ..network import Network

UNSEEN_COUNT = 0.1
NEVER = -80.0  # the logit of a control token: its chance is nothing, and not yet a denormal number


class Nvdm(Objective):
    """A row with no known word adds nothing to any sum, and is not counted in any score's mean."""

    term_of_metric: ClassVar = {
        "perplexity": ("bound_per_word", "scored"),
        "corpus_perplexity": ("bound", "words"),
        "loss": ("bound", "scored"),
        "kl": ("kl", "scored"),
    }

    def __init__(self, settings: NvdmTask, network: "Network") -> None:
        super().__init__()
        encoder = network.encoder(settings.encoder)
        assert isinstance(encoder, BagEncoder)
        self.settings, self.encoder, self.vocab = settings, encoder, encoder.vocab
        self.latent, self.word_dropout = Latent(encoder.width, settings), Dropout(settings.word_dropout)
        self.decoder = DECODERS[settings.variant](self.vocab.size, settings.latent)
        self.background_V: Tensor
        self.documents_V: Tensor
        """How many training rows have each word."""
        for name in "background_V", "documents_V":
            self.register_buffer(name, torch.zeros(self.vocab.size))
        logged = "bound", "bound_per_word", "kl", "words", "scored"
        self.terms = {"loss": Term("rows", "examples")} | dict.fromkeys(logged, Term("rows", "examples", False))

    def begin(self, epoch: Iterable[Batch], ranks: Ranks) -> None:
        if self.documents_V.any():
            return
        counts_V, documents_V = self.documents_V.new_zeros(2, self.vocab.size, dtype=torch.float64)
        for bags in (self.bags(batch.fields["source"]) for batch in epoch):
            counts_V.index_add_(0, bags.ids_N, bags.counts_N.double())
            documents_V.index_add_(0, bags.ids_N, counts_V.new_ones(len(bags.ids_N)))
        if not counts_V.any():
            raise DataError(f"No word of corpus {self.settings.corpus!r} is in the vocabulary. Lower its min_count.")
        self.documents_V.copy_(documents_V)
        self.background_V.copy_((counts_V.clamp(min=UNSEEN_COUNT) / counts_V.sum()).log())
        self.background_V[[self.vocab.pad, self.vocab.unknown, self.vocab.start, self.vocab.end]] = NEVER

    def groups(self) -> dict[str, list[nn.Parameter]]:
        return {
            "decoder": list(self.decoder.parameters()),
            "encoder": [*self.encoder.parameters(), *self.latent.parameters()],
        }

    def active_groups(self, clock: Clock) -> Sequence[str]:
        both, turn = ("decoder", "encoder"), self.settings.alternate
        return both if turn is None else [both[clock.task // turn % 2]]

    def sums(self, stream: str, batch: Batch, schedule: Mapping[str, Tensor]) -> dict[str, Tensor]:
        bags = self.bags(batch.fields["source"])
        posterior = self.latent(self.encoder.read(bags._replace(counts_N=self.word_dropout(bags.counts_N))))
        z_SBK = posterior.at(self.latent.noise(batch.rows_B, 1 if self.training else self.settings.samples))
        nll_B, scored_B = self.decoder(z_SBK, bags, self.background_V), bags.words_B.clamp(max=1)
        kl_B, paid_B = (kl * scored_B for kl in self.latent.kl(posterior, schedule))
        bound_B, lengths_B = (nll_B + kl_B).detach(), bags.words_B.clamp(min=1)
        loss_B = (nll_B + paid_B) / lengths_B ** (self.settings.length_discount * self.training)
        found = {"loss": loss_B, "bound": bound_B, "bound_per_word": bound_B / lengths_B}
        return found | {"kl": kl_B, "words": bags.words_B, "scored": scored_B}

    def metrics(self, means: Mapping[str, float]) -> dict[str, float]:
        if not means["scored"]:
            raise DataError("None of the rows to be scored has a word that the model knows. Check the file and column.")
        found = {metric: means[a] / means[b] for metric, (a, b) in self.term_of_metric.items()}
        found |= {metric: perplexity(found[metric]) for metric in ("perplexity", "corpus_perplexity")}
        return found | {"empty": 1 - means["scored"]}

    def bags(self, source: Source) -> Bags:
        assert isinstance(source, Documents)
        return Bags.of(source, self.vocab, self.background_V)

    def embed(self, source: Source) -> Tensor:
        bags = self.bags(source)
        return self.latent(self.encoder.read(bags)).mean_Z * bags.words_B.clamp(max=1)[:, None]

    @torch.no_grad()
    def topics(self) -> Topics:
        """A word that training never met belongs to no topic."""
        topics = self.decoder.topics(self.documents_V / self.documents_V.sum())
        return topics._replace(weights_KV=topics.weights_KV.masked_fill(self.documents_V == 0, -torch.inf))

    def top_words(self, topics: Topics, count: int) -> tuple[Tensor, Tensor]:
        """The weights and the ids of each topic's best words."""
        weights_KW, ids_KW = topics.weights_KV.topk(min(count, int(self.documents_V.count_nonzero())))
        return weights_KW, ids_KW

    @torch.no_grad()
    def topics_of(self, z_BK: Tensor, topics: Topics) -> Tensor:
        return self.decoder.mixture(z_BK) if topics.axes_KK is None else z_BK @ topics.axes_KK
