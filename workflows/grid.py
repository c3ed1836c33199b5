"""A sweep's grid: from KEY=A,B,C to values, and from values back to labels."""

import json
import re
from collections.abc import Mapping
from typing import Any

from ..errors import ConfigError
from .config_file import Overrides, pairs

SPLITS = "valid", "test"

_PIECE = re.compile(r""""(?:[^"\\]|\\.)*"|(?<!\w)'[^']*'|.""", re.DOTALL)


def axes_of(grid: Overrides) -> dict[str, list[Any]]:
    if isinstance(grid, Mapping):
        given = [(key, list(v) if isinstance(v, list | tuple | range) else [v]) for key, v in grid.items()]
    else:
        given = []
        for argument in [grid] if isinstance(grid, str) else grid:
            key, equals, text = argument.partition("=")
            given.append((key, [value for _, value in pairs([key + equals + piece for piece in _split(text)])]))
    if len(axes := dict(given)) < len(given):
        raise ConfigError("A key is given twice. List its values once, as in tasks.parse.alpha=0,0.1,1.")
    for key, values in axes.items():
        if not values or len(set(map(repr, values))) < len(values):
            raise ConfigError(f"{key} has no value, or has one twice. List each once, as in {key}=A,B.")
    return axes


def _split(text: str) -> list[str]:
    """At the commas that are outside brackets and quotation marks."""
    values, depth = [""], 0
    for piece in _PIECE.findall(text):
        depth += (piece in "[{") - (piece in "]}")
        values[-1:] = [values[-1], ""] if piece == "," and not depth else [values[-1] + piece]
    if len(values) > 1 and not all(map(str.strip, values)):
        raise ConfigError(f"{text!r} has an empty value. Separate values by commas alone; `null` is the default.")
    return values


def shown(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str, ensure_ascii=False)


def label_of(values: Mapping[str, Any]) -> str:
    return " ".join(f"{key}={shown(value)}" for key, value in values.items())
