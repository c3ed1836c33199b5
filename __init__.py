"""Seqloom trains sentence and document models, alone or as an exact mixture of tasks."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .errors import ConfigError, DataError, InputError, SeqloomError, TrainingError
    from .workflows.adversarial import adversarial
    from .workflows.clean import clean
    from .workflows.compare import compare
    from .workflows.embed import embed
    from .workflows.evaluate import evaluate
    from .workflows.expand import expand
    from .workflows.export import export
    from .workflows.infer import classify, generate, impute, interpolate, sample, topics
    from .workflows.model import Model, load
    from .workflows.neighbors import neighbors
    from .workflows.plan import plan
    from .workflows.prepare import prepare, preview
    from .workflows.probe import probe
    from .workflows.retrain import retrain, rollback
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
    "adversarial",
    "classify",
    "clean",
    "compare",
    "embed",
    "evaluate",
    "expand",
    "export",
    "generate",
    "impute",
    "interpolate",
    "load",
    "neighbors",
    "plan",
    "prepare",
    "preview",
    "probe",
    "retrain",
    "rollback",
    "sample",
    "sweep",
    "topics",
    "train",
    "ui",
]

# Names load on first use, so that `import seqloom` costs nothing and each call pays only for what it needs.
_HOMES = {
    "errors": ("ConfigError", "DataError", "InputError", "SeqloomError", "TrainingError"),
    "workflows.adversarial": ("adversarial",),
    "workflows.clean": ("clean",),
    "workflows.compare": ("compare",),
    "workflows.embed": ("embed",),
    "workflows.evaluate": ("evaluate",),
    "workflows.expand": ("expand",),
    "workflows.export": ("export",),
    "workflows.infer": ("classify", "generate", "impute", "interpolate", "sample", "topics"),
    "workflows.model": ("Model", "load"),
    "workflows.neighbors": ("neighbors",),
    "workflows.plan": ("plan",),
    "workflows.prepare": ("prepare", "preview"),
    "workflows.probe": ("probe",),
    "workflows.retrain": ("retrain", "rollback"),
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
