"""What a split of a shard holds, in counts that add up across shards."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..shards.manifest import Counts
from ..shards.schema import LABEL
from .encoding import Encoded

MOST_LABELS = 10_000
PERCENTILES = 50, 90, 99

Stored = Mapping[str, Mapping[str, int]]


class Tally:
    """Counters by name: `rows`, `dropped`, `labels` and `unknown`, and for each tokenised column its lengths."""

    def __init__(self) -> None:
        self.counters: defaultdict[str, Counter[str]] = defaultdict(Counter)

    def add(self, stored: Stored) -> None:
        for name, counts in stored.items():
            self.counters[name].update(counts)
        if len(self.counters["labels"]) > MOST_LABELS or self.counters["rows"]["uncounted labels"]:
            self.counters["labels"].clear()  # these are ids or measurements, and their list would grow with the corpus
            self.counters["rows"]["uncounted labels"] = 1

    def count(self, encoded: Encoded, unknown_ids: Mapping[str, int]) -> None:
        """`unknown_ids` is by stored column."""
        rows, labels = encoded.rows, encoded.rows[LABEL].drop_null()
        found = {
            "rows": {"kept": len(rows), "labelled": len(labels)},
            "dropped": encoded.dropped,
            "labels": dict(zip(*(array.to_pylist() for array in labels.value_counts().flatten()), strict=True)),
            "unknown": {c: int(np.count_nonzero(rows[c].values.to_numpy() == n)) for c, n in unknown_ids.items()},
        }
        for column in unknown_ids:
            lengths, counts = np.unique(np.diff(rows[column].offsets), return_counts=True)
            found[column] = dict(zip(map(str, lengths.tolist()), counts.tolist(), strict=True))
        self.add(found)

    def counts(self) -> Counts:
        kept, dropped = self.counters["rows"]["kept"], +self.counters["dropped"]
        tokens = sum(map(self._tokens, self.counters["unknown"]))
        return Counts(read=kept + dropped.total(), kept=kept, dropped=dropped, tokens=tokens)

    def report(self) -> dict[str, Any]:
        counts, rows, unknown = self.counts(), self.counters["rows"], self.counters["unknown"]
        labels = sorted(self.counters["labels"].items(), key=lambda item: (-item[1], item[0]))
        columns = {
            column: {
                "tokens": self._tokens(column),
                "unknown_rate": unknown[column] / max(1, self._tokens(column)),
                "lengths": self._lengths(column),
            }
            for column in unknown
        }
        return counts.model_dump() | {
            "unknown_rate": unknown.total() / max(1, counts.tokens),
            "columns": columns,
            "labels": None if rows["uncounted labels"] else dict(labels),
            "unlabelled": counts.kept - rows["labelled"],
        }

    def _tokens(self, column: str) -> int:
        return sum(int(length) * count for length, count in self.counters[column].items())

    def _lengths(self, column: str) -> dict[str, int]:
        """A percentile is the least length that so many of the rows do not pass."""
        lengths, counts = np.array(sorted((int(length), n) for length, n in self.counters[column].items())).T
        found = lengths[np.searchsorted(np.cumsum(counts) * 100, np.array(PERCENTILES) * counts.sum())]
        named = {f"p{percentile}": int(length) for percentile, length in zip(PERCENTILES, found, strict=True)}
        return {"min": int(lengths[0]), **named, "max": int(lengths[-1])}
