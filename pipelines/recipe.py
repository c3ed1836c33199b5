"""What to prepare: the settings of corpora and vocabularies, and the columns that tasks need from them."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field as Constraints
from pydantic import NonNegativeInt, PlainValidator, PositiveInt, ValidationInfo, model_validator

from ..errors import ConfigError
from ..infra.places import Place
from ..settings import Columns, Settings, digest
from ..shards.schema import Field
from .readers.base import TEXT, ReadSettings

SUBWORD_LEAST_SIZE = 262
"""Four control tokens, 256 bytes, the space and one character."""
ENGLISH = "english"


def _place(given: Any, info: ValidationInfo) -> Place:
    """Relative paths start at the folder in the validation context, which is the config file's."""
    if not isinstance(given, str | os.PathLike) or not str(given):
        raise ValueError(f"expected a path, found {given!r}.")
    try:
        return Place.of(given, info.context)
    except ConfigError as error:
        raise ValueError(str(error)) from None


def _location(given: Any, info: ValidationInfo) -> Any:
    def places(value: Any) -> tuple[Place, ...]:
        return tuple(_place(path, info) for path in (value if isinstance(value, list | tuple) and value else [value]))

    if isinstance(given, Mapping) and given:
        return {str(column): places(value) for column, value in given.items()}
    return places(given)


def _location_or_fraction(given: Any, info: ValidationInfo) -> Any:
    if isinstance(given, int | float):
        if not 0 < given < 1:
            raise ValueError(f"{given} is not a fraction between 0 and 1. Give one, or name files.")
        return given
    return None if given is None else _location(given, info)


def _stop_words(given: Any, info: ValidationInfo) -> Any:
    if isinstance(given, list | tuple):
        if odd := [word for word in given if not isinstance(word, str) or len(word.split()) != 1]:
            raise ValueError(f"{odd[0]!r} is not one word. Put quotation marks around a word such as 'null' or '1'.")
        return tuple(given)
    return ENGLISH if given == ENGLISH else _place(given, info)


GivenPlace = Annotated[Place, PlainValidator(_place)]
Files = tuple[Place, ...] | dict[str, tuple[Place, ...]]


class RowSettings(ReadSettings):
    """What becomes of a corpus's rows, wherever its files are."""

    seed: NonNegativeInt = 0
    label: str | None = None
    document: str | None = None
    """The column that tells which rows belong to one document."""
    vectors: dict[str, PositiveInt] = Constraints(default_factory=dict)
    image_size: Annotated[int, Constraints(gt=0, le=2048)] = 128
    deduplicate: bool = False
    max_tokens: PositiveInt | None = None
    max_length_ratio: Annotated[float, Constraints(ge=1)] | None = None

    def only[SettingsT: Settings](self, kind: type[SettingsT]) -> SettingsT:
        return kind.model_construct(**{key: getattr(self, key) for key in kind.model_fields})


class ExcludeSettings(Settings):
    column: str = TEXT
    files: Annotated[Files, PlainValidator(_location)]
    pattern: str | None = None
    """A regular expression. Its first match in the column is the key; without one, the whole text is."""

    @model_validator(mode="after")
    def _compiles(self) -> Self:
        try:
            re.compile(self.pattern or "")
        except re.error as error:
            raise ValueError(f"pattern is not a regular expression ({error}). Correct it.") from None
        return self


class CorpusSettings(RowSettings):
    train: Annotated[Files, PlainValidator(_location)]
    valid: Annotated[Files | float | None, PlainValidator(_location_or_fraction)] = None
    test: Annotated[Files | float | None, PlainValidator(_location_or_fraction)] = None
    split_by: Columns | None = None
    limit: PositiveInt | None = None
    exclude: ExcludeSettings | None = None
    images: dict[str, GivenPlace] = Constraints(default_factory=dict)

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
        """The settings without the locations of files. A key at its default is left out, so new keys change no run."""
        return {
            **dict.fromkeys(self.files, "files"),
            **self.fractions,
            **self.model_dump(include={"limit", "seed"}),
            **self.only(RowSettings).model_dump(mode="json", exclude_defaults=True, exclude={"max_bad_rows"}),
            **({"images": sorted(self.images)} if self.images else {}),
            **({"exclude": self.exclude.model_dump(exclude={"files"})} if self.exclude else {}),
        }


