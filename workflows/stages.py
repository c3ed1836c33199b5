"""`stages`: runs on one set of shards, each of which begins with the weights that those before it ended with."""

from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic import Field

from ..errors import ConfigError, suggest
from ..infra.places import Place
from ..models.settings.blueprint import owners
from ..models.settings.tasks import Parts
from ..pipelines.recipe import Recipe
from ..schedulers.policies import AnyPolicy
from ..settings import Columns, Name, Probability, Settings
from ..trainers.job import Origin
from ..trainers.settings import TrainSettings
from .saved import SavedModel

if TYPE_CHECKING:
    from .experiment import Experiment


class StagePart(Settings):
    dropout: Probability | None = None
    freeze: bool | None = None


class StageSettings(Settings):
    tasks: Columns
    train: TrainSettings = TrainSettings()
    mix: AnyPolicy | None = None
    parts: dict[Name, StagePart] = Field(default_factory=dict)

    def applied(self, whole: "Experiment", trained: Collection[str]) -> dict[str, Any]:
        """The sections in which this stage differs from the whole config. `trained` names earlier stages' parts."""
        for name in (name for name in self.tasks if name not in whole.tasks):
            raise ConfigError(f"tasks: unknown task {name!r}. {suggest(name, whole.tasks)}")
        tasks = {name: whole.tasks[name] for name in self.tasks}
        parts = {name: whole.parts[name] for task in tasks.values() for name in task.part_names}
        for name, changes in self.parts.items():
            if name not in parts:
                raise ConfigError(f"parts: its tasks use no part {name!r}. {suggest(name, parts)}")
            if changes.freeze and name not in trained and not parts[name].init_from:
                raise ConfigError(f"parts.{name}.freeze would keep random weights. Train it in an earlier stage.")
            parts[name] = parts[name].model_copy(update=changes.model_dump(exclude_none=True))
        own = {key: getattr(self.train, key) for key in self.train.model_fields_set}
        if own.keys() & TrainSettings.alternatives:
            own = dict.fromkeys(TrainSettings.alternatives) | own
        return {
            "tasks": tasks,
            "parts": parts,
            "mix": self.mix or whole.mix,
            "train": whole.train.model_copy(update=own),
        }


class Staging(NamedTuple):
    name: str
    recipe: Recipe
    """That of the whole config."""
    before: "Experiment | None"


def carried_over(stage: "Experiment", earlier: Sequence[SavedModel]) -> dict[str, Origin]:
    """Each part, table and task starts from the last stage that trained it."""
    found = {}
    for model in earlier:
        tasks = model.blueprint.tasks
        parts = {name: model.blueprint.parts[name] for task in tasks.values() for name in task.part_names}
        found |= same_owners(model.weights, owners(parts, tasks), stage.parts)
    return found


def same_owners(weights: Place, names: Iterable[str], parts: Parts) -> dict[str, Origin]:
    """Each starts from its namesake in the file."""
    frozen = owners({name: part for name, part in parts.items() if part.freeze}, ())
    return {owner: Origin(weights, owner, owner in frozen) for owner in names}
