"""Settings of the sentence VAE."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, ClassVar, Self

from pydantic import Field, NonNegativeFloat

from .latent import AnnealSettings, Keep, Variational
from .sequences import UnsupervisedTask
from .streams import Census, StreamSpec
from .tasks import PLAIN_WORDS, Filled, Numbers, Parts

if TYPE_CHECKING:
    from ..network import Network
    from ..objectives.base import Objective


class SentenceVaeTask(UnsupervisedTask, Variational):
    term_metrics: ClassVar = ("bound", "nll", "perplexity", "kl", "active_units", "mutual_information", "loss")
    costly_metrics: ClassVar = ("nll", "perplexity")
    private_keys: ClassVar = UnsupervisedTask.private_keys | {"bidirectional"}
    suitable_vocab: ClassVar = PLAIN_WORDS | {"size": 10_000, "min_count": 2}

    anneal: AnnealSettings = AnnealSettings()
    free_bits: NonNegativeFloat = 8
    keep: Keep = 1
    feed_vector: bool = True
    right_to_left: bool = False
    bidirectional: bool = Field(True, exclude=True)
    importance_samples: Annotated[int, Field(gt=0, le=10_000)] = 100

    @property
    def backwards(self) -> bool:
        return self.right_to_left

    def with_parts(self, name: str, parts: Parts, numbers: Numbers) -> tuple[Self, Filled]:
        private = self._private_like(parts.get(self.encoder or self.decoder))
        private["embedding_table"] = f"{name}.embedding"
        encoder = private | {"bidirectional": self.bidirectional}
        return self._fill(name, parts, {"encoder": self.encoder or encoder, "decoder": self.decoder or private})

    def streams(self, parts: Parts) -> dict[str, StreamSpec]:
        return self._stream(self._fields(parts, self.source), long_rows="cut")

    def build(self, network: "Network", census: Mapping[str, Census]) -> "Objective":
        from ..objectives.sentence_vae import SentenceVae

        return SentenceVae(self, network)
