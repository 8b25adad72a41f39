"""Reports on the shapes of result that the examples do not reach."""

import re
from html import unescape
from xml.etree import ElementTree

import numpy as np
import orjson
import pytest

from app.catalog import examples
from app.kinds import KINDS
from app.pages.plots import draw, mdp, options
from app.pages.plots.chart import distinct_labels
from app.pages.plots.maps import Plane
from app.pages.summaries import summarise
from solvers.core.arrays import to_json
from tests.app.pages import real_size
from tests.requests import SOLVE, annuity, discounted, machine, put

TOTAL, HORIZON = {"criterion": {"type": "total"}}, {"criterion": {"type": "finite_horizon", "horizon": 3}}
AMERICAN = {"type": "american"}
STAY = {"state": ["good", "worn"], "action": ["maintain", "repair"]}
WALLED = {"type": "grid", "rows": 1, "columns": 4, "exits": [[0, 0]], "blocked": [[0, 2]]}
THREE_MEANS = {"type": "aggregation", "clustering": {"type": "kmeans", "clusters": 3}, "refine": False}
ODD_LABELS = ["$a^$", "_b", "\x00\x1b", "東京", "]]></svg>", "x" * 10_000]


def ring(labels, actions=None, reward=1.0):
    """Each state has one action, which leads to the next."""
    rewards = reward * np.linspace(0, 1, len(labels))
    columns = {"state": labels, "action": actions or labels, "next_state": [*labels[1:], labels[0]]}
    return discounted(columns | {"probability": [1] * len(labels), "reward": rewards.tolist()}, 0.5)


def option(payoff=None, market=None, **changes):
    request = put() | {"method": {"type": "auto"}, "seed": 1}
    request["option"] |= changes | {"payoff": payoff or request["option"]["payoff"]}
    request["market"] = market if "type" in (market or {}) else request["market"] | (market or {})
    return request


def sheet(expiries):
    rows = [{"strike": strike, "expiry": expiry} for strike in (90, 100, -1) for expiry in expiries]
    defaults = {"type": "put", "spot": 100, "rate": 0.03, "volatility": 0.2, "exercise": "european"}
    return {"rows": rows, "defaults": defaults}


def stored(kind, body):
    """Return the request and the result as the service would keep them."""
    task = KINDS[kind].task
    request = task.request_type.parse(body)
    return orjson.loads(to_json(request.model_dump())), task.result_type.load(*task.run(request).dump())


CASES = {
    "odd labels": ("mdp.solve", ring(ODD_LABELS), "The optimal expected reward", ["Values", "Policy"]),
    "odd labels in time": ("mdp.solve", ring(ODD_LABELS) | HORIZON, "reward", ["Values at time 0", "Policy"]),
    "many actions in time": ("mdp.solve", ring([1, 2, 4, *range(9, 40)]) | HORIZON, "reward", ["Policy"]),
    "many actions": ("mdp.solve", ring(list(range(1500))), "reward", ["Policy"]),
    "poor rule": (
        "options.price",
        option() | {"method": {"type": "lsm", "regressor": {"type": "polynomial", "degree": 0}}},
        "No fit brought the exercise rule's shortfall within the target",
        ["Exercise boundary"],
    ),
    "huge": ("mdp.solve", ring([1, 2], reward=1e300), "tolerance of 1e-6 was not reached", ["Values"]),
    "tiny": ("mdp.solve", annuity(1e-300), "reward is 2e-300.", ["Values"]),
    "average": (
        "mdp.solve",
        ring([1, 2]) | {"criterion": {"type": "average"}},
        "per step is 0.5.",
        ["Values"],
    ),
    "walled in": ("mdp.solve", {"model": WALLED} | TOTAL, "No end is reached from '0,3'", ["The city"]),
    "all exits": (
        "mdp.solve",
        {"model": WALLED | {"columns": 1, "blocked": []}} | TOTAL,
        "No state",
        ["The city"],
    ),
    "endless policy": (
        "mdp.evaluate",
        {
            "model": WALLED | {"blocked": []},
            "policy": {"state": ["0,1", "0,2", "0,3"], "action": ["east"] * 3},
        }
        | TOTAL,
        "its loss is infinite",
        ["The city", "Where the policy spends its time"],
    ),
    "fixed policy in time": (
        "mdp.evaluate",
        machine() | HORIZON | {"policy": STAY},
        "not in 'good'",
        ["Values at time 0"],
    ),
    "learning in time": (
        "mdp.learn",
        machine() | HORIZON | {"steps": 5000, "seed": 1},
        "2 of 2 states",
        ["Visited states"],
    ),
    "clusters without a map": (
        "mdp.approximate",
        examples()["machine_replacement"].request | {"method": THREE_MEANS, "seed": 1},
        "8 states were reduced to 3 clusters",
        ["Cluster sizes"],
    ),
    "european": (
        "options.price",
        option(exercise={"type": "european"}),
        "European put is worth 3.84431.",
        ["Payoff and value"],
    ),
    "expiring": (
        "options.price",
        option(expiry=0, exercise=AMERICAN),
        "is worth 4.",
        ["Payoff and value"],
    ),
    "call": (
        "options.price",
        option({"type": "call", "strike": 36}, {"dividend_yield": 0.1}),
        "Bermudan call",
        ["Exercise boundary"],
    ),
    "formula": (
        "options.price",
        option({"type": "formula", "formula": "log(s / 30)"}),
        "Bermudan option",
        ["Payoff and value"],
    ),
    "some rows fail": ("options.chain", sheet([1, 2]), "4 of 6 options priced", ["Prices"]),
    "many expiries": ("options.chain", sheet(range(1, 13)), "12 rows met an error", ["Prices"]),
    "every row fails": ("options.chain", sheet([-1]), "0 of 3 options priced", []),
}


