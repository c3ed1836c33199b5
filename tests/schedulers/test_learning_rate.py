import pytest

from seqloom.schedulers.learning_rate import rate_factor


@pytest.mark.parametrize(
    ("decay", "halfway"), [("linear", 0.5), ("cosine", 0.5), ("constant", 1), ("inverse_sqrt", (10 / 61) ** 0.5)]
)
def test_the_rate_warms_up_then_decays_and_never_reaches_zero(decay, halfway):
    factors = [rate_factor(done, 110, decay=decay, warmup=10) for done in range(111)]
    assert factors[:10] == pytest.approx([step / 10 for step in range(1, 11)])
    assert factors[60] == pytest.approx(halfway)
    assert factors[10:] == sorted(factors[10:], reverse=True)
    assert factors[-1] > 0


def test_a_budget_of_one_update_trains_at_the_full_rate():
    assert rate_factor(0, 1, decay="linear", warmup=None) == 1
