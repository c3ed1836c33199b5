import threading

import pytest

from seqloom.infra.threads import stop_if_abandoned, threaded_map


def test_an_error_stops_the_long_work_beside_it_and_starts_no_more():
    beside, pause, outcomes = threading.Event(), threading.Event(), []

    def work(number):
        if number == 0:
            beside.wait(10)
            raise KeyError
        beside.set()
        outcomes.append("started")
        for _ in range(2000):
            pause.wait(0.005)
            stop_if_abandoned()
        outcomes.append("finished")

    with pytest.raises(KeyError):
        list(threaded_map(work, range(50), 2))
    assert outcomes in (["started"], ["started"] * 2)
