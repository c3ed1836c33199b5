"""What all objectives that predict a sequence have in common."""

from collections.abc import Mapping
from typing import ClassVar

from torch import Tensor

from ..batch import Tokens
from ..metrics import perplexity
from ..parts.base import Decoder
from ..parts.output import compute_dtype
from ..search import Start
from ..settings.sequences import SequenceTask
from .base import Objective, Term


class Decoding(Objective):
    term_of_metric: ClassVar = {"perplexity": "token_nll", "loss": "token_nll", "nll": "nll"}

    def __init__(self, settings: SequenceTask, decoder: Decoder) -> None:
        super().__init__()
        self.settings = settings
        self.decoder = decoder
        self.terms = {
            "loss": Term("rows", "tokens" if settings.loss_per == "token" else "examples"),
            "token_nll": Term("rows", "tokens", minimised=False),
            "nll": Term("rows", "examples", minimised=False),
        }

    def _predict(self, target: Tokens, start: Start) -> dict[str, Tensor]:
        return self._score(self.decoder(target.inputs_BT, start.state, start.step_BE, start.memory)[0], target)

    def _score(self, features_BTE: Tensor, target: Tokens, places_N: Tensor | None = None) -> dict[str, Tensor]:
        """`places_N` finds each real token's features, if they are not laid out as the target is."""
        mask_BT = target.mask_BT
        real_N = mask_BT.flatten().nonzero()[:, 0]
        features_NE = features_BTE.flatten(0, 1).index_select(0, real_N if places_N is None else places_N)
        loss, nll_N = self.decoder.output(
            features_NE.to(compute_dtype(features_NE)),
            target.outputs_BT.flatten()[real_N],
            smoothing=self.settings.label_smoothing,
            samples=self.settings.sampled_softmax,
        )
        nll_B = nll_N.new_zeros(mask_BT.shape).masked_scatter_(mask_BT, nll_N).sum(dim=1)
        return {"loss": loss, "token_nll": nll_B, "nll": nll_B}

    def metrics(self, means: Mapping[str, float]) -> dict[str, float]:
        return {"loss": means["token_nll"], "perplexity": perplexity(means["token_nll"]), "nll": means["nll"]}
