"""Tables and arrays as people have them."""

import numpy as np
import orjson
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

from solvers.core.arrays import to_json
from solvers.core.errors import InputError
from solvers.mdp import ArraysModel, FiniteMdp, evaluate, solve
from tests.solvers.mdp.oracles import MACHINE, Small, discounted, table

WIDE = {"state": ["good", "good", "worn"], "action": ["run", "maintain", "repair"], "cost": [1, 2, 5]}
SHARES = [0.7, 0.9, 0.5], [0.3, 0.1, 0.5]
BEST = [23.170732, 28.04878]
LONG = {
    name: [row[name] for row in table(MACHINE)["transitions"]] for name in table(MACHINE)["transitions"][0]
}


def solved(transitions, criterion=None, **fields):
    """Go through the stored form of the request, as the service does."""
    model = {"type": "table", "transitions": transitions, **fields}
    request = solve.request_type.parse({"model": model, "criterion": criterion or discounted()})
    result = solve.run(request)
    assert solve(**orjson.loads(to_json(request.model_dump()))).values.tolist() == result.values.tolist()
    return result


@pytest.mark.parametrize("frame", [dict, pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(
    "headers", [("good", "worn"), ("Good", "WORN"), ("to good", "to worn"), ("P(good)", "P(worn)")]
)
def test_a_column_for_each_next_state(headers, frame):
    result = solved(frame(WIDE | dict(zip(headers, SHARES, strict=True)) | {"crew": [7, 8, 9]}))
    assert result.values == pytest.approx(BEST)
    assert result.ignored_columns == ["crew"]


@pytest.mark.parametrize("seed", range(6))
def test_wide_tables_of_numbered_states(seed):
    small = Small(seed, size=5)
    states, actions = np.divmod(np.arange(10), 2)
    columns = {"state": states - 2, "action": actions, "reward": small.rewards[states, actions]}
    for state in range(small.count):
        columns[f"{state - 2}.0"] = [
            share or None for share in small.probabilities[states, actions, state].tolist()
        ]
    result = solved(columns, terminal_states=list(range(3, small.count - 2)))
    assert result.values == pytest.approx(small.best(small.discounted), abs=1e-6)


def test_thirds_and_labels_that_are_written_as_decimals():
    rows = {"state": ["0.0", "0.0", "1.0"], "action": [1.0, 1.0, 1.0], "next_state": [0, 1, "1"]}
    result = solved(rows | {"probability": ["1/3", "2/3", 1], "reward": [3, 3, 0]})
    assert result.values == pytest.approx([3 / 0.7, 0])
    assert result.act([0, 1.0, "1.0"]).values == pytest.approx([3 / 0.7, 0, 0])


@pytest.mark.parametrize(
    ("transitions", "fields", "words"),
    [
        (WIDE | {"good": SHARES[0], "scrapped": SHARES[1]}, {}, "no state is called 'scrapped'"),
        (WIDE | {"good": SHARES[0], "scrapped": SHARES[1]}, {"normalize": True}, "'scrapped'"),
        (WIDE | {"good": [0, 1, 1], "worn": [0, 0, 0]}, {}, "'run' sum to 0"),
        (WIDE | {"good": SHARES[0], "to good": SHARES[1]}, {}, "one to one"),
        (WIDE | {"becomes": WIDE["state"], "odds": [1] * 3}, {}, "'becomes' to 'next_state', 'odds' to"),
        (WIDE, {}, "'next_state', 'probability' .or a column of probabilities for each"),
        (
            {"from": [0], "move": [0], "to": [0], "p": [1]},
            {},
            "'state', 'action', 'next_state', 'probability', 'reward' or",
        ),
        (
            {"wear": ["a"], "action": [0], "cost": [1], "a": [1]},
            {},
            "the column 'state'. .*'wear' to 'state'",
        ),
    ],
)
def test_what_would_be_misread_is_refused(transitions, fields, words):
    with pytest.raises(InputError, match=words):
        solved(transitions, **fields)


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("scale", [1, 100])
def test_several_cases_in_one_table_are_not_pooled(normalize, scale):
    one = pl.DataFrame(LONG).with_columns(pl.col("probability") * scale, note=pl.lit("x"))
    sites = pl.concat(one.with_columns(Site=pl.lit(site)) for site in ("north", "south"))
    with pytest.raises(InputError, match="each value of 'Site', so"):
        solved(sites, normalize=normalize)
    with pytest.raises(InputError, match="'Site' and 'year'"):
        solved(pl.concat(sites.with_columns(year=year) for year in (1, 2)), normalize=normalize)
    wide = pl.DataFrame(WIDE | {"good": SHARES[0], "worn": SHARES[1]})
    with pytest.raises(InputError, match="'model'"):
        solved(pl.concat(wide.with_columns(model=model) for model in (1, 2)), normalize=normalize)


def test_counts_are_pooled_and_their_deviations_left_alone():
    rows = {
        "state": ["up", "up", "up", "down"],
        "action": ["run"] * 4,
        "next_state": ["up", "up", "down", "down"],
    }
    rows |= {"probability": [50, 40, 10, 20], "deviation": [0.05, 0, 0.05, 0], "cost": [0, 0, 0, 10]}
    model = {"type": "table", "transitions": rows | {"year": [1, 2, 2, 2]}, "normalize": True}
    result = solve(model=model, criterion=discounted(), uncertainty={"type": "interval"})
    assert result.values == pytest.approx([0.9 * 0.15 * 100 / (1 - 0.9 * 0.85), 100])
    assert result.ignored_columns == ["year"]


def test_every_table_of_a_request_is_reported():
    note = {"note": ["x"]}
    model = table(
        MACHINE, overrides=pl.DataFrame({"state": ["worn"], "action": ["repair"], "cost": [6]} | note)
    )
    ends = pd.DataFrame({"state": ["worn"], "cost": [3]} | note)
    result = evaluate(
        model=model,
        criterion={"type": "finite_horizon", "horizon": 1, "terminal_values": ends},
        policy=pd.DataFrame({"state": ["good", "worn"], "action": ["run", None], "note": ["x", "y"]}),
        scenarios={"table": {"state": ["good"], "action": ["run"], "scenario": ["low"], "cost": [0]} | note},
    )
    assert result.values[0] == pytest.approx([0.9, 7.5])
    assert sorted(use.ignored_columns for use in result.tables) == [[]] + [["note"]] * 4


RUN = {"state": "good", "action": "run"}
REPAIR = {"state": "worn", "action": "repair", "cost": 5}


@pytest.mark.parametrize(
    "overrides",
    [
        [RUN | {"cost": 3}],
        [
            RUN | {"cost": 3},
            *(REPAIR | {"next_state": state, "probability": 0.5} for state in ("good", "worn")),
        ],
        [RUN | {"cost": 3}, REPAIR | {"good": 0.5, "worn": 0.5}],
        [RUN | {"cost": 1, "worn": 1}],
    ],
)
def test_an_override_may_give_only_a_cost(overrides):
    uneven = LONG | {"cost": [0, 2, 2, 2, 4, 6]}
    assert solved(uneven, overrides=overrides).values == pytest.approx([24.21875, 28.90625])


def test_a_new_cost_is_paid_on_each_outcome():
    model = table(
        [(0, 0, 0, 0.5, 0, 0.5), (0, 0, 0, 0.5, 2, 0.5)], overrides=[{"state": 0, "action": 0, "cost": 1}]
    )
    assert solve(
        model=model, criterion=discounted(), uncertainty={"type": "interval"}
    ).values == pytest.approx([10])


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ([RUN | {"action": "fly", "cost": 3}], "no action 'fly'"),
        ([RUN | {"cost": 3}] * 2, "only row"),
        ([RUN | {"cost": 3}, RUN | {"cost": 3, "next_state": "good", "probability": 1}], "only row"),
        ([RUN | {"cost": 3, "goes": "worn", "p": 1}], "'next_state', 'probability'"),
        ([RUN | {"cost": 3, "next_state": "worn"}], "'probability'"),
        ([RUN | {"reward": 3}], "'cost', like the model"),
    ],
)
def test_unclear_overrides_are_refused(overrides, words):
    with pytest.raises(InputError, match=f"/model/overrides: .*{words}"):
        solved(LONG, overrides=overrides)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("layout", ["state_action_next", "action_state_next"])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_arrays_with_rewards_in_any_shape(seed, layout, is_sparse):
    small, generator = Small(seed, terminal_count=0, widths=(2, 3)), np.random.default_rng(seed)
    name, sign = ("costs", -1) if seed % 2 else ("rewards", 1)

    def laid_out(array):
        array = array if layout == "state_action_next" else array.swapaxes(0, 1)
        return list(map(sparse.csr_matrix, array)) if is_sparse else array

    by_next, by_state = generator.normal(size=(4, 2, 4)), generator.normal(size=4)
    means = (small.probabilities * by_next).sum(axis=2)
    barred, barred_by_next = means.copy(), by_next.copy()
    barred[0, 0] = barred_by_next[0, 0] = -np.inf
    model = {"type": "arrays", "layout": layout, "probabilities": laid_out(small.probabilities)}
    for given, rewards in [
        (laid_out(sign * by_next), means),
        (sign * by_state, np.tile(by_state, (2, 1)).T),
        (sign * barred, barred),
        (laid_out(sign * barred_by_next), barred),
    ]:
        small.rewards = np.maximum(rewards, -1e6)
        result = solve(model=model | {name: given}, criterion=discounted())
        assert sign * result.values == pytest.approx(small.best(small.discounted), abs=1e-6)


