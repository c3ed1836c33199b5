"""From a YAML file and dotted overrides to typed settings."""

import copy
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar

import yaml
from pydantic import ValidationError

from ..errors import ConfigError
from ..infra.places import Place
from ..models.settings.streams import BatchSettings
from ..settings import Settings, explain
from ..trainers.settings import TrainSettings

Config = str | os.PathLike[str] | Mapping[str, Any]
Overrides = Iterable[str] | Mapping[str, Any]

MAX_CONFIG_BYTES = 4 * 2**20
_ALTERNATIVES = {"train": TrainSettings.alternatives, "batch": BatchSettings.alternatives}


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, and reads words such as `no` (Norwegian) and dates as the text that they are."""

    yaml_implicit_resolvers: ClassVar = {  # pyright: ignore[reportIncompatibleVariableOverride]
        first: [
            (tag, pattern)
            for tag, pattern in resolvers
            if not tag.endswith(":timestamp") and not (tag.endswith(":bool") and first in "yYnNoO")
        ]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"the key {key.value!r} is repeated", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return {str(key): value for key, value in super().construct_mapping(node, deep).items()}


def read_config[SettingsT: Settings](
    schema: type[SettingsT], config: Config, overrides: Overrides, defaults: Mapping[str, Any]
) -> SettingsT:
    return validated(schema, *merged(config, overrides, defaults))


def merged(config: Config, overrides: Overrides, defaults: Mapping[str, Any]) -> tuple[Mapping[str, Any], Place]:
    """Defaults, then the file, then overrides; then `${NAME}`. Also the folder where relative paths start."""
    if isinstance(config, Mapping):
        given, folder = copy.deepcopy(dict(config)), Path.cwd()
    else:
        given, folder = _read_file(Path(config)), Path(config).absolute().parent
    for key, value in pairs(overrides):
        given = _override(given, key.split("."), value)
    return {**defaults, **_expand(given, ())}, Place.of(folder)


def validated[SettingsT: Settings](schema: type[SettingsT], given: Mapping[str, Any], folder: Place) -> SettingsT:
    """Errors name the key, but not the file."""
    try:
        return schema.model_validate(given, context=folder)
    except ValidationError as error:
        raise ConfigError(explain(error)) from None


def is_config(where: Config) -> bool:
    """For commands that take either a config or its output folder."""
    return isinstance(where, Mapping) or ((place := Place.of(where)).is_local and Path(place).is_file())


def parse(text: str | bytes) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        where = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise ConfigError(f"{where}{error.problem}. Correct the YAML.") from None
    except yaml.YAMLError:
        raise ConfigError("the text is not UTF-8. Save it as UTF-8.") from None


def _read_file(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_CONFIG_BYTES:
            raise ConfigError(f"a config may have {MAX_CONFIG_BYTES >> 20} MB at most. Is this a data file?")
        given = parse(path.read_bytes())
    except OSError as error:
        raise ConfigError(f"{error.strerror}. Give the path of a YAML file.") from None
    if not isinstance(given, dict):
        raise ConfigError("expected a YAML mapping with the keys `corpora` and `tasks`.")
    return given


def pairs(overrides: Overrides) -> Iterable[tuple[str, Any]]:
    if isinstance(overrides, Mapping):
        yield from overrides.items()
        return
    for override in [overrides] if isinstance(overrides, str) else overrides:
        key, equals, text = override.partition("=")
        if not key or not equals:
            raise ConfigError(f"the override {override!r} is not KEY=VALUE, as in train.workers=2.")
        try:
            yield key, parse(text)
        except ConfigError as error:
            raise ConfigError(f"the override {override!r}: {error}") from None


def _override(section: Any, path: list[str], value: Any, name: str = "") -> Any:
    """A copy, since a YAML alias may have put the same section in several places."""
    key, *rest = path
    if isinstance(section, list):
        if not key.isdecimal() or int(key) >= len(section):
            raise ConfigError(f"{name} is a list of {len(section)}, counted from 0, and has no item {key!r}.")
        return list(_override({str(n): item for n, item in enumerate(section)}, path, value).values())
    section = dict(section) if isinstance(section, Mapping) else {}
    if key in _ALTERNATIVES.get(name, ()):  # train.updates=100 replaces the file's `epochs`
        section = {other: kept for other, kept in section.items() if other not in _ALTERNATIVES[name]}
    return section | {key: _override(section.get(key), rest, value, key) if rest else value}


def _expand(value: Any, path: tuple[str, ...]) -> Any:
    def variable(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise ConfigError(f"{'.'.join(path)}: the environment variable {match[1]} is not set. Set it.")
        return os.environ[match[1]]

    if isinstance(value, Mapping):  # `train:` with nothing under it, or `key: null`, leaves the default
        return {key: _expand(inner, (*path, str(key))) for key, inner in value.items() if inner is not None}
    if isinstance(value, list):
        return [_expand(inner, path) for inner in value]
    return re.sub(r"\$\{(\w+)\}", variable, value) if isinstance(value, str) else value
