"""`init_from`: a part takes the settings, the vocabulary and the weights of a saved model's part."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from pydantic import ValidationError

from ..errors import ConfigError, DataError, suggest
from ..infra.places import Place
from ..infra.storage import checksum
from ..infra.tracking import Store, TrackingSettings
from ..models.settings.classifier import LabelledTask
from ..models.settings.parts import InitFrom, PartSettings, TextPart
from ..models.settings.tasks import TaskSettings
from ..settings import explain
from ..shards.manifest import Prepared
from ..trainers.job import Origin
from .registered import located
from .saved import SavedModel

CHANGEABLE = {"init_from", "freeze", "dropout", "attention", "augment", "vocab", "embedding_table", "output_table"}


@dataclass(frozen=True)
class SavedPart:
    model: SavedModel
    name: str
    content: str
    """A hash of the model's weights."""

    @property
    def settings(self) -> PartSettings:
        return self.model.blueprint.parts[self.name]

    @property
    def vocab_file(self) -> Place | None:
        return self.model.vocab_file(self.settings.vocab) if isinstance(self.settings, TextPart) else None


def inherit(config: Mapping[str, Any], base: Place) -> tuple[Mapping[str, Any], dict[str, SavedPart]]:
    """The unchecked config with such parts filled in. Those that shared a vocabulary or a table still do."""
    if not all(isinstance(config.get(key, {}), Mapping) for key in ("parts", "vocabs")):
        return config, {}
    parts, vocabs, saved = dict(config.get("parts", {})), dict(config.get("vocabs", {})), {}
    vocab_names: dict[bytes, str] = {}
    table_names: dict[tuple[str, str], str] = {}
    content = cache(checksum)
    for name, given in parts.items():
        if not isinstance(given, Mapping) or "init_from" not in given:
            continue
        try:
            origin = InitFrom.model_validate(given["init_from"])
            model = SavedModel.open(located(origin.model, base, _store(config, base)))
            saved[name] = found = SavedPart(model, _pick(model, origin.part, name), content(model.weights))
        except (ValidationError, DataError, OSError) as error:
            reason = explain(error) if isinstance(error, ValidationError) else error
            raise ConfigError(f"parts.{name}.init_from: {reason}") from None
        old = found.settings.model_dump(exclude={"freeze"})
        for key in (key for key in given if key in old.keys() - CHANGEABLE and given[key] != old[key]):
            raise ConfigError(f"parts.{name}.{key} is {given[key]!r}, and the saved part has {old[key]!r}. Remove it.")
        if file := found.vocab_file:
            old["vocab"] = vocab_names.setdefault(file.read_bytes(), given.get("vocab", f"{name}-saved"))
            vocabs.setdefault(str(given.get("vocab", old["vocab"])), {"file": file})
            for role, table in zip(
                ("embedding", "output"), dict.fromkeys(found.settings.tables(found.name)), strict=False
            ):
                named = given.get(f"{role}_table", f"{name}.{role}")
                old[f"{role}_table"] = table_names.setdefault((found.content, table), named)
        parts[name] = {**old, **given}
    return {**config, "parts": parts, "vocabs": vocabs}, saved


def _store(config: Mapping[str, Any], base: Place) -> Store:
    tracking = TrackingSettings.model_validate(config.get("tracking", {}))
    return Store.find(tracking.uri, Place.of(str(config["output"]), base))


def _pick(model: SavedModel, asked: str | None, name: str) -> str:
    trained = {part for task in model.blueprint.tasks.values() for part in task.part_names}
    chosen = asked or (next(iter(trained)) if len(trained) == 1 else name)
    if chosen not in trained:
        raise DataError(
            f"{model.folder} has no part {chosen!r}. {suggest(chosen, trained)} Choose one as in "
            "`init_from: {model: MODEL, part: NAME}`."
        )
    return chosen


def origins(
    saved: Mapping[str, SavedPart], parts: Mapping[str, PartSettings], tasks: Mapping[str, TaskSettings]
) -> dict[str, Origin]:
    """By owner. A task that wires saved parts together as a saved task did also gets that task's bridge.

    A classifier's head starts fresh, since its classes may be others.
    """
    found: dict[str, Origin] = {}
    for name, old in saved.items():
        weights, frozen = old.model.weights, parts[name].freeze
        found[f"parts.{name}"] = Origin(weights, f"parts.{old.name}", frozen)
        for table, old_table in zip(parts[name].tables(name), old.settings.tables(old.name), strict=True):
            origin = Origin(weights, f"tables.{old_table}", frozen)
            if (first := found.setdefault(f"tables.{table}", origin))[:2] != origin[:2]:
                raise ConfigError(f"parts.{name}: the table {table!r} would start from two saved ones. Rename it.")
            found[f"tables.{table}"] = origin._replace(frozen=frozen or first.frozen)
    for name, task in tasks.items():
        olds = [saved[part] for part in task.part_names if part in saved]
        if isinstance(task, LabelledTask):
            continue
        if len(olds) == len(task.part_names) and len({old.content for old in olds}) == 1:
            for old_name, old_task in olds[0].model.blueprint.tasks.items():
                alike = (old_task.objective, old_task.part_names) == (task.objective, [old.name for old in olds])
                if alike and (f"tasks.{name}" not in found or old_name == name):
                    found[f"tasks.{name}"] = Origin(olds[0].model.weights, f"tasks.{old_name}", frozen=False)
    return found


def check_vocabs(saved: Mapping[str, SavedPart], parts: Mapping[str, PartSettings], prepared: Prepared) -> None:
    for name, old in saved.items():
        part, file = parts[name], old.vocab_file
        used = prepared.manifest.vocabs.get(part.vocab) if isinstance(part, TextPart) else None
        if file and used and (prepared.cache / used).read_bytes() != file.read_bytes():
            raise ConfigError(
                f"parts.{name}.vocab is another vocabulary than the one that its saved weights were trained with, "
                f"{file}. Remove `vocab`, and the part brings its own."
            )
