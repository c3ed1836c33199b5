"""From a YAML file and dotted overrides to typed settings."""

import copy
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import yaml
from pydantic import ValidationError

from ..errors import ConfigError
from ..infra.places import Place
from ..models.settings.streams import BatchSettings
from ..settings import Settings
from ..trainers.settings import TrainSettings

Config = str | os.PathLike[str] | Mapping[str, Any]
Overrides = Iterable[str] | Mapping[str, Any]
SettingsT = TypeVar("SettingsT", bound=Settings)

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


def read_config(
    schema: type[SettingsT], config: Config, overrides: Overrides, defaults: Mapping[str, Any]
) -> SettingsT:
    """Defaults, then the file, then overrides; then `${NAME}`. Errors name the key, but not the file."""
    if isinstance(config, Mapping):
        given, folder = copy.deepcopy(dict(config)), Path.cwd()
    else:
        given, folder = _read_file(Path(config)), Path(config).absolute().parent
    for key, value in _pairs(overrides):
        given = _override(given, key.split("."), value)
    try:
        return schema.model_validate({**defaults, **_expand(given, ())}, context=Place.of(folder))
    except ValidationError as error:
        raise ConfigError(_explain(error)) from None


def is_config(where: Config) -> bool:
    """For commands that take either a config or its output folder."""
    return isinstance(where, Mapping) or ((place := Place.of(where)).is_local and Path(place).is_file())


def _parse(text: str | bytes) -> Any:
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
        given = _parse(path.read_bytes())
    except OSError as error:
        raise ConfigError(f"{error.strerror}. Give the path of a YAML file.") from None
    if not isinstance(given, dict):
        raise ConfigError("expected a YAML mapping with the keys `corpora` and `tasks`.")
    return given


def _pairs(overrides: Overrides) -> Iterable[tuple[str, Any]]:
    if isinstance(overrides, Mapping):
        yield from overrides.items()
        return
    for override in [overrides] if isinstance(overrides, str) else overrides:
        key, equals, text = override.partition("=")
        if not key or not equals:
            raise ConfigError(f"the override {override!r} is not KEY=VALUE, as in train.workers=2.")
        try:
            yield key, _parse(text)
        except ConfigError as error:
            raise ConfigError(f"the override {override!r}: {error}") from None


def _override(section: Any, path: list[str], value: Any, name: str = "") -> dict[str, Any]:
    """A copy, since a YAML alias may have put the same section in several places."""
    key, *rest = path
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


def _explain(error: ValidationError) -> str:
    first = error.errors()[0]
    key = ".".join(str(step) for step in first["loc"] if step != "[key]")
    match first["type"]:
        case "value_error":
            problem = first["msg"].removeprefix("Value error, ")
        case "missing":
            problem = "this key is required. Add it."
        case "string_pattern_mismatch":
            problem = f"{first['input']!r} cannot be a name. Use up to 100 letters, digits, _ and -."
        case "model_type" | "dict_type":
            problem = f"expected keys and values, as in {{key: value}}; found {first['input']!r}."
        case _:
            problem = f"{first['msg'].replace('Input should', 'the value should')}; found {first['input']!r}."
    return f"{key}: {problem}" if key else problem
