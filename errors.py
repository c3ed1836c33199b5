"""The errors that Seqloom reports to its user as one message, with no traceback."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any


class SeqloomError(Exception):
    exit_code = 1


class InputError(SeqloomError):
    """Something that the user gave is wrong. The message says where, and what to do."""

    exit_code = 2


class ConfigError(InputError):
    """A setting or an argument is wrong."""


class DataError(InputError):
    """A corpus, shard set, checkpoint or model cannot be read."""


class DamagedError(DataError):
    """A stored file does not hold what was written."""

    def __init__(self, message: str, file: Any = None) -> None:
        super().__init__(message)
        self.file = file


class TooLongError(DataError):
    """A text is past a model's limit. Whoever knows its file can name it."""


class TrainingError(SeqloomError):
    """Training began and could not go on."""


def suggest(name: str, known: Iterable[str]) -> str:
    """The sentence that follows the report of an unknown name."""
    names = sorted(known)
    if not names:
        return "None is defined."
    by_lower = {candidate.lower(): candidate for candidate in names}
    nearest = get_close_matches(name.lower(), by_lower, n=1)
    listing = f"Known: {', '.join(names[:40])}."
    return f"Did you mean {by_lower[nearest[0]]!r}? {listing}" if nearest else listing
