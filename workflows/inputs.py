"""What is given to a trained model: files, or lists of texts, images and vectors."""

import os
import uuid
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ..errors import ConfigError, DataError
from ..infra.places import Place, Where
from ..models.settings.streams import AnyField, NumberField, TextField
from ..pipelines.images import UNREADABLE, ImageStore, decode_image
from ..pipelines.readers.base import STANDARD_INPUT, ReadSettings
from ..pipelines.recipe import RowSettings
from ..shards.reader import Rows
from ..shards.schema import encode_texts
from ..shards.vocabulary import Vocabulary
from ..trainers.stream import stored_column
from .config_file import Overrides, read_config

Reading = Overrides
"""The keys of a corpus that say how its files are read."""


class InputSettings(ReadSettings):
    label: str | None = None
    document: str | None = None


def read_settings(reading: Reading | None, source: AnyField | None = None) -> RowSettings:
    settings = read_config(InputSettings, {}, reading or (), {})
    if settings.max_bad_rows:
        raise ConfigError("max_bad_rows is for corpora. A model gives a result for every row, so correct the bad ones.")
    sizes: dict[str, Any] = {}
    if isinstance(source, NumberField):
        sizes = {"image_size": source.size} if source.medium == "image" else {"vectors": {source.column: source.size}}
    return RowSettings.model_construct(**dict(settings), **sizes)


def input_place(file: Where) -> Place:
    return STANDARD_INPUT if str(file) == "-" else Place.of(file)


def image_stores(source: AnyField, images: Where | None) -> dict[str, ImageStore]:
    """By column: where the images are that rows name."""
    reads_images = isinstance(source, NumberField) and source.medium == "image"
    if images is None and reads_images:
        raise ConfigError("This task reads images. Add --images with the folder or tar that holds those named.")
    if images is None:
        return {}
    if not reads_images:
        raise ConfigError("This task reads no images. Leave out --images, or pick another with --task.")
    if not Place.of(images).exists():
        raise DataError(f"{images}: no such folder or tar. Check the path.")
    return {source.columns[0]: ImageStore(Place.of(images), content=uuid.uuid4().hex)}


def checked(inputs: Iterable[Any], field: AnyField) -> list[Any]:
    listed = None if isinstance(inputs, str | bytes | os.PathLike) else list(inputs)
    if listed is not None and isinstance(field, NumberField):
        return [None if isinstance(given, str) and not given.strip() else given for given in listed]
    if listed is None or not all(isinstance(text, str) for text in listed):
        text = 'strings, as in ["A first text.", "A second."]'
        raise ConfigError(f"Expected a list of {text if isinstance(field, TextField) else f'{field.medium}s'}.")
    return ["" if text.isspace() else text for text in listed]


def input_rows(inputs: Sequence[Any], field: AnyField, vocabs: Mapping[str, Vocabulary]) -> Rows:
    if isinstance(field, TextField):
        return Rows([pa.record_batch(encode_texts({field.columns: inputs}, [field], vocabs, keep_text=False))])
    if not inputs:
        return Rows([])
    numbers = np.stack([_numbers(given, field) for given in inputs])
    lists = pa.LargeListArray.from_arrays(np.arange(len(inputs) + 1) * numbers[0].size, numbers.ravel())
    return Rows([pa.record_batch({stored_column(field): lists})])


def _numbers(given: Any, field: NumberField) -> np.ndarray:
    if field.medium == "image" and isinstance(given, str | bytes | os.PathLike):
        try:
            return decode_image(given if isinstance(given, bytes) else Place.of(given).read_bytes(), field.size)
        except UNREADABLE as error:
            raise DataError(f"{'An image' if isinstance(given, bytes) else given} cannot be read ({error}).") from None
    numbers = np.asarray(given)
    fitting = numbers.dtype == np.uint8 if field.medium == "image" else numbers.dtype.kind in "biuf"
    if numbers.shape != field.shape or not fitting or not np.isfinite(numbers).all():
        wanted = "an image's path or bytes" if field.medium == "image" else f"a vector of {field.size} finite numbers"
        raise DataError(f"Expected {wanted}; found {numbers.dtype} of shape {numbers.shape}.")
    return numbers if field.medium == "image" else numbers.astype(np.float32)
