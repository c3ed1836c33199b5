"""Seqloom trains sentence and document models, alone or as an exact mixture of tasks."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .errors import ConfigError, DataError, InputError, SeqloomError, TrainingError
    from .workflows.clean import clean
    from .workflows.compare import compare
    from .workflows.evaluate import evaluate
    from .workflows.export import export
    from .workflows.infer import embed, generate
    from .workflows.model import Model, load
    from .workflows.plan import plan
    from .workflows.prepare import prepare, preview
    from .workflows.sweep import sweep
    from .workflows.train import train
    from .workflows.ui import ui

__all__ = [
    "ConfigError",
    "DataError",
    "InputError",
    "Model",
    "SeqloomError",
    "TrainingError",
    "clean",
    "compare",
    "embed",
    "evaluate",
    "export",
    "generate",
    "load",
    "plan",
    "prepare",
    "preview",
    "sweep",
    "train",
    "ui",
]

# Names load on first use, so that `import seqloom` costs nothing and each call pays only for what it needs.
_HOMES = {
    "errors": ("ConfigError", "DataError", "InputError", "SeqloomError", "TrainingError"),
    "workflows.clean": ("clean",),
    "workflows.compare": ("compare",),
    "workflows.evaluate": ("evaluate",),
    "workflows.export": ("export",),
    "workflows.infer": ("embed", "generate"),
    "workflows.model": ("Model", "load"),
    "workflows.plan": ("plan",),
    "workflows.prepare": ("prepare", "preview"),
    "workflows.sweep": ("sweep",),
    "workflows.train": ("train",),
    "workflows.ui": ("ui",),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f".{module}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
