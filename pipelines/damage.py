"""Finding the cached shards that no longer hold what was written."""

import json
from collections.abc import Sequence
from contextlib import suppress

from ..errors import DamagedError
from ..infra.places import Place
from ..infra.storage import checksum, write_text
from ..infra.threads import IO_THREADS, threaded_map
from ..shards.manifest import REPORT, stored_shard
from .scans import stamp_of


def remove_damaged(shards: Sequence[Place], memory: Place) -> list[Place]:
    """A shard is read for this only if its stamp has changed since it was last found whole."""
    known: dict[str, str] = {}
    with suppress(FileNotFoundError, ValueError):
        known = json.loads(memory.read_bytes())

    def check(place: Place) -> tuple[str | None, bool]:
        if (stamp := stamp_of(place)) and known.get(str(place)) == stamp:
            return stamp, True
        try:
            expected = stored_shard(place).checksum
        except DamagedError:
            return None, False
        return stamp, expected is None or checksum(place) == expected

    found = dict(zip(shards, threaded_map(check, shards, IO_THREADS), strict=True))
    if (now := {str(place): stamp for place, (stamp, whole) in found.items() if stamp and whole}) != known:
        write_text(memory, json.dumps(now))
    damaged = [place for place, (_, whole) in found.items() if not whole]
    for place in damaged:
        (place.parent / REPORT).remove()
    return damaged
