"""Sequence to sequence (Sutskever et al. 2014), with attention if the decoder has it."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from torch import Tensor, nn

from ..batch import Batch, Source, padded
from ..parts.base import Decoder, Encoded, Encoder, Memory
from ..search import Prompt, Start
from ..settings.sequences import EncoderDecoderTask
from ..settings.streams import OUTPUT_SLACK_TOKENS
from .decoding import Decoding

if TYPE_CHECKING:
    from ..network import Network


class Bridge(nn.Module):
    """Fits any encoder to any decoder. Between parts of one layout it has no weights: the state passes as it is."""

    def __init__(self, encoder: Encoder, decoder: Decoder, *, feed_vector: bool) -> None:
        super().__init__()
        width = encoder.width
        self.passes_state = encoder.state_layout is not None and encoder.state_layout == decoder.state_layout
        self.state = nn.Linear(width, decoder.state_width) if decoder.state_width and not self.passes_state else None
        self.memory = nn.Linear(width, decoder.width) if decoder.attends and width != decoder.width else nn.Identity()
        self.step = nn.Linear(width, decoder.input_width) if feed_vector else None

    def forward(self, encoded: Encoded, decoder: Decoder) -> Start:
        states_BSD, mask_BS = encoded.memory
        state = encoded.state if self.passes_state else ()
        return Start(
            state=state if self.state is None else decoder.state_from(self.state(encoded.vector_BD)),
            step_BE=None if self.step is None else self.step(encoded.vector_BD),
            memory=Memory(decoder.memorise(self.memory(states_BSD)), mask_BS) if decoder.attends else None,
        )


class Seq2Seq(Decoding):
    def __init__(self, settings: EncoderDecoderTask, network: "Network", *, stretch: float, may_attend: bool) -> None:
        super().__init__(settings, network.decoder(settings.decoder, may_attend=may_attend))
        self.encoder = network.encoder(settings.encoder)
        self.bridge = Bridge(self.encoder, self.decoder, feed_vector=settings.feed_vector)
        self.stretch = max(stretch, 1.5)

    def _encode(self, source: Source) -> Encoded:
        source = padded(source)
        return self.encoder(source.content, source.lengths_B)

    def sums(self, stream: str, batch: Batch, schedule: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return self._predict(batch["target"], self.bridge(self._encode(batch.fields["source"]), self.decoder))

    def prompt(self, source: Source) -> Prompt:
        source = padded(source)
        # The limit allows every training pair, and stops a model that loops soon after.
        limits_B = (source.lengths_B * self.stretch).ceil().long() + OUTPUT_SLACK_TOKENS
        limits_B = limits_B.minimum((2 * source.lengths_B).clamp(min=self.settings.max_tokens))
        limits_B = limits_B * (source.lengths_B > 1)  # nothing in, nothing out
        first_B = limits_B.new_full(limits_B.shape, self.decoder.vocab.start)
        return Prompt(self.decoder, self.bridge(self._encode(source), self.decoder), first_B, limits_B)

    def embed(self, source: Source) -> Tensor:
        # Under attention the meaning is spread over all the states; without it, the last one must carry everything.
        encoded = self._encode(source)
        return encoded.memory.mean() if self.decoder.attends else encoded.vector_BD
