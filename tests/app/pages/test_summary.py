import re

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from app.pages.outline import outline
from app.pages.summary import SummaryTable, ceiling, estimate_text, interval_text, percent
from solvers.core.estimates import Estimate

AMOUNTS = st.floats(-1e300, 1e300, allow_subnormal=False)


def read(text):
    return float(text.replace(",", ""))


@given(AMOUNTS.map(abs))
def test_a_printed_bound_still_holds(bound):
    assert bound <= read(ceiling(bound)) <= 1.1 * bound


@given(AMOUNTS, st.floats(0, 1e9))
def test_a_printed_interval_still_holds(low, share):
    high = min(low + abs(low) * share, 1e300)
    assume(low < high)
    start, end = map(read, re.fullmatch("between (.+) and (.+)", interval_text(low, high)).groups())
    assert start <= low and high <= end
    assert end - start <= 1.2 * (high - low) + 1e-9 * abs(low)


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (4.477812, 0.000412, "4.47781 ± 0.00041"),
        (4.477812, 0, "4.47781"),
        (1234567.8, 4321, "1,234,600 ± 4,300"),
        (-1e-7, 0.01, "0.000 ± 0.010"),
        (1.23456e-20, 2.5e-23, "1.2346e-20 ± 2.5e-23"),
    ],
)
def test_an_estimate_keeps_its_meaningful_digits(value, error, text):
    assert estimate_text(Estimate(value=value, std_error=error)) == text


def test_a_near_miss_does_not_read_as_all():
    assert [percent(share) for share in (1, 0.95, 1 - 1e-6)] == ["100%", "95%", "99.9999%"]


def test_a_table_lines_its_numbers_up_and_says_what_it_leaves_out():
    columns = {"state": np.arange(1000), "value": np.resize([10.5, np.nan, 0.125, 3e-9], 1000)}
    table = SummaryTable.of("States", columns)
    assert [row[1] for row in table.rows[:4]] == ["10.500", "–", "0.125", "3e-9"]
    assert table.is_numeric == [True, True] and table.note == "The first 10 of 1,000 rows."


def test_a_policy_for_some_dozens_of_states_is_shown_whole():
    table = SummaryTable.of("States", {"state": np.arange(50)})
    assert len(table.rows) == 50 and not table.note


def test_a_large_request_is_cut_down():
    model = {"cube": np.ones((50, 50, 50)).tolist(), "type": "arrays", "blocked": [], "normalize": False}
    shown = outline({"model": model, "by_label": dict.fromkeys(map(str, range(10_000)), 0), "seed": None})
    assert [path for path, _ in shown["model"]] == ["type", "cube", "normalize"]
    assert "9,940 more" in str(shown["by_label"]) and "seed" not in shown and len(str(shown)) < 4000
