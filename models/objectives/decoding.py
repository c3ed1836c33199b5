"""What all objectives that predict a sequence have in common."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from torch import Tensor

from ..batch import Tokens
from ..metrics import perplexity
from ..parts.base import Decoder
from ..parts.output import OutputLayer, compute_dtype
from ..search import Start
from ..settings.sequences import SequenceTask
from .base import Objective, Term

TERM_OF_METRIC = {"perplexity": "token_nll", "loss": "token_nll", "nll": "nll"}


class Decoding(Objective):
    term_of_metric: ClassVar = TERM_OF_METRIC

    def __init__(self, settings: SequenceTask, decoder: Decoder) -> None:
        super().__init__()
        self.settings = settings
        self.decoder = decoder
        self.terms = decoding_terms("tokens" if settings.loss_per == "token" else "examples")

    def _predict(self, target: Tokens, start: Start) -> dict[str, Tensor]:
        return self._score(self.decoder(target.inputs_BT, start.state, start.step_BE, start.memory)[0], target)

    def _score(self, features_BTE: Tensor, target: Tokens, places_N: Tensor | None = None) -> dict[str, Tensor]:
        how = {"smoothing": self.settings.label_smoothing, "samples": self.settings.sampled_softmax}
        loss, nll_B = score_targets(self.decoder.output, features_BTE, target, places_N, **how)
        return {"loss": loss, "token_nll": nll_B, "nll": nll_B}

    def metrics(self, means: Mapping[str, float]) -> dict[str, float]:
        return decoding_metrics(means)


def score_targets(
    output: OutputLayer, features_BTE: Tensor, target: Tokens, places_N: Tensor | None = None, **how: Any
) -> tuple[Tensor, Tensor]:
    """The summed loss and each row's NLL. `places_N` finds real tokens' features, if they lie otherwise than they."""
    mask_BT = target.mask_BT
    real_N = mask_BT.flatten().nonzero()[:, 0]
    features_NE = features_BTE.flatten(0, 1).index_select(0, real_N if places_N is None else places_N)
    loss, nll_N = output(features_NE.to(compute_dtype(features_NE)), target.outputs_BT.flatten()[real_N], **how)
    return loss, nll_N.new_zeros(mask_BT.shape).masked_scatter_(mask_BT, nll_N).sum(dim=1)


def decoding_terms(per: Literal["tokens", "examples"]) -> dict[str, Term]:
    return {
        "loss": Term("rows", per),
        "token_nll": Term("rows", "tokens", minimised=False),
        "nll": Term("rows", "examples", minimised=False),
    }


def decoding_metrics(means: Mapping[str, float]) -> dict[str, float]:
    return {"loss": means["token_nll"], "perplexity": perplexity(means["token_nll"]), "nll": means["nll"]}
