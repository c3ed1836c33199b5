"""From planned examples to tensors."""

from collections.abc import Mapping

import numpy as np
import torch

from ..models.batch import Batch, Documents, Numbers, Source, Tokens, Vocab
from ..models.settings.streams import NumberField
from .stream import Examples, Stream


def collate(stream: Stream, examples: Examples, vocabs: Mapping[str, Vocab], device: torch.device) -> Batch:
    fields: dict[str, Source] = {}
    for index, (role, field) in enumerate(stream.spec.fields.items()):
        column, lengths_B = stream.columns[index], examples.lengths_BF[:, index]
        if isinstance(field, NumberField):
            content = torch.from_numpy(stream.rows.numbers(column, examples.rows_B)).to(device)
            fields[role] = Numbers(content.view(-1, *field.shape), torch.tensor(lengths_B, device=device))
            continue
        if stream.spec.ragged:
            words_B = examples.words_BF[:, index]
            fields[role] = Documents(
                stream.rows.joined(column, examples.rows_B, words_B), np.append(0, words_B.cumsum())
            )
            continue
        vocab, steps_T = vocabs[field.vocab], np.arange(lengths_B.max() + 1)
        positions_BT = examples.starts_B[:, None] + steps_T - 1  # the start token stands at -1
        skipped_B1 = examples.words_BF[:, :1] if stream.spec.halves and index else 0
        backwards = stream.spec.backwards and role == "target"
        stored_BT = examples.words_BF[:, index, None] - 1 - positions_BT if backwards else positions_BT + skipped_B1
        framed_BT = stream.rows.ids(column, examples.rows_B + stream.shifts[index], stored_BT)
        framed_BT[positions_BT < 0] = vocab.start
        framed_BT[positions_BT == examples.words_BF[:, index, None]] = vocab.end
        framed_BT[steps_T > lengths_B[:, None]] = vocab.pad
        fields[role] = Tokens(torch.from_numpy(framed_BT).to(device), torch.tensor(lengths_B, device=device))
    labels = stream.labels if stream.spec.labelled else None
    labels_B = labels and torch.tensor(labels.classes_R[examples.rows_B], dtype=torch.long, device=device)
    return Batch(fields, torch.tensor(examples.rows_B, device=device), labels_B)
