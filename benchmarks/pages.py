"""Reports on the largest results, and the command line's start."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import show, timed
from tests.requests import SOLVE, discounted
from tests.servers import Server


def city(states: int) -> dict[str, Any]:
    side = round(states**0.5)
    model = {"type": "grid", "rows": side, "columns": side, "exits": [[0, 0], [side - 1, side // 2]]}
    return {"model": model, "criterion": {"type": "total"}}


def random_table(states: int) -> dict[str, Any]:
    """Two actions in each state, sent inline: the report then reads a large request too."""
    generator = np.random.default_rng(0)
    columns = {
        "state": np.repeat(np.arange(states), 2),
        "action": np.tile(["stay", "move"], states),
        "next_state": generator.integers(states, size=2 * states),
        "probability": np.ones(2 * states),
        "reward": generator.random(2 * states).round(3),
    }
    return discounted({name: cells.tolist() for name, cells in columns.items()})


def main(states: int = 1_000_000) -> None:
    command = [Path(sys.executable).with_name("snell"), "--help"]
    seconds, _ = timed(partial(subprocess.run, command, capture_output=True, check=True))
    show("snell --help", f"{seconds:.2f} s", "under 0.5 s", seconds < 0.5)
    for name, request in (("city", city), ("inline table", random_table)):
        # A new service each time: the first report loads the result and imports Matplotlib.
        with tempfile.TemporaryDirectory() as folder, Server(folder) as server:
            job = server.run(SOLVE, request(states))
            fetch = partial(server.client.get, f"/v1/jobs/{job['id']}/report")
            first, page = timed(fetch, repeats=1, warm_up=False)
            later, _ = timed(fetch, repeats=3, warm_up=False)
        megabytes = len(page.raise_for_status().content) / 1e6
        figure = f"{first:.2f} s at first, then {later:.2f} s; {megabytes:.2f} MB"
        show(f"report, {states:,} states ({name})", figure, "under 3 s, 2 MB", first < 3 and megabytes < 2)


if __name__ == "__main__":
    main()
