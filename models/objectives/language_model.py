"""Next-token prediction."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ..batch import Batch, Source, Tokens
from ..packing import pack
from ..search import Prompt, Start
from ..settings.sequences import LanguageModelTask
from .decoding import Decoding

if TYPE_CHECKING:
    from ..network import Network


class LanguageModel(Decoding):
    def __init__(self, settings: LanguageModelTask, network: "Network") -> None:
        super().__init__(settings, network.decoder(settings.decoder, may_attend=False))
        self.pack = settings.pack

    def sums(self, stream: str, batch: Batch, schedule: Mapping[str, Tensor]) -> dict[str, Tensor]:
        target = batch["target"]
        if self.pack and self.training:
            inputs_BT, positions_BT, places_N = pack(target)
            return self._score(self.decoder.packed(inputs_BT, positions_BT), target, places_N)
        return self._predict(target, Start(state=()))

    def prompt(self, source: Source) -> Prompt:
        assert isinstance(source, Tokens)
        words_B = source.lengths_B - 1
        state = self.decoder.read(source.inputs_BT, words_B.clamp(min=1)).state
        last_B = source.inputs_BT.gather(1, words_B[:, None])[:, 0]
        given = [ids[:words] for ids, words in zip(source.outputs_BT.tolist(), words_B.tolist(), strict=True)]
        return Prompt(self.decoder, Start(state), last_B, torch.where(words_B > 0, self.settings.max_tokens, 0), given)

    def embed(self, source: Source) -> Tensor:
        assert isinstance(source, Tokens)
        # The last state knows little more than that the text is about to end.
        return self.decoder.read(source.inputs_BT, source.lengths_B).memory.mean()
