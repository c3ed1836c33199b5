"""Mixing policies. Each says what the alphas are for a window of updates, and leaves the counting to the mixer."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SerializeAsAny,
    model_validator,
)

from ..errors import ConfigError, suggest
from ..plugins import Registry
from ..settings import Probability, Settings, quiet
from .quota import Alphas, exact_alphas, shares

DEFAULT_WINDOWS = 100
DEFAULT_WINDOW_LEAST_UPDATES_PER_TASK = 20


@dataclass(frozen=True, kw_only=True)
class Situation:
    """What a policy knows. `budget`, `start` and `end` count the reference task's updates, or all if `in_total`."""

    alphas: Mapping[str, float]
    """As the tasks give them."""
    epoch_updates: Mapping[str, int]
    """The size of each task's corpus, as the updates that one pass over it takes."""
    reference: str
    in_total: bool
    budget: int
    start: int = 0
    end: int = 0
    updates: Mapping[str, int]
    losses: Mapping[str, float]
    """The mean training loss of each task that made `updates` in the window before. `plan` has none to give."""
    memory: dict[str, Any]
    """The policy's own JSON values, kept from window to window and in checkpoints."""

    @property
    def progress(self) -> float:
        """The middle of the window, from 0 to 1."""
        return (self.start + self.end) / 2 / self.budget


