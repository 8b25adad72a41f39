"""Leaving a city of 256 cells: clusters of states, and their repair as streets and exits close and open.

Run it with `python examples/city.py`. Each event is what `POST /v1/jobs/{id}/derive` does with a patch.
"""

from collections.abc import Iterator

from solvers.mdp import Approximation, approximate

CITY = {"type": "grid", "rows": 16, "columns": 16, "exits": [[0, 0], [15, 15]]}
# The first two blocks force a detour: from the cell 1,2 the shortest way out now starts away from the exit.
EVENTS: list[tuple[str, dict[str, object]]] = [
    ("block 0,2", {"blocked": [[0, 2]]}),
    ("block 1,1", {"blocked": [[0, 2], [1, 1]]}),
    ("close the exit 15,15", {"exits": [[0, 0]]}),
    ("block 2,1", {"blocked": [[0, 2], [1, 1], [2, 1]]}),
    ("free 0,2", {"blocked": [[1, 1], [2, 1]]}),
    ("reopen the exit 15,15", {"exits": [[0, 0], [15, 15]]}),
    ("free 1,1", {"blocked": [[2, 1]]}),
    ("free 2,1", {"blocked": []}),
]


def solve(
    city: dict[str, object], gamma: float, refine: bool, parent: Approximation | None = None
) -> Approximation:
    method = {
        "type": "aggregation",
        "clustering": {"type": "support_vector", "gamma": gamma},
        "refine": refine,
    }
    return approximate(model=city, criterion={"type": "total"}, method=method, compare=True, parent=parent)


def study() -> Iterator[tuple[str, Approximation]]:
    result = solve(CITY, 50, refine=False)
    yield "narrow kernel, gamma 50", result
    yield "wide kernel, gamma 2", solve(CITY, 2, refine=False)
    yield "wide kernel, refined", solve(CITY, 2, refine=True)
    city = CITY
    for name, patch in EVENTS:
        city = city | patch
        result = solve(city, 50, refine=True, parent=result)
        yield name, result


def main() -> None:
    print(f"{'':<26}states  clusters  accuracy   reach  error bound  time ratio  without clustering")
    for name, result in study():
        print(
            f"{name:<26}{len(result.states):>6}{result.cluster_count:>10}{result.accuracy:>10.3f}{result.reach:>8.3f}"
            f"{result.error_bound:>13.1e}{result.time_ratio:>12.1f}{result.time_ratio_without_clustering:>20.1f}"
        )


if __name__ == "__main__":
    main()
