"""Next-token prediction."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ..batch import Batch, Tokens
from ..search import Start
from ..settings.tasks import LanguageModelTask
from .decoding import Decoding

if TYPE_CHECKING:
    from ..network import Network


class LanguageModel(Decoding):
    def __init__(self, settings: LanguageModelTask, network: "Network") -> None:
        super().__init__(settings, network.decoder(settings.decoder, may_attend=False))

    def sums(self, stream: str, batch: Batch, schedule: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return self._predict(batch["target"], Start(state=()))

    def generate(self, source: Tokens, *, beam: int | None = None) -> list[list[int]]:
        """Each prompt followed by its continuation."""
        words_B = source.lengths_B - 1
        state = self.decoder.read(source.inputs_BT, words_B.clamp(min=1)).state
        last_B = source.inputs_BT.gather(1, words_B[:, None])[:, 0]
        continuations = self._search(Start(state), last_B, torch.where(words_B > 0, self.settings.max_tokens, 0), beam)
        rows = zip(source.outputs_BT.tolist(), words_B.tolist(), continuations, strict=True)
        return [prompt[:words] + continuation for prompt, words, continuation in rows]

    def embed(self, source: Tokens) -> Tensor:
        # The last state knows little more than that the text is about to end.
        return self.decoder.read(source.inputs_BT, source.lengths_B).mean()
