"""The names that a config gives to objectives, parts and policies, and the user's files that add more."""

import importlib
import inspect
import sys
import traceback
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from .errors import ConfigError, suggest
from .settings import Settings, digest

_REGISTERED: list[tuple["Registry[Any]", str, type[Settings]]] = []
_LOADED: dict[str, "Plugin"] = {}


class Registry[SettingsT: Settings](dict[str, type[SettingsT]]):
    """The classes of one section of the config, by the value of its `key`."""

    def __init__(self, key: str, default: str | None, classes: Mapping[str, type[SettingsT]]) -> None:
        super().__init__(classes)
        self.key, self.default, self.built_in = key, default, set(classes)

    def register(self, name: str) -> Callable[[type[SettingsT]], type[SettingsT]]:
        def add(settings: type[SettingsT]) -> type[SettingsT]:
            if name in self.built_in:
                raise ConfigError(f"{self.key} {name!r} is built in. Give {settings.__name__} another name.")
            self[name] = settings
            _REGISTERED.append((self, name, settings))
            return settings

        return add

    def validate(self, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        if (name := given.get(self.key, self.default)) is None:
            raise ValueError(f"the key {self.key!r} is missing. {suggest('', self)}")
        if str(name) not in self:
            raise ValueError(f"unknown {self.key} {name!r}. {suggest(str(name), self)}")
        for key in (key for key in given if key not in self[str(name)].model_fields):
            if others := [other for other, settings in self.items() if key in settings.model_fields]:
                raise ValueError(f"{key} is a key of {self.key} {' or '.join(others)}, and this is {name}. Change one.")
        return self[str(name)].model_validate({**given, self.key: name})


@dataclass(frozen=True)
class Plugin:
    """The source of a Python file, as it was when it was run."""

    file: Path
    source: bytes
    module: str | None = None
    """Set if Python's own import finds it."""

    @classmethod
    def load(cls, given: str | Path, folder: str | Path = "") -> "Plugin":
        """A file, whose relative path starts at `folder`; or the name of a module that Python can import."""
        file = Path(folder, Path(given).expanduser()).resolve()
        if file.suffix == ".py":
            if not file.is_file():
                raise ConfigError(f"The plug-in {file} does not exist. Check the path.")
            return cls(file, file.read_bytes()).run()
        try:
            file = Path(inspect.getfile(importlib.import_module(str(given))))
        except (ImportError, TypeError, ValueError) as error:
            raise ConfigError(f"The plug-in {given} is neither a .py file nor a module ({error}). Check it.") from None
        return cls(file, file.read_bytes(), module=str(given)).run()

    @property
    def name(self) -> str:
        return self.module or f"seqloom_plugin_{digest(str(self.file), self.source.hex())}"

    def run(self) -> "Plugin":
        """Run the source, once in a process. Its names are its own again even if another has taken them since."""
        if self.module:
            importlib.import_module(self.module)
        elif self.name not in sys.modules:
            module = sys.modules[self.name] = ModuleType(self.name)
            module.__file__ = str(self.file)
            sys.path.append(str(self.file.parent))  # for the modules beside it
            try:
                exec(compile(self.source, self.file, "exec"), vars(module))
            except Exception as error:  # whatever the user's code raises
                del sys.modules[self.name]
                frames = traceback.extract_tb(error.__traceback__)
                lines = [frame.lineno for frame in frames if frame.filename == str(self.file)]
                where = f"{self.file}:{lines[-1]}" if lines else self.file
                raise ConfigError(f"The plug-in {where} raised {type(error).__name__}: {error}") from None
            finally:
                sys.path.pop()
        for registry, name, settings in _REGISTERED:
            if settings.__module__ == self.name:
                registry[name] = settings
        _LOADED.pop(self.name, None)
        _LOADED[self.name] = self
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A worker that is sent this runs it, and can then be sent its classes."""
        vars(self).update(state)
        self.run()


def loaded_plugins() -> tuple[Plugin, ...]:
    """In the order in which they last ran."""
    return tuple(_LOADED.values())


def source_digests(plugins: Iterable[Plugin], used: Iterable[Settings]) -> list[str]:
    """A hash of each plug-in, and of any other module outside Seqloom that defines one of the settings."""
    sources = {plugin.name: plugin.source for plugin in plugins}
    for kind in {base for settings in used for base in type(settings).__mro__ if issubclass(base, Settings)}:
        if kind.__module__.partition(".")[0] != __package__ and kind.__module__ not in sources:
            try:
                sources[kind.__module__] = Path(inspect.getfile(kind)).read_bytes()
            except (OSError, TypeError):
                raise ConfigError(
                    f"{kind.__name__} is not in a file, so a change to it would go unnoticed. Move it to one, and "
                    "name that under `plugins`."
                ) from None
    return sorted(digest(source.hex()) for source in sources.values())
