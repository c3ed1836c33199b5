"""The files that are given to a trained model."""

from ..errors import ConfigError
from ..infra.places import Place, Where
from ..pipelines.readers.base import STANDARD_INPUT, ReadSettings
from ..pipelines.recipe import RowSettings
from .config_file import Overrides, read_config

Reading = Overrides
"""The keys of a corpus that say how its files are read."""


def read_settings(reading: Reading | None) -> RowSettings:
    settings = read_config(ReadSettings, {}, reading or (), {})
    if settings.max_bad_rows:
        raise ConfigError("max_bad_rows is for corpora. A model gives a result for every row, so correct the bad ones.")
    return RowSettings.model_construct(**dict(settings))


def input_place(file: Where) -> Place:
    return STANDARD_INPUT if str(file) == "-" else Place.of(file)
