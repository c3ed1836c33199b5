"""The three variational models in plain PyTorch, at the sizes of their examples. Prints tokens a second.

Batches are shuffled and padded, as a DataLoader gives them, and padding is dropped before the output layer.
Usage: variational_plain.py MODEL ROWS.json WARM_UP UPDATES
"""

import json
import math
import random
import sys
import time
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

PAD, UNKNOWN, START, END = range(4)


def draw(head: Tensor, noise: Tensor, free_bits: float) -> tuple[Tensor, Tensor]:
    mean, log_variance = head.chunk(2, dim=-1)
    kl = (mean**2 + log_variance.exp() - 1 - log_variance) / 2
    return mean + (log_variance / 2).exp() * noise, kl.clamp(min=free_bits / kl.shape[-1]).sum(dim=-1)


class Nvdm(nn.Module):
    """The whole corpus is made into a dense matrix beforehand, and that is not timed."""

    batch = 128

    def __init__(self, size: int, rows: list[list[int]]) -> None:
        super().__init__()
        self.counts = torch.stack([torch.bincount(torch.tensor(row), minlength=size) for row in rows]).float()
        self.hidden, self.head, self.words = nn.Linear(size + 1, 256), nn.Linear(256, 100), nn.Linear(50, size)

    def forward(self, chosen: list[int]) -> Tensor:
        counts = self.counts[chosen]
        words = counts.sum(dim=1, keepdim=True)
        hidden = self.hidden(torch.cat([counts / words.sqrt(), words.log()], dim=1)).tanh()
        z, kl = draw(self.head(hidden), torch.randn(len(chosen), 50), 0)
        return (kl - (self.words(z).log_softmax(dim=1) * counts).sum(dim=1)).mean()


class Text(nn.Module):
    def __init__(self, size: int, rows: list[list[int]], width: int) -> None:
        super().__init__()
        self.rows = [torch.tensor([START, *row, END]) for row in rows]
        self.embedding, self.dropout = nn.Embedding(size, width), nn.Dropout(0.3)
        nn.init.normal_(self.embedding.weight, std=width**-0.5)
        self.encoder, self.head = nn.LSTM(width, width, batch_first=True), nn.Linear(width, 64)
        self.state, self.readout = nn.Linear(32, 2 * width), nn.Linear(width, width)
        self.bias = nn.Parameter(torch.zeros(size))

    def encode(self, ids: Tensor) -> Tensor:
        states = self.encoder(self.dropout(self.embedding(ids[:, 1:])))[0]
        return self.head(states[torch.arange(len(ids)), (ids != PAD).sum(dim=1) - 2])

    def nll(self, states: Tensor, ids: Tensor) -> Tensor:
        real = ids[:, 1:] != PAD
        features = self.dropout(F.layer_norm(self.readout(states[real]), states.shape[-1:]))
        losses = F.cross_entropy(
            F.linear(features, self.embedding.weight, self.bias), ids[:, 1:][real], reduction="none"
        )
        return torch.zeros(len(ids)).index_add(0, real.nonzero()[:, 0], losses)

    def padded(self, chosen: list[int]) -> Tensor:
        return pad_sequence([self.rows[number] for number in chosen], batch_first=True)


class SentenceVae(Text):
    batch = 54  # the mean of Seqloom's batches of 1,200 tokens

    def __init__(self, size: int, rows: list[list[int]]) -> None:
        super().__init__(size, rows, 256)
        self.encoder = nn.LSTM(256, 128, batch_first=True, bidirectional=True)
        self.step, self.decoder = nn.Linear(32, 256), nn.LSTM(256, 256, batch_first=True)

    def encode(self, ids: Tensor) -> Tensor:
        """The backward direction reads padding first. Packing would be exact, and slower."""
        ahead, back = self.encoder(self.dropout(self.embedding(ids[:, 1:])))[0].chunk(2, dim=-1)
        return self.head(torch.cat([ahead[torch.arange(len(ids)), (ids != PAD).sum(dim=1) - 2], back[:, 0]], dim=1))

    def forward(self, chosen: list[int]) -> Tensor:
        ids = self.padded(chosen)
        z, kl = draw(self.encode(ids), torch.randn(len(ids), 32), 8)
        state = tuple(x.contiguous() for x in self.state(z).tanh()[None].chunk(2, dim=-1))
        states = self.decoder(self.dropout(self.embedding(ids[:, :-1])) + self.step(z)[:, None], state)[0]
        return (self.nll(states, ids) + kl).mean()


