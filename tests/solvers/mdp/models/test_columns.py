"""Tables with `time`, `done`, `count` and `rate`, beside the same models stated without them."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.optimize import linprog

from solvers.core.errors import InputError
from solvers.mdp import approximate, bounds, evaluate, learn, solve
from tests.solvers.mdp.oracles import METHODS, Small, discounted

AVERAGE, TOTAL = {"type": "average"}, {"type": "total"}
ROAD = {
    "state": ["good", "good", "good", "worn"],
    "action": ["leave", "leave", "seal", "repair"],
    "next_state": ["good", "worn", "good", "good"],
    "count": [80, 20, 30, 10],
    "cost": [0, 0, 2, 10],
}
PUMP = {"state": ["up", "down"], "action": ["run", "fix"], "next_state": ["down", "up"], "rate": [1, 4]}
PUMP |= {"cost": [5, 0], "cost_rate": [0, 20]}
BONUS = {"time": [None, 1], "state": ["s", "s"], "action": ["go", "go"], "next_state": ["s", None]}
BONUS |= {"probability": [1, 1], "reward": [1, 5], "done": [0, 1]}


def table(transitions, **fields):
    return {"type": "table", "transitions": transitions, **fields}


def periods(horizon, **fields):
    return {"type": "finite_horizon", "horizon": horizon, **fields}


def timed_and_unrolled(seed, horizon=3):
    """Action 0 has usual rows, which some periods replace, and action 1 exists only in some periods."""
    generator, timed, unrolled = np.random.default_rng(seed), [], []
    usual = [row for row in Small(seed, terminal_count=0).spec()["transitions"] if row["action"] == 0]
    for time in range(horizon + 1):
        own = Small(100 * seed + time + 1, terminal_count=0).spec()["transitions"]
        is_kept = generator.random((4, 2)) < 0.6
        own = [row for row in own if is_kept[row["state"], row["action"]]]
        timed += [row | {"time": time} for row in own]
        for row in own + [row for row in usual if not is_kept[row["state"], 0]] if time < horizon else []:
            unrolled.append(
                row | {"state": f"{row['state']}@{time}", "next_state": f"{row['next_state']}@{time + 1}"}
            )
    return table(usual + timed), table(unrolled, terminal_states=[f"{state}@{horizon}" for state in range(4)])


def by_time(unrolled, horizon=3):
    return unrolled.values[
        unrolled.state_index.find([f"{s}@{t}" for t in range(horizon + 1) for s in range(4)])
    ]


@pytest.mark.parametrize(
    "uncertainty", [None, {"type": "interval"}, {"type": "l1", "radius": 0.3, "stance": "best"}]
)
@pytest.mark.parametrize("seed", range(6))
def test_time_is_the_period_made_part_of_the_state(seed, uncertainty):
    timed, unrolled = timed_and_unrolled(seed)
    request = {"model": timed, "criterion": periods(3, discount=0.9), "uncertainty": uncertainty}
    whole = {"model": unrolled, "criterion": discounted(), "uncertainty": uncertainty}
    result = solve(**request)
    assert result.values.ravel() == pytest.approx(by_time(solve(**whole)), abs=2e-6)
    assert evaluate(**request, policy=result).loss == pytest.approx(0, abs=1e-12)
    pairs = sorted({(row["state"], row["action"]) for row in unrolled["transitions"]})
    policy = pd.DataFrame(pairs, columns=["state", "action"])
    policy["probability"] = 1 / policy.groupby("state")["action"].transform("size")
    by_period = policy.assign(time=policy["state"].str[-1].astype(int), state=policy["state"].str[0])
    mixed = evaluate(**request, policy=by_period)
    assert mixed.values.ravel() == pytest.approx(by_time(evaluate(**whole, policy=policy)), abs=2e-6)
    assert mixed.long_run_distribution is None and "period to period" in mixed.long_run_reason


@pytest.mark.parametrize("seed", range(4))
def test_scenarios_hold_in_every_period(seed):
    timed, unrolled = timed_and_unrolled(seed)
    prices = [
        {"state": 1, "action": 0, "scenario": name, "reward": pay} for name, pay in (("a", 3), ("b", -3))
    ]
    copies = [row | {"state": f"1@{time}"} for row in prices for time in range(3)]
    request = {"model": timed, "criterion": periods(3, discount=0.9), "scenarios": {"table": prices}}
    result, whole = (
        solve(**request),
        solve(model=unrolled, criterion=discounted(), scenarios={"table": copies}),
    )
    assert result.values.ravel() == pytest.approx(by_time(whole), abs=2e-6)
    assert evaluate(**request, policy=result).values == pytest.approx(result.values)


STAGES = {
    "time": [0, 0, 0, 1, 1, 2],
    "state": ["seed", "seed", "seed", "pilot", "pilot", "plant"],
    "action": ["fund", "fund", "drop", "build", "sell", "run"],
    "next_state": ["pilot", None, None, "plant", None, "nowhere"],
    "probability": [0.6, 0.4, 1, 1, 1, 0.5],
    "reward": [-10, -10, 0, -5, 22, 1],
    "done": [False, True, True, False, True, False],
}


def test_a_state_may_act_in_some_periods_only():
    request = {"model": table(STAGES), "criterion": periods(2, terminal_values={"plant": 40})}
    result = solve(**request)
    expected = np.array([[11, np.nan, np.nan], [np.nan, 35, np.nan], [0, 0, 40]])
    assert result.values == pytest.approx(expected, nan_ok=True)
    assert result.policy.tolist() == [["fund", None, None], [None, "build", None]]
    assert (result.start_value, len(result.unreachable)) == (11, 0)
    graded = evaluate(**request, policy={"seed": "fund", "pilot": "sell"})
    assert (graded.start_value, graded.loss, graded.differing_states.tolist()) == (
        pytest.approx(3.2),
        13,
        ["pilot"],
    )
    gap = bounds(**request, policy={"seed": "fund", "pilot": "sell"}, start="seed", seed=0)
    assert gap.interval[0] == pytest.approx(3.2) and gap.interval[1] >= 11
    with pytest.raises(InputError, match=r"/start: .*'pilot' has no action at time 0"):
        solve(**request, start="pilot")
    with pytest.raises(InputError, match=r"'s' has no action at time 1, but .* at time 0 leads"):
        solve(model=table(BONUS | {"time": [0, 2]}), criterion=periods(3))


@pytest.mark.parametrize(
    ("edit", "values"),
    [
        ({}, [6, 5, 1, 0]),
        ({"overrides": [{"state": "s", "action": "go", "reward": 2}]}, [4, 2, 2, 0]),
        ({"overrides": [{"state": "s", "action": "go", "reward": 2, "time": 0}]}, [7, 5, 1, 0]),
        (
            {"overrides": [{"state": "s", "action": "go", "next_state": "s", "probability": 1, "reward": 2}]},
            [6, 4, 2, 0],
        ),
        ({"overrides": BONUS | {"time": [1, 2], "reward": [3, 4]}}, [8, 7, 4, 0]),
    ],
)
def test_overrides_follow_time(edit, values):
    assert solve(model=table(BONUS, **edit), criterion=periods(3)).values.ravel().tolist() == values


@pytest.mark.parametrize(
    "criterion", [discounted(), TOTAL, AVERAGE, periods(3, terminal_values=[1, 2, 3, 4])]
)
@pytest.mark.parametrize("seed", range(4))
def test_done_is_a_terminal_state_that_no_result_shows(seed, criterion):
    stated = Small(seed, rewards=(-2, -1), terminal_count=1, widths=(3, 4)).spec()
    rows = [
        row | {"done": row["next_state"] == 4, "next_state": row["next_state"] % 4}
        for row in stated["transitions"]
    ]
    longer = criterion | {"terminal_values": [1, 2, 3, 4, 0]} if "horizon" in criterion else criterion
    policy = dict.fromkeys("0123", 0)
    tasks = [(solve, {}), (evaluate, {"policy": policy}), (approximate, {"seed": 0, "compare": True})]
    for task, fields in tasks + [(learn, {"seed": 0, "steps": 1000})] * (criterion != AVERAGE):
        ended, whole = (
            task(model=table(rows), criterion=criterion, **fields),
            task(model=stated, criterion=longer, **fields),
        )
        assert ended.states.tolist() == [0, 1, 2, 3]
        assert ended.values == pytest.approx(whole.values[..., :4], abs=2e-6)
        assert {len(cells) % 4 for cells in ended.table().values()} == {0}
        with pytest.raises(InputError, match="no state '4'"):
            ended.act([4], 0)


def test_done_in_a_wide_table_an_override_and_natures_choice():
    wide = {
        "state": ["a", "a"],
        "action": ["stay", "quit"],
        "a": [1, None],
        "reward": [1, 20],
        "Done": ["no", "YES"],
    }
    assert solve(model=table(wide), criterion=discounted()).values.tolist() == pytest.approx([20])
    scrap = [
        {"state": "worn", "action": "scrap", "next_state": None, "probability": 1, "cost": 1, "done": True}
    ]
    result = solve(
        model=table(ROAD, overrides=scrap), criterion=discounted(), uncertainty={"type": "sampling"}
    )
    assert result.policy.tolist() == ["leave", "scrap"]
    assert result.robustness.worst_case_probabilities.next_state.tolist() == ["good", "worn", None]


def test_a_log_takes_counts_and_ends():
    log = {"state": [0, 0, 0, 1], "action": [0] * 4, "next_state": [0, 0, 7, 1], "reward": [1, 0, 9, 9]}
    log |= {"count": [3, 1, 0, 0], "terminated": [0, 1, 0, 0], "time": [5, 6, 7, 8]}
    result = learn(experience=pd.DataFrame(log), criterion=discounted(), seed=0)
    assert result.states.tolist() == [0] and result.ignored_columns == ["time"]
    assert result.values == pytest.approx([0.75 / (1 - 0.9 * 0.75)], abs=0.01)


def counted(seed):
    small = Small(seed, terminal_count=0, widths=(1, 2, 3))
    generator, rows = np.random.default_rng(seed), []
    for row in small.spec()["transitions"]:
        size = row.pop("probability"), row.pop("deviation")
        rows += [
            row | {"count": int(count)} for count in generator.multinomial(1 + 20 * size[0] // 1, [0.5, 0.5])
        ]
    return [*rows, rows[0] | {"reward": -9, "count": 0}]


@pytest.mark.parametrize("stance", ["worst", "best"])
@pytest.mark.parametrize("seed", range(6))
def test_sampling_fills_clopper_pearson_intervals(seed, stance):
    rows = counted(seed)
    pooled = (
        pd.DataFrame(rows).groupby(["state", "action", "next_state", "reward"])["count"].sum().reset_index()
    )
    pairs = dict(list(pooled.groupby(["state", "action"])))
    level = 1 - 0.1 / sum(len(pair) for pair in pairs.values() if len(pair) > 1)
    uncertainty, direction = (
        {"type": "sampling", "confidence": 0.9, "stance": stance},
        1 if stance == "worst" else -1,
    )
    result = solve(model=table(rows), criterion=discounted(), uncertainty=uncertainty, method=METHODS[seed])
    backed_up = np.full(4, -np.inf)
    for (state, _), pair in pairs.items():
        limits = [tuple(stats.binomtest(k, pair["count"].sum()).proportion_ci(level)) for k in pair["count"]]
        scores = pair["reward"] + 0.9 * result.values[pair["next_state"]]
        found = linprog(direction * scores, A_eq=np.ones((1, len(pair))), b_eq=[1], bounds=limits)
        backed_up[state] = max(backed_up[state], direction * found.fun)
    assert result.values == pytest.approx(backed_up, abs=1e-6)


def test_the_worst_case_holds_over_the_data():
    generator, truth, held = np.random.default_rng(0), table(ROAD), 0
    for worn in generator.binomial(12, 0.2, 60).tolist():
        model = table(ROAD | {"count": [12 - worn, worn, 3, 1], "cost": [0, 0, 6, 10]})
        found = solve(model=model, criterion=discounted(), uncertainty={"type": "sampling"})
        truth["transitions"] = ROAD | {"cost": [0, 0, 6, 10]}
        held += (
            evaluate(model=truth, criterion=discounted(), policy=found).values <= found.values + 1e-5
        ).all()
    assert held >= 57


def test_a_grid_takes_a_deviation():
    city = {"type": "grid", "rows": 1, "columns": 2, "exits": [[0, 1]], "slip": 0.4, "deviation": 0.05}
    for uncertainty, leaves in (({"type": "interval"}, 0.65), ({"type": "budget", "budget": 1}, 0.675)):
        result = solve(model=city, criterion=discounted(), uncertainty=uncertainty)
        assert result.values[0] == pytest.approx(1 / (1 - 0.9 * (1 - leaves)))
    with pytest.raises(InputError, match=r"/model/deviation: .* above 0\.1"):
        solve(model=city | {"deviation": 0.11}, criterion=discounted())


@pytest.mark.parametrize("seed", range(6))
def test_rates_solve_the_continuous_equations(seed):
    small, generator = Small(seed, terminal_count=0, widths=(2, 3, 4)), np.random.default_rng(seed)
    rates = small.probabilities * 10 ** generator.uniform(-1, 3, (4, 2, 1))
    rates[:, :, 0] += 0.5  # So that every policy has one closed class.
    by_event = generator.normal(size=rates.shape)
    rows = [
        {"state": s, "action": a, "next_state": t, "rate": rates[s, a, t], "reward": by_event[s, a, t]}
        | ({"reward_rate": small.rewards[s, a]} if t == 0 else {})
        for s, a, t in np.argwhere(rates).tolist()
    ]
    flows, values, gains = small.rewards + (rates * by_event).sum(axis=2), [], []
    for policy in small.policies():
        moves, paid = rates[range(4), policy], flows[range(4), policy]
        generator_matrix = moves - np.diag(moves.sum(axis=1))
        values.append(np.linalg.solve(-math.log(0.95) * np.eye(4) - generator_matrix, paid))
        gains.append(np.linalg.solve(np.column_stack([np.ones(4), -generator_matrix[:, 1:]]), paid)[0])
    result = solve(model=table(rows), criterion=discounted(0.95), method=METHODS[seed])
    assert np.abs(result.values - np.max(values, axis=0)).max() <= result.error_bound + 1e-8 <= 1.01e-6
    graded = evaluate(model=table(rows), criterion=AVERAGE, policy=dict.fromkeys("0123", 0))
    assert (graded.gain, graded.optimal_gain) == pytest.approx((gains[0], max(gains)), abs=1e-6)
    assert graded.converged and approximate(model=table(rows), criterion=AVERAGE).gain == pytest.approx(
        max(gains), abs=1e-6
    )


def test_rates_are_edited_and_reported_in_time():
    faster = [{"state": "down", "action": "rush", "next_state": "up", "rate": 9, "cost_rate": 30}]
    result = solve(model=table(PUMP, overrides=faster), criterion=AVERAGE)
    assert result.gain == pytest.approx(0.9 * 5 + 0.1 * 30)
    assert result.margin[1] == pytest.approx(20 - 4 * 2.5 - 7.5)
    dearer = [{"state": "down", "action": "fix", "cost_rate": 45}]
    assert solve(model=table(PUMP, overrides=dearer), criterion=AVERAGE).gain == pytest.approx(13)
    ending = table(PUMP | {"done": [0, 1]})
    result = solve(
        model=ending, criterion=TOTAL, method={"type": "linear_program", "state_weights": {"up": 1}}
    )
    assert [*result.values, *result.occupancy] == pytest.approx([10, 5, 1, 0.25])


@pytest.mark.parametrize(
    ("task", "fields", "words"),
    [
        (solve, {"model": table(BONUS)}, "'time'.*finite_horizon"),
        (
            solve,
            {"model": table(BONUS | {"time": [None, 1.5]}), "criterion": periods(3)},
            "row 2, 'time' is '1.5'",
        ),
        (solve, {"model": table(BONUS | {"time": [2024, 2025]}), "criterion": periods(3)}, "from 0"),
        (learn, {"model": table(BONUS), "criterion": periods(3)}, "`learn`.*`time`"),
        (approximate, {"model": table(BONUS), "criterion": periods(3)}, "`approximate`.*`time`"),
        (solve, {"model": table(ROAD | {"done": [0, 0, "maybe", 1]})}, "row 3, 'done' is 'maybe'"),
        (solve, {"model": table(ROAD | {"count": [0, 0, 1, 1]})}, "counts of .*'leave' sum to 0"),
        (
            solve,
            {"model": table(ROAD | {"count": [0.5, 1, 1, 1]}), "uncertainty": {"type": "sampling"}},
            "whole",
        ),
        (
            solve,
            {"model": table(ROAD | {"probability": [0.8, 0.2, 1, 1]}), "uncertainty": {"type": "sampling"}},
            "`sampling`.*`count`",
        ),
        (solve, {"model": table(PUMP), "criterion": periods(3)}, "`rate`.*finite_horizon"),
        (solve, {"model": table(PUMP), "uncertainty": {"type": "l1", "radius": 1}}, "`rate`.*`uncertainty`"),
        (solve, {"model": table(PUMP), "scenarios": {"table": []}}, "`rate`.*`scenarios`"),
        (solve, {"model": table(PUMP), "criterion": discounted(0)}, "above 0"),
        (learn, {"model": table(PUMP)}, "`rate`.*`learn`"),
        (learn, {"experience": PUMP}, "`rate`.*`learn`"),
        (
            solve,
            {"model": table(PUMP | {"state": ["up"] * 2, "action": ["run"] * 2, "next_state": ["up"] * 2})},
            "both 0 and 20",
        ),
        (solve, {"model": table(PUMP | {"reward_rate": [1, 1]})}, "has both"),
        (solve, {"model": table(ROAD, overrides=PUMP | {"state": ["good"] * 2})}, "like the model"),
    ],
)
def test_what_does_not_fit_is_refused_by_name(task, fields, words):
    with pytest.raises(InputError, match=words):
        task(**{"criterion": discounted()} | fields)


@pytest.mark.parametrize("weight", ["count", "rate"])
@pytest.mark.parametrize("twin", ["Run", "run.", "ｒｕｎ"])
def test_a_label_in_two_spellings_does_not_split_its_rows(weight, twin):
    rows = {
        "state": ["s", "s"],
        "action": ["run", twin],
        "next_state": ["s", "s"],
        weight: [3, 1],
        "cost": [0, 4],
    }
    with pytest.raises(InputError, match="spelled almost alike"):
        solve(model={"type": "table", "transitions": rows}, criterion={"type": "average"})
