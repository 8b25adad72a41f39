"""Draws each kind of result. A kind that is not listed here has no plots."""

import threading
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from app.pages.plots import bounds, chains, contracts, control, mdp, options, sweeps
from app.pages.plots.chart import Chart, Plot
from solvers.core.result import Result

_CHARTS: dict[str, Callable[[Any, Any], Iterable[Chart]]] = {
    "mdp.solve": mdp.solution,
    "mdp.evaluate": mdp.evaluation,
    "mdp.bounds": bounds.of_mdp,
    "mdp.approximate": mdp.approximation,
    "mdp.learn": mdp.learning,
    "options.price": options.price,
    "options.bounds": options.bounds,
    "options.chain": chains.chain,
    "contracts.value": contracts.value,
    "control.solve": control.solution,
    "control.bounds": control.bounds,
    "sweep": sweeps.sweep,
}
_ONE_AT_A_TIME = threading.Lock()  # Matplotlib is not safe across threads.


def draw(kind: str, result: Result, request: Any) -> list[Plot]:
    with _ONE_AT_A_TIME, np.errstate(all="ignore"):
        charts = list(_CHARTS[kind](result, request)) if kind in _CHARTS else []
        if sum(not chart.is_wide for chart in charts) % 2 and charts[-1].axes.get_aspect() == "auto":
            charts[-1].widen()  # It would stand alone in its row.
        return [chart.plot() for chart in charts]