class Ssvae(Text):
    """The first `labelled` rows of a batch have labels. Which ones they are does not change the work."""

    labelled, batch, classes = 16, 48, 4

    def __init__(self, size: int, rows: list[list[int]]) -> None:
        super().__init__(size, rows, 128)
        self.reader, self.sort = nn.LSTM(128, 64, batch_first=True, bidirectional=True), nn.Linear(128, self.classes)
        self.input, self.hidden = nn.Linear(128, 512), nn.Linear(128, 512)
        self.to_latent, self.to_state, self.to_cell = (nn.Embedding(self.classes, n) for n in (64, 256, 128))

    def classify(self, ids: Tensor) -> Tensor:
        words = ids[:, 1:].masked_fill(torch.rand(ids[:, 1:].shape) < 0.1, UNKNOWN)
        states = self.reader(self.dropout(self.embedding(words)))[0].masked_fill(ids[:, 1:, None] == PAD, -math.inf)
        return self.sort(self.dropout(states.max(dim=1).values)).log_softmax(dim=1)

    def bound(self, ids: Tensor, head: Tensor, inputs: Tensor, noise: Tensor, labels: Tensor) -> Tensor:
        z, kl = draw(head + self.to_latent(labels), noise, 0)
        hidden, cell = (self.state(z) + self.to_state(labels)).tanh().chunk(2, dim=1)
        states, term = [], self.to_cell(labels).tanh()
        for step in inputs.unbind(1):
            admit, forget, candidate, emit = (step + self.hidden(hidden)).chunk(4, dim=1)
            cell = forget.sigmoid() * cell + admit.sigmoid() * candidate.tanh() + term
            states.append(hidden := emit.sigmoid() * cell.tanh())
        return self.nll(torch.stack(states, dim=1), ids) + kl

    def shared(self, ids: Tensor) -> tuple[Tensor, ...]:
        return ids, self.encode(ids), self.input(self.dropout(self.embedding(ids[:, :-1]))), torch.randn(len(ids), 32)

    def forward(self, chosen: list[int]) -> Tensor:
        ids, labels = self.padded(chosen[: self.labelled]), torch.tensor(chosen[: self.labelled]) % self.classes
        loss = 0.02 * self.bound(*self.shared(ids), labels).mean() + 2 * F.nll_loss(self.classify(ids), labels)
        ids = self.padded(chosen[self.labelled :])
        log_q, shared = self.classify(ids), self.shared(ids)
        bounds = torch.stack([self.bound(*shared, torch.full([len(ids)], y)) for y in range(self.classes)], dim=1)
        return loss + 0.98 * (log_q.exp() * (bounds + log_q)).sum(dim=1).mean()


def main() -> None:
    name, file, warm_up, updates = sys.argv[1:]
    size, rows = json.loads(Path(file).read_text())
    torch.set_flush_denormal(True)
    model = {"nvdm": Nvdm, "sentence_vae": SentenceVae, "ssvae": Ssvae}[name](size, rows)
    optimizer, choose = torch.optim.AdamW(model.parameters(), 0.003), random.Random(0).sample
    for count in int(warm_up), int(updates):
        batches = [choose(range(len(rows)), model.batch) for _ in range(count)]
        began = time.perf_counter()
        for chosen in batches:
            optimizer.zero_grad()
            model(chosen).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
        seconds = time.perf_counter() - began
    print(sum(len(rows[number]) + 1 for chosen in batches for number in chosen) / seconds)


if __name__ == "__main__":
    main()
