"""Which rows of a split are labelled examples, and the number of each one's class."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from ..errors import DataError
from ..shards.reader import Rows

MOST_CLASSES = 10_000


@dataclass(frozen=True)
class Labels:
    classes: tuple[str, ...]
    classes_R: np.ndarray
    """For every row of the split; -1 if it has no label."""
    rows_N: np.ndarray
    dropped: dict[str, int]

    @classmethod
    def for_training(cls, rows: Rows, corpus: str, most: int | None, seed: int) -> "Labels":
        origin = f"corpora.{corpus}.train"
        found = cls._numbered(rows, classes_of(rows.labels[0], origin))
        if most is None:
            return found
        if not len(found.classes) <= most <= len(found.rows_N):
            raise DataError(
                f"`labels` is {most:,}, and {origin} has {len(found.rows_N):,} labelled rows of "
                f"{len(found.classes):,} classes. Give a number between those two."
            )
        chosen_N = found.rows_N[_balanced_order(found.classes_R[found.rows_N], seed)[:most]]
        dropped = found.dropped | {"label_hidden": len(found.rows_N) - len(chosen_N)}
        return cls(found.classes, found.classes_R, np.sort(chosen_N), dropped)

    @classmethod
    def for_scoring(cls, rows: Rows, classes: Sequence[str]) -> "Labels":
        """Labels that training never saw are numbered after the model's classes, so that they count as missed."""
        known = set(map(plain, classes))
        unseen = {plain(name): name for name in rows.labels[0] if plain(name) not in known}
        return cls._numbered(rows, (*classes, *sorted(unseen.values())))

    def others(self, rows: int) -> "Labels":
        """The rows that are not among these, if their split is followed by more, up to that many in all."""
        rows_N = np.setdiff1d(np.arange(rows), self.rows_N, assume_unique=True)
        return Labels((), self.classes_R[:0], rows_N, {"labelled": len(self.rows_N)})

    @classmethod
    def _numbered(cls, rows: Rows, classes: tuple[str, ...]) -> "Labels":
        (names, places_R), numbers = rows.labels, {plain(name): number for number, name in enumerate(classes)}
        classes_R = np.array([*(numbers[plain(name)] for name in names), -1], np.int32)[places_R]
        rows_N = np.flatnonzero(classes_R >= 0)
        return cls(classes, classes_R, rows_N, {"unlabelled": len(rows) - len(rows_N)})


def classes_of(labels: Iterable[str], origin: object) -> tuple[str, ...]:
    """The distinct labels, with numbers in numerical order. They must be able to be classes."""
    classes, spellings = sorted(set(labels), key=_natural), {}
    if len(classes) < 2:
        raise DataError(
            f"{origin} has {f'only the label {classes[0]!r}' if classes else 'no labels'}, and classifying needs two "
            "or more. If they are in another column than `label`, name it with the key `label`."
        )
    if len(classes) > MOST_CLASSES:
        raise DataError(f"{origin} has {len(classes):,} labels, and the limit is {MOST_CLASSES:,}. Check the column.")
    for name in classes:
        if (other := spellings.setdefault(plain(name), name)) != name:
            raise DataError(
                f"{origin} has the labels {other!r} and {name!r}, which differ only in letter case or Unicode form. "
                "Spell them alike if they are one class, and rename one if they are two."
            )
    return tuple(classes)


def plain(label: str) -> str:
    return unicodedata.normalize("NFKC", label).casefold()


def _natural(label: str) -> tuple[float, str]:
    return float(label) if re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", label) else np.inf, label


def _balanced_order(classes_N: np.ndarray, seed: int) -> np.ndarray:
    """One random row of each class in turn, so that every beginning of the order is as balanced as it can be."""
    shuffled_N = np.random.default_rng(seed).permutation(len(classes_N))
    by_class_N = shuffled_N[np.argsort(classes_N[shuffled_N], kind="stable")]
    turns_N = np.arange(len(classes_N)) - np.searchsorted(classes_N[by_class_N], classes_N[by_class_N])
    return by_class_N[np.argsort(turns_N, kind="stable")]
