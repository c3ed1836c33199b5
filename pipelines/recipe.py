"""What to prepare: the settings of corpora and vocabularies, and the columns that tasks need from them."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import NonNegativeInt, PlainValidator, PositiveInt, ValidationInfo, model_validator

from ..settings import Columns, Settings, digest
from ..shards.schema import Field

SUBWORD_LEAST_SIZE = 262
"""Four control tokens, 256 bytes, the space and one character."""


def local_path(given: Any, info: ValidationInfo) -> str:
    """Relative paths start at the folder in the validation context, which is the config file's."""
    if not isinstance(given, str | Path) or not str(given):
        raise ValueError(f"expected a path, found {given!r}.")
    if "://" in str(given):
        raise ValueError("URIs are not supported. Use a local or mounted path.")
    return str(Path(info.context or Path.cwd(), Path(given).expanduser()))


def _location(given: Any, info: ValidationInfo) -> Any:
    def paths(value: Any) -> tuple[str, ...]:
        return tuple(
            local_path(path, info) for path in (value if isinstance(value, list | tuple) and value else [value])
        )

    if isinstance(given, Mapping) and given:
        return {str(column): paths(value) for column, value in given.items()}
    return paths(given)


def _location_or_fraction(given: Any, info: ValidationInfo) -> Any:
    if isinstance(given, int | float):
        if not 0 < given < 1:
            raise ValueError(f"{given} is not a fraction between 0 and 1. Give one, or name files.")
        return given
    return None if given is None else _location(given, info)


Files = tuple[str, ...] | dict[str, tuple[str, ...]]


class CorpusSettings(Settings):
    train: Annotated[Files, PlainValidator(_location)]
    valid: Annotated[Files | float | None, PlainValidator(_location_or_fraction)] = None
    test: Annotated[Files | float | None, PlainValidator(_location_or_fraction)] = None
    split_by: Columns | None = None
    limit: PositiveInt | None = None
    seed: NonNegativeInt = 0

    @model_validator(mode="after")
    def _leaves_training_rows(self) -> Self:
        if sum(self.fractions.values()) >= 1:
            raise ValueError("valid and test together hold out every row. Lower them.")
        return self

    @property
    def _splits(self) -> dict[str, Files | float]:
        return {split: given for split in ("train", "valid", "test") if (given := getattr(self, split)) is not None}

    @property
    def fractions(self) -> dict[str, float]:
        return {split: given for split, given in self._splits.items() if isinstance(given, float)}

    @property
    def files(self) -> dict[str, Files]:
        return {split: given for split, given in self._splits.items() if not isinstance(given, int | float)}

    def describe(self) -> dict[str, Any]:
        """The settings without the locations of files."""
        return {**dict.fromkeys(self.files, "files"), **self.fractions, **self.model_dump(include={"limit", "seed"})}


class VocabSettings(Settings):
    kind: Literal["subword", "word"] = "subword"
    size: PositiveInt | None = None
    min_count: PositiveInt | None = None
    lowercase: bool = False

    @model_validator(mode="after")
    def _fits_kind(self) -> Self:
        if self.kind == "subword" and self.min_count is not None:
            raise ValueError("min_count applies to `kind: word` alone. Use `size` for subwords.")
        least = SUBWORD_LEAST_SIZE if self.kind == "subword" else 5
        if self.size is not None and self.size < least:
            reserved = "control tokens and the 256 bytes" if self.kind == "subword" else "control tokens"
            raise ValueError(f"size is {self.size}, but it includes the {reserved}. Use at least {least}.")
        return self


@dataclass(frozen=True, kw_only=True)
class Recipe:
    corpora: dict[str, CorpusSettings]
    vocabs: dict[str, VocabSettings]
    fields: dict[str, list[Field]]
    """By corpus: the columns to tokenise, each with its vocabulary. The first is the source text."""

    def group_columns(self, corpus: str) -> tuple[str, ...]:
        """The columns whose text decides which split a row is held out to; none means all of them."""
        return self.corpora[corpus].split_by or next((columns for columns, _ in self.fields[corpus]), ())

    def describe(self) -> dict[str, Any]:
        corpora = {name: corpus.describe() for name, corpus in self.corpora.items()}
        for name, corpus in self.corpora.items():
            corpora[name]["fields"] = sorted(self.fields[name])
            if corpus.fractions:
                corpora[name]["split_by"] = self.group_columns(name)
        return {"corpora": corpora, "vocabs": {name: vocab.model_dump() for name, vocab in self.vocabs.items()}}

    def key(self) -> str:
        return digest(self.describe())
