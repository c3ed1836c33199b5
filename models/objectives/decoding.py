"""What all objectives that predict a sequence have in common."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from torch import Tensor

from ..batch import Tokens
from ..metrics import perplexity
from ..parts.base import Decoder
from ..parts.output import compute_dtype
from ..search import Start, beam_search
from ..settings.tasks import SequenceTask
from .base import Objective, Term


class Decoding(Objective):
    terms: ClassVar = {
        "loss": Term("rows", "tokens"),
        "token_nll": Term("rows", "tokens", minimised=False),
        "nll": Term("rows", "examples", minimised=False),
    }

    def __init__(self, settings: SequenceTask, decoder: Decoder) -> None:
        super().__init__()
        self.settings = settings
        self.decoder = decoder

    def _predict(self, target: Tokens, start: Start) -> dict[str, Tensor]:
        features_BTE, _ = self.decoder(target.inputs_BT, start.state, start.step_BE, start.memory)
        real_N = target.mask_BT.flatten().nonzero()[:, 0]
        features_NE = features_BTE.flatten(0, 1).index_select(0, real_N).to(compute_dtype(features_BTE))
        targets_N = target.outputs_BT.flatten()[real_N]
        loss, nll_N = self.decoder.output(features_NE, targets_N, smoothing=self.settings.label_smoothing)
        nll = nll_N.sum()
        return {"loss": loss, "token_nll": nll, "nll": nll}

    def _search(self, start: Start, first_B: Tensor, limits_B: Tensor, beam: int | None) -> list[list[int]]:
        beam, penalty = beam or self.settings.beam, self.settings.length_penalty
        return beam_search(self.decoder, start, first_B, limits_B, beam=beam, length_penalty=penalty)

    def metrics(
        self, means: Mapping[str, float], outputs: Sequence[str], references: Sequence[str]
    ) -> dict[str, float]:
        return {"loss": means["token_nll"], "perplexity": perplexity(means["token_nll"]), "nll": means["nll"]}
