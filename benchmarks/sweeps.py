"""Sweeps beside a loop over the library, and how parts scale over a cluster."""

import sys
import tempfile
from functools import partial
from typing import Any

import numpy as np

from benchmarks.harness import show, timed
from benchmarks.service import megabytes, sampling, serving
from solvers import options
from tests.requests import PRICE, desk_chain, put
from tests.servers import DaskCluster, Server, eventually

AMERICAN = put() | {"method": {"type": "auto"}}
AMERICAN["option"]["exercise"] = {"type": "american"}


def ladder(spots: int, volatilities: int) -> dict[str, Any]:
    spot, volatility = np.linspace(25, 55, spots).tolist(), np.linspace(0.1, 0.6, volatilities).tolist()
    return {"vary": {"/market/spot": spot, "/market/volatility": volatility}}


def sweep_route(server: Server, request: dict[str, Any]) -> str:
    return f"/v1/jobs/{server.run(PRICE, request)['id']}/sweep"


def light() -> None:
    def loop() -> list[float]:
        spots, volatilities = ladder(50, 20)["vary"].values()
        markets = (AMERICAN["market"] | {"spot": s, "volatility": v} for s in spots for v in volatilities)
        return [options.price(**AMERICAN | {"market": market}).price for market in markets]

    with serving() as server:
        route = sweep_route(server, AMERICAN)
        ours, job = timed(partial(server.run, route, ladder(50, 20)), 7)
        theirs, prices = timed(loop, 7)
        assert [row["figures"]["price"] for row in job["result"]["rows"]] == prices
        figure = f"{ours:.2f} s over HTTP; {theirs:.2f} s in a loop over the library"
        show("1,000 variants of an American put", figure, "no longer", ours <= theirs)
        before = megabytes(server)
        with sampling(lambda: megabytes(server), 0.2) as memory:
            seconds, job = timed(
                partial(server.submit, route, ladder(500, 200), wait=300, result=False), 1, False
            )
        assert job["figures"] == {"variant_count": 100_000, "error_count": 0, "converged": True}
        gain = max(memory) - before
        show("100,000 variants", f"{seconds:.0f} s; all processes gain {gain:.0f} MB", "bounded", gain < 1000)


def scaling() -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        DaskCluster(folder) as cluster,
        Server(folder, environment=cluster.environment, scheduler=cluster.address, workers=2) as server,
    ):
        route = sweep_route(server, put(count=50, paths=400_000) | {"seed": 1})
        cases = {
            "40 simulated variants": partial(server.run, route, ladder(10, 4)),
            "a chain of 8,000 rows with dividends": partial(
                server.run, "/v1/options/chain", desk_chain(8000)
            ),
        }
        runs = {}
        for count in (2, 1):
            eventually(lambda count=count: server.client.get("/health").json()["workers"] == count)
            runs[count] = {
                name: timed(case, 1 if count == 1 else 2, warm_up=count == 2) for name, case in cases.items()
            }
            cluster.workers[-1].kill()
        for name in cases:
            (one, alone), (two, shared) = runs[1][name], runs[2][name]
            assert alone["result"] == shared["result"]
            figure = f"{one / two:.2f}× ({one:.1f} s, then {two:.1f} s)"
            show(f"{name}, on two Dask workers", figure, "≥ 1.8×", one >= 1.8 * two)


def main(words: list[str]) -> None:
    for benchmark in (light, scaling):
        if not words or benchmark.__name__ in words:
            benchmark()


if __name__ == "__main__":
    main(sys.argv[1:])
