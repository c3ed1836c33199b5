"""The `retrain` section, and what `retrain` remembers from one call to the next."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PositiveInt

from ..infra.places import Place
from ..infra.storage import read_marker, write_marker
from ..settings import Settings

FORMAT = 1
LEDGER = "retrain.json"


def _dotted(given: Any) -> Any:
    """An override such as retrain.gate.topic.accuracy=0.01 arrives nested."""
    if not isinstance(given, Mapping):
        return given
    nested = {f"{t}.{m}": x for t, inner in given.items() if isinstance(inner, Mapping) for m, x in inner.items()}
    return {key: margin for key, margin in given.items() if not isinstance(margin, Mapping)} | nested


class RetrainSettings(Settings):
    start: Literal["champion", "scratch"] = "champion"
    gate: Annotated[dict[str, float], BeforeValidator(_dotted)] = Field(default_factory=dict)
    """By TASK.METRIC, how much worse than the champion a candidate may be."""
    refit_unknown: Annotated[float, Field(ge=0, le=1)] = 0.05
    keep: PositiveInt = 5


class Attempt(Settings):
    key: str
    """A hash of the config and of the data."""
    identity: str
    parent: int | None
    """The champion's version when it began."""
    result: dict[str, Any] | None = None


class Ledger(Settings):
    finished: Attempt | None = None
    pending: Attempt | None = None
    runs: dict[str, list[str]] = Field(default_factory=dict)
    """By attempt, oldest first: the names of the runs that `retrain` made for it, and so may remove."""

    @classmethod
    def read(cls, folder: Place) -> "Ledger":
        return cls(**read_marker(folder / LEDGER, FORMAT)) if (folder / LEDGER).exists() else cls()

    def written(self, folder: Place, **changes: Any) -> "Ledger":
        changed = self.model_copy(update=changes)
        write_marker(folder / LEDGER, FORMAT, changed.model_dump(mode="json"))
        return changed
