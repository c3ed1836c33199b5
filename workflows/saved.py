"""What a model folder says of itself. Reading it needs no torch."""

from collections.abc import Mapping
from dataclasses import dataclass

from pydantic import ValidationError

from ..errors import DataError
from ..infra.places import Place, Where
from ..infra.storage import read_marker, write_marker, write_text
from ..models.settings.blueprint import Blueprint
from ..settings import explain
from ..shards.vocabulary import Vocabulary
from .flavor import write_flavor
from .registered import located

FORMAT = 1
MARKER, WEIGHTS = "model.json", "weights.safetensors"


@dataclass(frozen=True)
class SavedModel:
    folder: Place
    blueprint: Blueprint
    default_task: str

    @classmethod
    def open(cls, model: Where) -> "SavedModel":
        """A run folder, a model folder or a registered model. No code is ever run from it."""
        given = located(model)
        folder = next((path for path in (given, given / "model") if (path / MARKER).exists()), None)
        if folder is None:
            finished = sorted(str(marker.parent.parent) for marker, _ in given.glob(f"*/model/{MARKER}"))
            remedy = f"Name one of its runs: {', '.join(finished)}" if finished else "Give the run that `train` printed"
            raise DataError(f"{model} is neither a finished run nor a model folder. {remedy}.")
        stored = read_marker(folder / MARKER, FORMAT)
        try:
            return cls(folder.resolve(), Blueprint(**stored["blueprint"]), stored["default_task"])
        except ValidationError as error:
            raise DataError(
                f"{folder / MARKER}: {explain(error)} If a plug-in made this model, load that file too: --plugin FILE, "
                "or `plugins` in Python and in a config. Otherwise upgrade Seqloom."
            ) from None

    @property
    def weights(self) -> Place:
        return self.folder / WEIGHTS

    def vocab_file(self, name: str) -> Place:
        return self.folder / "vocabs" / f"{name}.json"

    def commit(self, vocabs: Mapping[str, Vocabulary]) -> None:
        """Call this once the weights are written."""
        for name in self.blueprint.vocabs():
            write_text(self.vocab_file(name), vocabs[name].definition)
        write_flavor(self.folder, self.blueprint, self.default_task)
        content = {"default_task": self.default_task, "blueprint": self.blueprint.model_dump(mode="json")}
        write_marker(self.folder / MARKER, FORMAT, content)
