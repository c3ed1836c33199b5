"""`topics`: the words of a topic model's topics, or the topics of documents."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import torch

from ..errors import ConfigError
from ..infra.places import Place
from ..models.coherence import LIST_LENGTHS
from ..models.objectives.nvdm import Nvdm
from ..models.parts.topics import Topics
from ..shards.reader import Rows
from ..trainers.diagnostics import coherence
from ..trainers.ranks import Ranks
from ..trainers.stream import scoring_stream

if TYPE_CHECKING:
    from .model import Model


class TopicView:
    def __init__(self, model: "Model", task: str | None) -> None:
        self.model, self.task = model, model.pick(task)
        self.objective = model.objective(task, Nvdm, "has no topics. Pick an nvdm task")
        self.topics: Topics = self.objective.topics()

    def words(self, count: int) -> list[dict[str, float]]:
        """For each topic, its best words and their weights."""
        vocab = self.model.vocabs[self.model.stream_spec(self.task).target.vocab]
        weights_KW, ids_KW = self.objective.top_words(self.topics, _positive(count, "words"))
        words = ([vocab.decode([number]).strip() for number in ids] for ids in ids_KW.tolist())
        return [dict(zip(*pair, strict=True)) for pair in zip(words, weights_KW.tolist(), strict=True)]

    def of(self, texts: Iterable[str], top: int) -> list[list[dict[str, float]]]:
        """For each text, its strongest topics. A text with no known word has none."""
        z_BK = torch.from_numpy(self.model.embed(texts, task=self.task)).to(self.model.network.device)
        best = self.objective.topics_of(z_BK, self.topics).topk(min(_positive(top, "top"), z_BK.shape[1]))
        return [
            [{"topic": topic, "weight": weight} for topic, weight in zip(topics, weights, strict=True)] * known
            for topics, weights, known in zip(
                best.indices.tolist(), best.values.tolist(), z_BK.any(dim=1).tolist(), strict=True
            )
        ]

    def listed(self, words: int) -> list[dict[str, Any]]:
        return [{"topic": n, "words": list(w), "weights": list(w.values())} for n, w in enumerate(self.words(words))]


def plot_topics(model: "Model", task: str, rows: Rows, file: Place) -> dict[str, float]:
    """Draw the topics, and return their scores against those rows."""
    from ..infra.plots import draw_topics

    view, stream = TopicView(model, task), scoring_stream(model.stream_spec(task), rows, ())
    scores, each = coherence(view.objective, model.vocabs, stream, Ranks(model.network.device))
    title = "{}: NPMI {npmi:.3f}, diversity {diversity:.2f}".format(task, **scores)
    draw_topics(view.words(max(LIST_LENGTHS)), each, title, file)
    return scores


def _positive(count: int, name: str) -> int:
    if count < 1:
        raise ConfigError(f"{name} is {count}. Ask for 1 or more.")
    return count
