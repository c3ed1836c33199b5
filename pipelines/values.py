"""From a file's own column names and values to the texts, labels and vectors that were asked for.

A value that cannot be one raises ValueError, with what to say after the column's name.
"""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from pydantic_core import from_json

from .readers import records
from .readers.base import alike


def find_column(columns: Mapping[str, list[Any]], wanted: str) -> list[Any] | None:
    """The column of that name; failing that, those that differ in case or margin; or `inner` of `outer.inner`."""
    names = sorted((name for name in columns if alike(name, wanted)), key=lambda name: name != wanted)
    if len(names) == 1:
        return columns[names[0]]
    if names:  # rows of JSON may each spell it their own way
        rows = zip(*(columns[name] for name in names), strict=True)
        return [next((value for value in row if value is not None), None) for row in rows]
    outer, dot, inner = wanted.partition(".")
    nested = dot and find_column(columns, outer)
    if not nested:
        return None
    objects = [value if isinstance(value, dict) else {} for value in nested]
    return find_column(records.Columns(objects), inner)


def shown_name(name: str, wanted: Iterable[str], taken: Iterable[str]) -> str:
    return next((other for other in wanted if alike(name, other) and other not in list(taken)), name)


def is_missing(value: Any) -> bool:
    return value is None or value != value or (isinstance(value, str) and not value.strip())  # NaN differs from itself


def as_text(value: Any) -> str:
    if isinstance(value, list | dict):
        raise ValueError(f"holds {'a list' if isinstance(value, list) else 'an object'}. Store its text as one string")
    return "" if is_missing(value) else json.dumps(value) if isinstance(value, bool) else str(value)


def as_label(value: Any) -> str | None:
    """01 and 1 are two labels, but the numbers 1.0 and 1 are one: pandas makes floats of a column with gaps."""
    if type(value) is str:
        return value.strip() or None
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return as_text(int(value) if isinstance(value, float) and value.is_integer() else value) or None


def as_vector(value: Any, size: int) -> np.ndarray | None:
    if is_missing(value):
        return None
    try:
        if isinstance(value, str):
            value = from_json(value) if "[" in value and "," in value else value.strip("[] ").replace(",", " ").split()
        with np.errstate(over="ignore"):
            vector = np.array(value, np.float32)
    except (ValueError, TypeError, OverflowError):
        raise ValueError("is not a list of numbers. Correct it") from None
    if vector.shape != (size,):
        found = f"{len(vector)} numbers" if vector.ndim == 1 else "no flat list"
        raise ValueError(f"holds {found}, and `vectors` says {size}. Correct one of them")
    if not np.isfinite(vector).all():
        raise ValueError("holds a number that is missing or not finite. Correct it")
    return vector