class Policy(Settings):
    """The `mix` section."""

    constant: ClassVar[bool] = False
    """The whole run is one window."""
    foreseeable: ClassVar[bool] = False
    """It does not look at losses, so `plan` is exact."""

    policy: str = quiet("fixed")
    order: Literal["exact", "random"] = "exact"
    window: PositiveInt | None = quiet(None)

    @model_validator(mode="after")
    def _applies(self) -> Self:
        if self.order == "random" and not self.constant:
            raise ValueError(f"`order: random` draws by alphas that never change, and {self.policy} changes them.")
        if self.window and self.constant:
            raise ValueError(f"window is for a policy that changes the alphas, and {self.policy} does not.")
        return self

    @abstractmethod
    def alphas(self, now: Situation) -> Alphas:
        """For the window from `now.start` to `now.end`. A task that is left out keeps its own alpha."""

    def trained(self, alphas: Mapping[str, float]) -> list[str]:
        """The tasks that may ever get an update."""
        return [task for task, alpha in alphas.items() if alpha > 0]

    def window_end(self, now: Situation) -> int:
        if self.constant:
            return now.budget
        least = DEFAULT_WINDOW_LEAST_UPDATES_PER_TASK * (len(now.alphas) if now.in_total else 1)
        return now.start + (self.window or max(least, -(-now.budget // DEFAULT_WINDOWS)))


class Fixed(Policy):
    constant: ClassVar = True
    foreseeable: ClassVar = True

    def alphas(self, now: Situation) -> Alphas:
        return now.alphas


class Temperature(Fixed):
    """At 1 all tasks make the same number of epochs; as it rises, the same number of updates."""

    temperature: Annotated[float, Field(ge=0.1)] = 5

    def alphas(self, now: Situation) -> Alphas:
        return {task: alpha * now.epoch_updates[task] ** (1 / self.temperature) for task, alpha in now.alphas.items()}


class UniMax(Fixed):
    """Chung et al. (2023): the budget is spread by alpha, but no corpus is read more than `max_epochs` times."""

    max_epochs: PositiveFloat = 4

    def alphas(self, now: Situation) -> Alphas:
        weights = exact_alphas(now.alphas)
        caps = {task: int(Fraction(str(self.max_epochs)) * now.epoch_updates[task]) for task in weights}
        if (most := sum(caps.values()) if now.in_total else caps[now.reference]) < now.budget:
            raise ConfigError(
                f"mix.max_epochs is {self.max_epochs:g}, which allows {most:,} of the budget's {now.budget:,} updates. "
                "Raise it, or lower the budget."
            )
        given: dict[str, Fraction] = {}
        for task in sorted(weights, key=lambda task: caps[task] / weights[task]):
            if now.in_total:
                level = (now.budget - sum(given.values())) / sum(weights[t] for t in weights if t not in given)
            else:
                level = now.budget / weights[now.reference]
            given[task] = Fraction(min(caps[task], level * weights[task]))
        return given


class Stage(Settings):
    alternatives: ClassVar = ("at", "update")

    at: Annotated[float, Field(ge=0, le=1)] | None = None
    """A fraction of the budget."""
    update: NonNegativeInt | None = None
    alphas: dict[str, NonNegativeFloat]
    ramp: bool = False
    """Move to these alphas in a straight line from the stage before, instead of all at once."""

    @model_validator(mode="after")
    def _placed(self) -> Self:
        if self.at is None and self.update is None:
            raise ValueError("give `at`, a fraction of the budget, or `update`.")
        return self

    def place(self, budget: int) -> int:
        return self.update or round((self.at or 0) * budget)


class Stages(Policy):
    """The tasks' own alphas hold until the first stage. A task that a stage leaves out goes on as it was."""

    foreseeable: ClassVar = True

    stages: Annotated[list[Stage], Field(min_length=1)]

    def trained(self, alphas: Mapping[str, float]) -> list[str]:
        for number, stage in enumerate(self.stages):
            for task in stage.alphas.keys() - alphas.keys():
                raise ConfigError(f"mix.stages.{number}.alphas: unknown task {task!r}. {suggest(task, alphas)}")
        return [task for task in alphas if alphas[task] or any(stage.alphas.get(task) for stage in self.stages)]

    def window_end(self, now: Situation) -> int:
        places = [stage.place(now.budget) for stage in self.stages]
        if places != sorted(places) or places[-1] > now.budget:
            raise ConfigError(
                f"mix.stages come at updates {', '.join(map(str, places))}. Put them in order, and within the "
                f"budget of {now.budget:,}."
            )
        for stage, place in zip(self.stages, places, strict=True):
            if place > now.start:
                return min(place, super().window_end(now)) if stage.ramp else place
        return now.budget

    def alphas(self, now: Situation) -> Alphas:
        alphas, since = exact_alphas(now.alphas), 0
        for stage in self.stages:
            goal, place = alphas | exact_alphas(stage.alphas), stage.place(now.budget)
            if place > now.start:
                gone = (Fraction(now.start + now.end, 2) - since) / (place - since) if stage.ramp else 0
                alphas = {task: alpha + gone * (goal[task] - alpha) for task, alpha in alphas.items()}
                break
            alphas, since = goal, place
        return {task: alphas[task] for task in now.alphas}


class Adaptive(Policy):
    """More updates for the tasks that gain most from one: by the fraction of its loss that a task sheds an update."""

    floor: Annotated[float, Field(gt=0, le=1)] | None = None
    """The least share of any task. None: a quarter of an equal share."""
    smoothing: Probability = 0.8

    def alphas(self, now: Situation) -> Alphas:
        floor = self.floor or 0.25 / len(now.alphas)
        if floor * len(now.alphas) > 1:
            raise ConfigError(f"mix.floor is {floor:g}, which {len(now.alphas)} tasks cannot all have. Lower it.")
        for task, loss in now.losses.items():
            if (seen := now.memory.get(task)) is None:
                now.memory[task] = {"loss": loss, "shed": 0.0, "updates": 0.0}
            else:
                seen["shed"] = self.smoothing * seen["shed"] + (seen["loss"] - loss) / (abs(seen["loss"]) or 1)
                seen["loss"], seen["updates"] = loss, self.smoothing * seen["updates"] + now.updates[task]
        gains = {task: max(0, seen["shed"]) / seen["updates"] for task, seen in now.memory.items() if seen["updates"]}
        unseen = max(gains.values(), default=0)  # a task is thought promising until it has been measured
        weights = {task: alpha * gains.get(task, unseen) for task, alpha in now.alphas.items()}
        free = 1 - floor * len(now.alphas)
        return {t: floor + free * float(s) for t, s in shares(weights if any(weights.values()) else now.alphas).items()}


POLICIES = Registry[Policy](
    "policy",
    "fixed",
    {"fixed": Fixed, "temperature": Temperature, "unimax": UniMax, "stages": Stages, "adaptive": Adaptive},
)
AnyPolicy = Annotated[SerializeAsAny[Policy], BeforeValidator(POLICIES.validate)]
