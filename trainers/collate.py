"""From planned examples to tensors."""

from collections.abc import Mapping

import numpy as np
import torch

from ..models.batch import Batch, Tokens, Vocab
from .stream import Examples, Stream


def collate(stream: Stream, examples: Examples, vocabs: Mapping[str, Vocab], device: torch.device) -> Batch:
    fields = {}
    for index, (role, field) in enumerate(stream.spec.fields.items()):
        vocab, lengths_B = vocabs[field.vocab], examples.lengths_BF[:, index]
        steps_T = np.arange(lengths_B.max() + 1)
        positions_BT = examples.starts_B[:, None] + steps_T - 1  # the start token stands at -1
        framed_BT = stream.rows.ids(stream.columns[index], examples.rows_B, positions_BT)
        framed_BT[positions_BT < 0] = vocab.start
        framed_BT[positions_BT == examples.words_BF[:, index, None]] = vocab.end
        framed_BT[steps_T > lengths_B[:, None]] = vocab.pad
        fields[role] = Tokens(torch.from_numpy(framed_BT).to(device), torch.tensor(lengths_B, device=device))
    return Batch(fields, torch.tensor(examples.rows_B, device=device))
