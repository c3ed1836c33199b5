"""The base class of every typed setting, and the value types that settings share."""

import hashlib
import json
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints, ValidationError, model_validator

from .errors import suggest

NAME_PATTERN = r"^\w[\w-]{0,99}$"

Name = Annotated[str, StringConstraints(pattern=NAME_PATTERN)]
"""Safe as a folder name, in a dotted key and in an MLflow metric."""
Probability = Annotated[float, Field(ge=0, lt=1)]
Columns = Annotated[
    tuple[str, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value), Field(min_length=1)
]
"""One column, or several whose texts are joined by a space."""


def quiet(default: Any, **constraints: Any) -> Any:
    """A default that is left out of what is recorded, so that a setting changes only the runs that use it."""
    return Field(default, exclude_if=lambda value: value == default, **constraints)


class Settings(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True
    )

    alternatives: ClassVar[tuple[str, ...]] = ()
    """Keys that say the same thing in different units: at most one may be set."""

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if isinstance(given, Mapping):
            for key in given:
                if key not in cls.model_fields:
                    raise ValueError(f"unknown key {key!r}. {suggest(str(key), cls.model_fields)}")
        return given

    @model_validator(mode="after")
    def _one_alternative(self) -> Self:
        chosen = [key for key in self.alternatives if getattr(self, key) is not None]
        if len(chosen) > 1:
            raise ValueError(f"{' and '.join(chosen)} are alternatives; keep one.")
        return self


def digest(*values: Any) -> str:
    """A stable hash of JSON values: the basis of cache keys, fingerprints and derived seeds."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]


def derive_seed(*values: Any) -> int:
    return int(digest(*values)[:15], 16)


def explain(error: ValidationError) -> str:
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
