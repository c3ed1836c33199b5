"""Settings of the neural variational document model."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self

from pydantic import Field, PositiveInt

from ...errors import ConfigError
from ...settings import Probability
from .latent import AnnealSettings, Variational
from .parts import BagSettings
from .streams import BatchSettings, Census, StreamSpec
from .tasks import PLAIN_WORDS, Filled, Numbers, Parts, PartsTask, field_of

if TYPE_CHECKING:
    from ..network import Network
    from ..objectives.base import Objective

SCORING_TOKENS = 2**14


class NvdmTask(PartsTask, Variational):
    roles: ClassVar = ("encoder",)
    term_metrics: ClassVar = ("perplexity", "corpus_perplexity", "npmi", "diversity", "kl", "loss", "empty")
    costly_metrics: ClassVar = ("npmi", "diversity")
    suitable_vocab: ClassVar = PLAIN_WORDS | {
        "size": 5000,
        "min_count": 3,
        "stop_words": "english",
        "letters_only": True,
    }

    encoder: str = ""
    variant: Literal["gaussian", "gsm", "prodlda"] = "gaussian"
    latent: Annotated[int, Field(gt=0, le=1000)] = 50
    anneal: AnnealSettings = AnnealSettings()
    batch: BatchSettings = BatchSettings(examples=128)
    alternate: PositiveInt | None = None
    """The decoder and the encoder take turns of this many updates."""
    word_dropout: Probability = 0.2
    length_discount: Annotated[float, Field(ge=0, le=1)] = 0.5
    """In training, a row's bound is divided by its words to this power."""
    samples: Annotated[int, Field(gt=0, le=1000)] = 20

    def with_parts(self, name: str, parts: Parts, numbers: Numbers) -> tuple[Self, Filled]:
        task, filled = self._fill(name, parts, {"encoder": self.encoder or {"kind": "mlp"} | self._private()})
        if not isinstance({**parts, **filled}[task.encoder], BagSettings):
            raise ConfigError(f"tasks.{name}.encoder: nvdm reads bags of words. Give it a part of `kind: mlp`.")
        return task, filled

    def streams(self, parts: Parts) -> dict[str, StreamSpec]:
        fields = {"source": field_of(self.source, parts[self.encoder])}
        whole = {"packed": True, "ragged": True, "scoring_tokens": SCORING_TOKENS, "most_scored_tokens": None}
        return {"rows": StreamSpec(corpus=self.corpus, fields=fields, batch=self.batch, long_rows="keep", **whole)}

    def build(self, network: "Network", census: Mapping[str, Census]) -> "Objective":
        from ..objectives.nvdm import Nvdm

        return Nvdm(self, network)
