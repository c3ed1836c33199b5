"""A model folder as MLflow loads it."""

import os
import threading
from collections.abc import Mapping
from typing import Any

import pandas as pd
from mlflow.exceptions import MlflowException

from ..errors import ConfigError, InputError, suggest
from .flavor import SEARCH, input_column
from .model import Model, load

PLUGINS_VARIABLE = "SEQLOOM_PLUGINS"
METHODS = "embed", "generate", "classify"


class Served:
    def __init__(self, model: Model) -> None:
        self.model, self._turn = model, threading.Lock()  # a server calls from several threads

    def predict(self, model_input: pd.DataFrame, params: Mapping[str, Any] | None = None) -> pd.DataFrame:
        try:
            with self._turn:
                return pd.DataFrame(self._answer(model_input, params or {}))
        except InputError as error:
            raise MlflowException.invalid_parameter_value(str(error).replace("--task", "the param `task`")) from None

    def _answer(self, rows: pd.DataFrame, params: Mapping[str, Any]) -> dict[str, list[Any]]:
        model, task = self.model, self.model.pick(params.get("task"))
        blueprint = model.network.blueprint
        if (column := input_column(blueprint, task)) not in rows:
            raise ConfigError(f"Task {task!r} reads the column {column!r}. Add it to the request.")
        cells = (rows.explode(column) if column == "text" else rows)[column]  # {"inputs": {"text": [...]}} is one row
        inputs = ["" if absent else given for given, absent in zip(cells, cells.isna(), strict=True)]
        # A text in place of an image would be opened as a path.
        if column == "image" and not all(isinstance(given, bytes | bytearray) or given == "" for given in inputs):
            raise ConfigError("Send each image as its bytes, which in JSON is base64.")
        inputs = [bytes(given) if isinstance(given, bytearray) else given for given in inputs]
        generates = blueprint.tasks[task].objective in ("seq2seq", "language_model")
        match params.get("method") or ("classify" if blueprint.classes(task) else "generate" if generates else "embed"):
            case "embed":
                return {"vector": [row.tolist() if row.any() else None for row in model.embed(inputs, task=task)]}
            case "generate":
                search = {name: params[name] for name in SEARCH if params.get(name)}
                return {"output": model.generate(inputs, task=task, **search)}
            case "classify":
                found = model.classify(inputs, task=task, probabilities=True)
                return {name: [row[name] for row in found] for name in ("label", "probabilities")}
            case method:
                raise ConfigError(f"Unknown method {method!r}. {suggest(method, METHODS)}")


def _load_pyfunc(path: str) -> Served:
    """MLflow calls this by its name."""
    return Served(load(path, plugins=[file for file in os.environ.get(PLUGINS_VARIABLE, "").split(os.pathsep) if file]))
