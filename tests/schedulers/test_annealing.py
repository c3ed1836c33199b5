import pytest

from seqloom.schedulers.annealing import kl_weight


def curve(shape, points, wait=0.0, ramp=0.5):
    return [kl_weight(progress, shape=shape, wait=wait, ramp=ramp, cycles=4) for progress in points]


def test_each_shape_goes_from_zero_to_one():
    assert curve("none", [0, 1]) == [1, 1]
    assert curve("linear", [0, 0.2, 0.45, 0.7, 1], wait=0.2) == pytest.approx([0, 0, 0.5, 1, 1])
    first, early, middle, late, last = curve("sigmoid", [0, 0.125, 0.25, 0.375, 0.5])
    assert (first, middle, last, early + late) == (0, 0.5, 1, pytest.approx(1)) and 0 < early < 0.1
    assert curve("cyclical", [n / 16 for n in range(17)]) == [0, 0.5, 1, 1] * 4 + [1]
