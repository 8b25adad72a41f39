import pytest

from solvers.core.estimates import Bounds, CrossedBoundsError, Estimate, Goal, run_size


def between(lower, upper, std_error):
    sides = [Estimate(value=value, std_error=std_error) for value in (lower, upper, upper - lower)]
    return Bounds.between(*sides, confidence=0.95, target_width=None)


def test_each_end_moves_out_by_its_own_error():
    assert between(1, 2, 0.1).interval == pytest.approx([0.804, 2.196], abs=1e-3)


def test_bounds_that_cross_within_noise_give_an_interval_that_holds_both():
    assert between(1.5, 1, 0.1).interval == pytest.approx([0.804, 1.696], abs=1e-3)
    assert between(1 + 1e-12, 1, 0).interval == [1, 1 + 1e-12]


@pytest.mark.parametrize("std_error", [0, 0.1])
def test_bounds_that_cross_by_more_than_noise_are_a_bug(std_error):
    with pytest.raises(CrossedBoundsError, match="bug"):
        between(2, 1, std_error)


def test_a_run_meets_each_goal_unless_that_takes_more_than_it_is_worth():
    assert run_size(2, Goal(0.25, 1000)) == 64
    assert run_size(2, Goal(0.25, 1000), Goal(0, 500)) == 500
    assert run_size(0, Goal(0, 1000), fewest=10) == 10
