import numpy as np
import pytest
from scipy.optimize import linprog

from solvers.core.errors import InputError
from solvers.mdp import Solution, evaluate, solve
from tests.solvers.mdp.oracles import METHODS, Small, discounted

ROAD = {
    "type": "table",
    "measures": ["repairs", "seals"],
    "transitions": {
        "state": ["good", "good", "good", "worn"],
        "action": ["leave", "leave", "seal", "repair"],
        "next_state": ["good", "worn", "good", "good"],
        "count": [80, 20, 30, 10],
        "cost": [0, 0, 2, 10],
        "repairs": [0, 0, 0, 1],
        "seals": [0, 0, 1, 0],
    },
}
FINITE = {"type": "finite_horizon", "horizon": 4, "discount": 0.9}
CRITERIA = [discounted(), FINITE, {"type": "total"}, {"type": "average"}]


def road(*limits, criterion=None, **fields):
    return solve(model=ROAD, criterion=criterion or discounted(), start="good", limits=list(limits), **fields)


class Limited(Small):
    """A small model with three measures, and the occupancy program of its limits."""

    def __init__(self, seed, criterion, size=5, scale=1.0):
        is_total = criterion["type"] == "total"
        super().__init__(seed, (-3, -2, -1, 0, 1.5), 1 if is_total else seed % 2, size, 3)
        generator = self.generator = np.random.default_rng([seed, 1])
        if is_total:
            self.probabilities[:size] *= 0.8
            self.probabilities[:size, :, size] += 0.2
        self.criterion, self.sign, self.scale = criterion, (-1) ** (seed // 2), scale
        self.measures = generator.integers(0, 4, (3, *self.rewards.shape)) * 1.0
        self.measures[:, size:] = 0
        self.start = np.eye(self.count)[0] if seed % 3 else generator.dirichlet(np.ones(self.count))
        self.final = np.append(generator.normal(size=size), np.zeros(self.count - size))

    def request(self):
        model, criterion = self.spec(self.sign) | {"measures": ["a", "b", "c"]}, self.criterion
        for row in model["transitions"]:
            row |= dict(zip("abc", self.scale * self.measures[:, row["state"], row["action"]], strict=True))
        if "horizon" in criterion:
            criterion = criterion | {"terminal_values": self.by_label(self.sign * self.final)}
        return {"model": model, "criterion": criterion, "start": self.by_label(self.start)}

    def by_label(self, numbers):
        return {str(state): number for state, number in enumerate(numbers.tolist())}

    def drawn_limits(self):
        """Near the amounts of some policy, so that most can be met and many bind."""
        policy = dict(enumerate(self.generator.integers(0, 3, self.size).tolist()))
        table = {"state": list(policy), "action": list(policy.values())}
        measures, limits = evaluate(**self.request(), policy=table).measures, []
        for name in "abc"[: self.generator.integers(1, 4)]:
            side, factor = self.generator.choice(["max", "max", "min"]), self.generator.choice([0.8, 1, 1.1])
            limit, amount = {"measure": name}, measures[name].value
            if "horizon" in self.criterion and self.generator.random() < 0.6:
                limit["periods"] = "each" if self.generator.random() < 0.5 else [3, 1]
                amount = np.mean(measures[name].by_period)
            limits.append(limit | {side: float(round(factor * amount / self.scale, 2) * self.scale)})
        return limits

    def program(self, limits):
        """Return the best reward, or None if no policy is within the limits."""
        kind, discount = self.criterion["type"], self.criterion.get("discount", 1)
        moves, own = self.probabilities.reshape(-1, self.count), np.repeat(np.eye(self.count), 3, axis=0)
        totals, inflow, rewards = np.ones(1), self.start, self.rewards.ravel()
        if kind == "finite_horizon":
            totals = discount ** np.arange(horizon := self.criterion["horizon"])
            flow = np.kron(np.eye(horizon), own.T) - np.kron(np.eye(horizon, k=-1), moves.T)
            inflow = np.kron(np.eye(horizon)[0], self.start)
        elif kind == "average":  # Kallenberg's program, which holds for several closed classes too.
            flow = np.block([[(own - moves).T, 0 * own.T], [own.T, (own - moves).T]])
            totals, inflow = np.array([1, 0]), np.append(0 * self.start, self.start)
        else:
            flow, inflow = (own - discount * moves).T[: self.size], self.start[: self.size]
        gains = np.kron(totals, rewards)
        if kind == "finite_horizon":
            gains[-len(moves) :] += discount**horizon * moves @ self.final
        rows, bounds = [], []
        for limit in limits:
            periods = limit.get("periods")
            weights = (
                [totals]
                if periods is None
                else np.eye(horizon)[slice(None) if periods == "each" else periods]
            )
            for side, sign in ("max", 1), ("min", -1):
                for each in weights if side in limit else ():
                    rows.append(sign * np.kron(each, self.measures["abc".index(limit["measure"])].ravel()))
                    bounds.append(sign * limit[side] / self.scale)
        found = linprog(-gains, rows, bounds, flow, inflow, options={"primal_feasibility_tolerance": 1e-10})
        return -found.fun if found.status == 0 else None


def check_against_program(small, **fields):
    limits = small.drawn_limits()
    best = small.program(limits)
    try:
        result = solve(**small.request(), limits=limits, **fields)
    except InputError as error:
        if best is None:
            assert "meets" in str(error)
        else:
            assert small.criterion["type"] == "average" and "closed classes" in str(error)
        return "refused" if best is None else "split"
    low, high = result.interval
    assert result.converged and high - low <= 1e-6
    assert low - 1e-9 <= small.sign * best <= high + 1e-9
    assert low <= result.start_value <= high
    again = evaluate(**small.request(), policy=Solution.load(*result.dump()))
    assert again.start_value == pytest.approx(result.start_value, abs=2e-6)
    for limit, price in zip(limits, result.shadow_prices, strict=True):
        found, periods = again.measures[limit["measure"]], limit.get("periods")
        amounts = (
            found.value if periods is None else found.by_period[slice(None) if periods == "each" else periods]
        )
        side, slack = "max" if "max" in limit else "min", 2e-6 * max(small.scale, 1)
        assert np.all((amounts - limit[side]) * (1 if side == "max" else -1) <= slack)
        # The best reward is concave in the limit, so no chord beats its price.
        for step in -0.01, 0.01:
            moved = [
                each | {side: limit[side] + step * small.scale} if each is limit else each for each in limits
            ]
            if (other := small.program(moved)) is not None:
                assert other <= best + small.sign * np.sum(price) * step * small.scale + 2e-6
    return "mixed" if result.mixing_count else "pure"


@pytest.mark.parametrize("criterion", CRITERIA, ids=lambda criterion: criterion["type"])
def test_random_models_agree_with_the_occupancy_program(criterion):
    endings = [check_against_program(Limited(seed, criterion)) for seed in range(24)]
    assert {"mixed", "pure", "refused"} <= set(endings)


@pytest.mark.parametrize("scale", [1e-8, 1e7])
def test_the_units_of_a_measure_do_not_matter(scale):
    assert "mixed" in [check_against_program(Limited(seed, discounted(), scale=scale)) for seed in range(8)]


@pytest.mark.parametrize("method", METHODS, ids=str)
def test_the_road_by_hand(method):
    # Leaving it costs 900/59 with 90/59 repairs, and sealing costs 20 with none.
    result = road({"measure": "repairs", "max": 1}, method=method)
    assert result.start_value == pytest.approx(20 - 28 / 9, abs=1e-6)
    assert result.shadow_prices == [pytest.approx(-28 / 9)]
    assert result.mixed == {"good": pytest.approx({"leave": 50 / 81, "seal": 31 / 81})}
    assert 1 - 1e-6 < result.measures["repairs"].value <= 1
    assert result.policy.tolist() == ["leave", "repair"]


def test_a_limit_of_zero_forbids_and_prices_the_first_unit():
    result = road({"measure": "repairs", "max": 0})
    assert result.converged and result.mixed == {} and result.policy[0] == "seal"
    assert result.shadow_prices == [pytest.approx(-28 / 9)]


def test_a_slack_limit_has_no_price_and_a_range_has_that_of_its_binding_end():
    result = road({"measure": "seals", "max": 50}, {"measure": "repairs", "min": 0.5, "max": 1})
    assert result.shadow_prices == [0, pytest.approx(-28 / 9)]
    assert road({"measure": "repairs", "min": 1, "max": 1}).start_value == pytest.approx(20 - 28 / 9)


def test_rates_are_limited_per_unit_of_time():
    rows = {
        "state": ["up", "up", "down"],
        "action": ["fast", "slow", "fix"],
        "next_state": ["down", "down", "up"],
    }
    rows |= {"rate": [2, 0.5, 4], "reward_rate": [30, 10, 0], "failures": [1, 1, 0]}
    model, limits = (
        {"type": "table", "transitions": rows, "measures": ["failures"]},
        [{"measure": "failures", "max": 1}],
    )
    result = solve(model=model, criterion={"type": "average"}, start="up", limits=limits)
    # One failure a unit of time leaves it up for 3/4 of the time: 5/12 fast and 1/3 slow.
    assert result.start_value == pytest.approx(30 * 5 / 12 + 10 / 3, abs=1e-6)
    assert result.mixed["up"]["fast"] == pytest.approx(5 / 9)


def test_limits_hold_on_a_model_that_changes_with_time():
    model = {
        "type": "formula",
        "state": {"s": {"min": 0, "max": 0}},
        "actions": {"a": {"min": 0, "max": "min(t, 1)"}},
    }
    model |= {"next": {"s": "s"}, "reward": "a * t", "measures": {"used": "a"}}
    request = {"model": model, "criterion": {"type": "finite_horizon", "horizon": 4}, "start": "s=0"}
    result = solve(**request, limits=[{"measure": "used", "max": 1.25}])
    assert result.start_value == pytest.approx(3.5, abs=1e-6) and result.shadow_prices == [pytest.approx(2)]
    assert result.mixed == [{}, {}, {"s=0": pytest.approx({"a=0": 0.75, "a=1": 0.25})}, {}]
    assert evaluate(**request, policy=result.table()).start_value == pytest.approx(3.5, abs=1e-6)
    assert result.table()["a"].tolist() == [0, 0, 0, 1, 1, None]


def forks(rows, criterion, limit):
    names = ["state", "action", "next_state", "reward", "used"]
    table = [dict(zip(names, row, strict=True)) | {"probability": 1} for row in rows]
    model = {"type": "table", "transitions": table, "measures": ["used"]}
    model["terminal_states"] = ["end"] * any(row[2] == "end" for row in rows)
    return solve(model=model, criterion={"type": criterion}, start="s", limits=[{"measure": "used"} | limit])


def test_a_mixture_of_closed_classes_is_found_if_a_policy_can_make_it():
    ends = [("a", "stay", "a", 1, 1), ("b", "stay", "b", 0, 0)]
    result = forks([("s", "left", "a", 0, 0), ("s", "right", "b", 0, 0), *ends], "average", {"max": 0.3})
    assert result.converged and result.mixed["s"]["left"] == pytest.approx(0.3)
    with pytest.raises(InputError, match="closed classes"):
        forks([("s", "stay", "s", 1, 1), ("s", "leave", "b", 0, 0), ends[1]], "average", {"max": 0.3})


def test_a_trap_does_not_meet_a_limit_under_total():
    rows = [("s", "dear", "end", -5, 1), ("s", "cheap", "end", -1, 3), ("s", "fall", "pit", 0, 0)]
    rows.append(("pit", "stay", "pit", -1, 0))
    assert forks(rows, "total", {"max": 2}).start_value == pytest.approx(-3, abs=1e-6)
    with pytest.raises(InputError, match=r"the least that 'used' can come to is 1\."):
        forks(rows, "total", {"max": 0.5})
    with pytest.raises(InputError, match="unbounded"):
        forks([("s", "go", "end", -1, 0), ("s", "wait", "s", -1, 1)], "total", {"min": 2})


@pytest.mark.parametrize("criterion", [discounted(), FINITE], ids=["endless", "finite"])
def test_the_mixture_is_carried(criterion):
    result = road({"measure": "repairs", "max": 0.3}, criterion=criterion)
    time = next(t for t, mixed in enumerate(result.mixed) if mixed) if criterion is FINITE else None
    mixed = result.mixed if time is None else result.mixed[time]
    assert result.act(["worn", "good"], time).mixed == [{"repair": 1}, mixed["good"]]
    for policy in result, result.table():
        again = evaluate(model=ROAD, criterion=criterion, start="good", policy=policy)
        assert again.measures["repairs"].value == pytest.approx(0.3, abs=1e-6)
        assert again.table()["probability"] == pytest.approx(result.table()["probability"], nan_ok=True)


@pytest.mark.parametrize(
    ("limits", "fields", "message"),
    [
        (
            [{"measure": "repairs", "min": 2}],
            {},
            "/limits/0/min: .*most that 'repairs' can come to is 1.52542",
        ),
        ([{"measure": "repairs", "max": -1e-9}], {}, "least that 'repairs' can come to is 0"),
        ([{"measure": "repairs", "max": 0.5}, {"measure": "seals", "max": 1}], {}, "together.*'seals' at"),
        ([{"measure": "repairs", "min": 0.3, "periods": [1]}], {"criterion": FINITE}, "in period 1 is 0.2"),
        (
            [{"measure": "repairs", "min": 0.3, "periods": [1, 2]}],
            {"criterion": FINITE},
            "period is 0.166667",
        ),
        ([{"measure": "spend", "max": 1}], {}, "/limits/0/measure: .*'repairs', 'seals'"),
        ([{"measure": "seals"}], {}, "`max` or a `min`"),
        ([{"measure": "seals", "min": 2, "max": 1}], {}, "at most `max`"),
        ([{"measure": "seals", "max": 1, "periods": "each"}], {}, "finite_horizon"),
        ([{"measure": "seals", "max": 1, "periods": [4]}], {"criterion": FINITE}, "the last is 3"),
        (
            [{"measure": "seals", "max": 1, "periods": "each"}],
            {"criterion": FINITE | {"horizon": 2000}},
            "at most 200",
        ),
        ([{"measure": "seals", "max": 1}], {"uncertainty": {"type": "sampling"}}, "`uncertainty`"),
    ],
)
def test_refusals_name_the_cause(limits, fields, message):
    with pytest.raises(InputError, match=message):
        road(*limits, **fields)


def test_limits_need_a_start():
    with pytest.raises(InputError, match="needs a `start`"):
        solve(model=ROAD, criterion=discounted(), limits=[{"measure": "seals", "max": 1}])
