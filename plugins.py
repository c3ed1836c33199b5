"""The names that a config gives to objectives, parts and policies, and the user's files that add more."""

import importlib.util
import inspect
import sys
import traceback
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from .errors import ConfigError, suggest
from .settings import Settings, digest

SettingsT = TypeVar("SettingsT", bound=Settings)


class Registry(dict[str, type[SettingsT]], Generic[SettingsT]):
    """The classes of one section of the config, by the value of its `key`."""

    def __init__(self, key: str, default: str | None, classes: Mapping[str, type[SettingsT]]) -> None:
        super().__init__(classes)
        self.key, self.default, self.built_in = key, default, set(classes)

    def register(self, name: str) -> Callable[[type[SettingsT]], type[SettingsT]]:
        def add(settings: type[SettingsT]) -> type[SettingsT]:
            if name in self.built_in:
                raise ConfigError(f"{self.key} {name!r} is built in. Give {settings.__name__} another name.")
            self[name] = settings
            return settings

        return add

    def validate(self, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        if (name := given.get(self.key, self.default)) is None:
            raise ValueError(f"the key {self.key!r} is missing. {suggest('', self)}")
        if str(name) not in self:
            raise ValueError(f"unknown {self.key} {name!r}. {suggest(str(name), self)}")
        return self[str(name)].model_validate({**given, self.key: name})


@dataclass(frozen=True)
class Plugin:
    """A Python file that has been run as a module."""

    file: Path

    @classmethod
    def load(cls, file: str | Path) -> "Plugin":
        """Run the file, unless this process has run it as it now is."""
        file = Path(file).resolve()
        if file.suffix != ".py" or not file.is_file():
            raise ConfigError(f"The plug-in {file} is not a Python file. Check the path.")
        name = f"seqloom_plugin_{digest(str(file), file.read_bytes().hex())}"
        if name not in sys.modules:
            spec = importlib.util.spec_from_file_location(name, file)
            assert spec is not None
            module = sys.modules[name] = importlib.util.module_from_spec(spec)
            try:
                exec(compile(file.read_bytes(), file, "exec"), vars(module))  # cached bytecode can miss a quick edit
            except Exception as error:  # whatever the user's code raises
                del sys.modules[name]
                frames = traceback.extract_tb(error.__traceback__)
                lines = [frame.lineno for frame in frames if frame.filename == str(file)]
                where = f"{file}:{lines[-1]}" if lines else file
                raise ConfigError(f"The plug-in {where} raised {type(error).__name__}: {error}") from None
        return cls(file)

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker that is sent this loads the file, and can then be sent the classes in it."""
        return self.load, (self.file,)


def source_digests(plugins: Iterable[Plugin], used: Iterable[Settings]) -> list[str]:
    """A hash of each plug-in, and of any other file outside Seqloom that defines one of the settings."""
    files = {plugin.file for plugin in plugins}
    for kind in {base for settings in used for base in type(settings).__mro__ if issubclass(base, Settings)}:
        if kind.__module__.partition(".")[0] != __package__:
            try:
                files.add(Path(inspect.getfile(kind)).resolve(strict=True))
            except (OSError, TypeError):
                raise ConfigError(
                    f"{kind.__name__} is not in a file, so a change to it would go unnoticed. Move it to one, and "
                    "name that under `plugins`."
                ) from None
    return sorted(digest(file.read_bytes().hex()) for file in files)
