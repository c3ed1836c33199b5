"""Leases on S3. A machine is a cache folder of its own."""

import json
import time

import pytest

import seqloom
from seqloom.infra import locks, stopping
from seqloom.infra.locks import exclusive, in_use
from seqloom.infra.storage import write_text


@pytest.fixture
def move_to(tmp_path, monkeypatch):
    for name, seconds in {"BEAT_SECONDS": 0.05, "LOOK_SECONDS": 0.05, "DEAD_SECONDS": 60}.items():
        monkeypatch.setattr(locks, name, seconds)
    return lambda machine: monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / machine))


def test_a_live_job_on_another_machine_refuses_a_second(bucket, move_to):
    with exclusive(bucket / "run", "training"):
        move_to("other")
        with (
            pytest.raises(seqloom.InputError, match="Another process is training"),
            exclusive(bucket / "run", "training"),
        ):
            pass
    with exclusive(bucket / "run", "training"):
        assert len(list(bucket.glob("run/leases/*.json"))) == 1


def test_a_dead_jobs_lease_blocks_nobody(bucket, move_to, monkeypatch):
    monkeypatch.setattr(locks, "DEAD_SECONDS", 0.3)
    write_text(lease := bucket / "run/leases/0.json", json.dumps([True, True, 7]))
    with exclusive(bucket / "run", "training"):
        assert not lease.exists()


def test_jobs_share_shards_and_keep_a_cleaner_on_another_machine_out(bucket, move_to):
    with in_use(bucket / "cache"):
        move_to("second")
        with in_use(bucket / "cache"):
            move_to("third")
            with pytest.raises(BlockingIOError), in_use(bucket / "cache", alone=True):
                pass


def test_a_job_that_was_taken_for_dead_stops(bucket, move_to):
    with pytest.raises(seqloom.TrainingError, match="another took over"), stopping.deferred():  # noqa: SIM117
        with exclusive(bucket / "run", "training"):
            for _ in range(300):  # a beat may write it again
                for place, _ in bucket.glob("run/leases/*.json"):
                    place.remove()
                time.sleep(0.1)
                stopping.check()