class VocabSettings(Settings):
    alternatives: ClassVar = ("file", "hub", "words")
    word_keys: ClassVar = ("min_count", "stop_words", "words", "split_punctuation", "letters_only")

    kind: Literal["subword", "word"] = "subword"
    size: PositiveInt | None = None
    min_count: PositiveInt | None = None
    lowercase: bool = False
    split_punctuation: bool = False
    letters_only: bool = False
    stop_words: Annotated[tuple[str, ...] | Place | Literal["english"] | None, PlainValidator(_stop_words)] = None
    words: GivenPlace | None = None
    file: GivenPlace | None = None
    hub: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _word_list_implies_kind(cls, given: Any) -> Any:
        return {"kind": "word", **given} if isinstance(given, Mapping) and "words" in given else given

    @model_validator(mode="after")
    def _fits_kind(self) -> Self:
        given = next((key for key in self.alternatives if getattr(self, key)), None)
        fixed = {"size", "min_count", "letters_only"} | (
            set() if self.words else {"lowercase", "stop_words", "split_punctuation"}
        )
        if given and (ignored := sorted(fixed & self.model_fields_set)):
            raise ValueError(f"{ignored[0]} does not apply to a vocabulary that `{given}` gives. Remove it.")
        if self.kind == "subword" and (key := next((key for key in self.word_keys if getattr(self, key)), None)):
            raise ValueError(f"{key} applies to `kind: word` alone. Use `size` for subwords.")
        least = SUBWORD_LEAST_SIZE if self.kind == "subword" else 5
        if self.size is not None and self.size < least:
            reserved = "control tokens and the 256 bytes" if self.kind == "subword" else "control tokens"
            raise ValueError(f"size is {self.size}, but it includes the {reserved}. Use at least {least}.")
        return self

    def describe(self) -> dict[str, Any]:
        optional = "stop_words", "split_punctuation", "letters_only", *self.alternatives
        given = {key: value for key in optional if (value := getattr(self, key))}
        return self.model_dump(include={"kind", "size", "min_count", "lowercase"}) | {
            key: "file" if isinstance(value, Place) else value for key, value in given.items()
        }


@dataclass(frozen=True, kw_only=True)
class Recipe:
    corpora: dict[str, CorpusSettings]
    vocabs: dict[str, VocabSettings]
    fields: dict[str, list[Field]]
    """By corpus: the columns to tokenise, each with its vocabulary. The first is the source text."""

    def source_columns(self, corpus: str) -> tuple[str, ...]:
        """What a row is known by: its image, or else its source text."""
        return tuple(self.corpora[corpus].images)[:1] or next((columns for columns, _ in self.fields[corpus]), ())

    def group_columns(self, corpus: str) -> tuple[str, ...]:
        """The columns whose text decides which split a row is held out to; none means its document."""
        settings = self.corpora[corpus]
        if settings.document:
            return settings.split_by or (settings.document,)
        return settings.split_by or (() if settings.format == "prose" else self.source_columns(corpus))

    def describe(self) -> dict[str, Any]:
        corpora = {name: corpus.describe() for name, corpus in self.corpora.items()}
        for name, corpus in self.corpora.items():
            corpora[name]["fields"] = sorted(self.fields[name])
            if corpus.fractions:
                corpora[name]["split_by"] = self.group_columns(name)
        return {"corpora": corpora, "vocabs": {name: vocab.describe() for name, vocab in self.vocabs.items()}}

    def key(self) -> str:
        return digest(self.describe())
