"""What the training loop, evaluation and inference may ask of an objective."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar, Literal, NamedTuple, Protocol

from torch import Tensor, nn

from ...errors import ConfigError
from ..batch import Batch, Source
from ..search import Prompt


class Term(NamedTuple):
    """A named sum over one stream's examples. The loop divides it, once, by the whole update's count of `per`."""

    stream: str
    per: Literal["tokens", "examples"]
    minimised: bool = True


class Clock(NamedTuple):
    """Updates made so far by this task and by the reference task, and the reference task's budget."""

    task: int
    reference: int
    budget: int


class Ranks(Protocol):
    rank: int
    size: int

    def sum_(self, tensor: Tensor) -> None:
        """Replace the tensor with its sum over all ranks."""
        ...


class Objective(nn.Module, ABC):
    """Its submodules are exactly what it trains. Its buffers are saved in checkpoints and with the model."""

    terms: Mapping[str, Term]
    """The task's loss is the sum of the minimised terms' means. The others are only logged."""
    term_of_metric: ClassVar[Mapping[str, str | tuple[str, str]]] = {}
    """The metrics that come from a term, or the ratio of two, given for each example. `compare` can resample those."""
    costly_terms: ClassVar[Mapping[str, Term]] = {}
    """Those of `costly_sums`, from which the task's costly metrics come."""

    def passes(self, stream: str) -> int:
        """How many times over `sums` holds a batch in memory. Micro-batches shrink to match."""
        return 1

    def begin(self, epoch: Iterable[Batch], ranks: Ranks) -> None:
        """Called once the weights are in place, fresh or resumed. `epoch` is the whole first stream, read on demand."""

    def groups(self) -> dict[str, list[nn.Parameter]]:
        return {"all": list(self.parameters())}

    def active_groups(self, clock: Clock) -> Sequence[str]:
        """The groups that the next update moves."""
        return list(self.groups())

    def schedule(self, clock: Clock) -> dict[str, float]:
        """Values that change during training. They are logged, and come back to `sums` as tensors."""
        return {}

    @abstractmethod
    def sums(self, stream: str, batch: Batch, schedule: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """That stream's terms, for each example or summed. No batch is empty. Evaluation passes no schedule."""

    def costly_sums(self, batch: Batch) -> dict[str, Tensor]:
        return {}

    def metrics(self, means: Mapping[str, float]) -> dict[str, float]:
        """Scores for a split, from each term's mean."""
        return {"loss": self.loss(means)}

    def loss(self, means: Mapping[str, float]) -> float:
        return sum(mean for name, mean in means.items() if self.terms[name].minimised)

    def prompt(self, source: Source) -> Prompt:
        raise ConfigError("This task does not generate text. Pick another with --task.")

    def classify(self, source: Source) -> Tensor:
        """Log-probabilities of the census's classes."""
        raise ConfigError("This task has no classes. Pick another with --task.")

    def trained_vectors(self) -> Tensor:
        raise ConfigError("Only paragraph_vector keeps a vector for each training row. Give texts to embed.")

    def embed(self, source: Source) -> Tensor:
        raise ConfigError("This task has no vectors. Pick another with --task.")


class SelfUpdating(Objective):
    """An objective that changes its own weights, without autograd or the optimiser. Ranks drift until they merge."""

    merge_every: int = 1
    """How many of this task's updates lie between two calls of `exchange`."""

    @abstractmethod
    def update(self, stream: str, batch: Batch, schedule: Mapping[str, Tensor], rate: float) -> dict[str, Tensor]:
        """Train on part of this rank's slice at the scheduled learning rate, and return what `sums` would."""

    @abstractmethod
    def merge(self, ranks: Ranks) -> None:
        """Make every rank's parameters and buffers the same. The loop does so before it validates or saves."""

    def exchange(self, ranks: Ranks) -> None:
        """Merge what the ranks need of each other while they train."""
        self.merge(ranks)