def test_sparse_matrices_stay_sparse():
    size = 100_000
    moves = (sparse.eye_array(size), sparse.eye_array(size, format="csr")[np.zeros(size, int)])
    model = ArraysModel(layout="action_state_next", probabilities=moves, rewards=1.0 * (np.arange(size) == 0))
    assert solve(model=model, criterion=discounted()).values[:3] == pytest.approx([10, 9, 9])


def test_null_rewards_by_next_state():
    model = {
        "type": "arrays",
        "layout": "state_action_next",
        "probabilities": [[[0.5, 0.5], [0, 1]], [[0, 1]] * 2],
    }
    result = solve(
        model=model | {"rewards": [[[2, 0], None], [[None, 1], [None, 1]]]}, criterion=discounted()
    )
    assert result.values == pytest.approx([10, 10])
    for rewards, words in [
        ([[[2, None], None], [[0, 1]] * 2], "/rewards/0/0/1"),
        ([[1, np.inf]] * 2, "finite"),
    ]:
        with pytest.raises(InputError, match=words):
            solve(model=model | {"rewards": rewards}, criterion=discounted())


def test_a_pair_worth_minus_infinity_is_left_out():
    model = FiniteMdp.from_pairs([0, 0, 1], [0, 1, 0], [[0, 0], [0, 1], [0, 1]], [-np.inf, 10, -1])
    assert solve(model=model, criterion=discounted()).values == pytest.approx([1, -10])


def test_no_discount_points_to_total():
    with pytest.raises(InputError, match=r"/criterion/discount: .*`total`"):
        solve(model=table(MACHINE), criterion=discounted(1))