@pytest.mark.filterwarnings("error", "ignore:Glyph")
@pytest.mark.parametrize("name", CASES)
def test_words_and_plots(name):
    kind, body, words, titles = CASES[name]
    request, result = stored(kind, body)
    summary = summarise(kind, result, request)
    assert words in " ".join([summary.answer, *summary.warnings, *summary.certificate])
    plots = draw(kind, result, request)
    assert set(titles) <= {plot.title for plot in plots}
    for plot in plots:
        text = "".join(ElementTree.fromstring(plot.svg).itertext())
        assert "mathdefault" not in text and len(plot.svg) < 200_000


def test_exercise_on_the_eve_of_a_dividend_is_visible():
    market = {"dividends": [{"time": 0.5, "amount": 3}]}
    request, result = stored(
        "options.price", option({"type": "call", "strike": 30}, market, exercise=AMERICAN)
    )
    _, boundary = options.price(result, request)
    marked = [time for line in boundary.axes.lines if line.get_marker() == "o" for time in line.get_xdata()]
    assert any(time == pytest.approx(0.5, abs=1e-3) for time in marked)


def test_odd_labels_are_drawn_as_they_are(server):
    report = server.client.get(f"/v1/jobs/{server.run(SOLVE, ring(ODD_LABELS))['id']}/report")
    drawn = set(map(unescape, re.findall(r"<text[^>]*>([^<]*)</text>", report.text)))
    assert {"$a^$", "_b", r"\x00\x1b", "東京", "]]></svg>", "x" * 23 + "…"} <= drawn
    assert report.headers["content-security-policy"].startswith("default-src 'none'")


@pytest.mark.parametrize(
    "request_",
    [
        ring(list(range(60_000)), ["on", "off"] * 30_000),
        {"model": WALLED | {"rows": 300, "columns": 300}} | TOTAL,
    ],
    ids=["table", "city"],
)
def test_a_large_result_is_summarised(server, request_):
    report = server.client.get(f"/v1/jobs/{server.run(SOLVE, request_)['id']}/report").text
    assert "states: the first and the last" in report or "states: from the least" in report
    assert "<svg" in report and len(report) < 500_000


def test_a_task_without_words_of_its_own_shows_its_table():
    result = KINDS["mdp.solve"].task(**machine())
    assert summarise("mdp.new", result, {}).tables[0].rows[0][:2] == ["good", "run"]
    assert draw("mdp.new", result, {}) == []


def test_labels_can_be_told_apart():
    stem = "Rotterdam\xa0plant, compressor line "
    labels = [f"{stem}{line}, which was last serviced in {year}" for line in "AB" for year in (2021, 2022)]
    for given in (labels, labels[::2], [*labels, "short", "a\xa0b"]):
        shown = distinct_labels(given)
        assert len(set(shown)) == len(given) and max(map(len, shown)) <= 28 and "\\" not in "".join(shown)


def test_a_large_map_keeps_a_thin_wall_and_drops_a_blocked_exit():
    request, result = stored("mdp.solve", real_size.THIN_WALL)
    plane = Plane.of(result.states, request["model"])
    walls = np.argwhere(plane.cells < 0) * plane.strides
    assert walls.tolist() == [[150, column] for column in range(20, 300, 2)]
    assert plane.exits.tolist() == [[0, 0]]


def test_every_bad_row_is_named_under_its_cause():
    request, result = stored("options.chain", real_size.four_smiles())
    errors = summarise("options.chain", result, request).tables[0]
    assert [int(count) for _, count, _ in errors.rows] == [20, 19, 19]
    named = re.findall(r"row (\d+): BAD", " ".join(rows for *_, rows in errors.rows))
    assert sorted(map(int, named)) == list(range(1, 59))


def test_the_headline_loss_is_the_peak_of_its_plot():
    rows = [("a", "stay", "a", 0), ("b", "cash", "a", 100), ("b", "idle", "a", 0)]
    table = [
        dict(zip(("state", "action", "next_state", "reward"), row, strict=True), probability=1)
        for row in rows
    ]
    policy = [
        {"time": time, "state": "b", "action": "idle" if time in (1, 2) else "cash"} for time in range(4)
    ]
    policy += [{"time": time, "state": "a", "action": "stay"} for time in range(4)]
    body = discounted(table) | {"criterion": {"type": "finite_horizon", "horizon": 4}, "policy": policy}
    request, result = stored("mdp.evaluate", body)
    summary = summarise("mdp.evaluate", result, request)
    assert "by up to 100" in summary.answer
    assert summary.certificate[:3] == [
        "It loses most from state 'b' in period 1.",
        "From period 0 it loses at most 0.",
        "It errs in periods 1 to 2.",
    ]
    chart = next(
        chart for chart in mdp.evaluation(result, request) if "largest loss from any" in chart.caption
    )
    assert max(bar.get_height() for bar in chart.axes.patches) == 100


def test_a_saved_report_has_no_links(server):
    path, browser = real_size.report_path(server, "what-if"), {"Accept": "text/html,*/*"}
    assert "<a " in server.client.get(path, headers=browser).text
    for saved in (server.client.get(path), server.client.get(f"{path}?download=true", headers=browser)):
        assert "<a " not in saved.text and "derived from" in saved.text
