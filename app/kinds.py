"""The tasks that the service offers. A line here gives a task its route, its jobs and its schema."""

from dataclasses import dataclass
from typing import Any

from solvers import control, mdp, options
from solvers.core.task import Task


@dataclass(frozen=True)
class Kind:
    name: str
    summary: str
    task: Task[Any, Any]

    @property
    def route(self) -> str:
        return "/v1/" + self.name.replace(".", "/")


KINDS = {
    kind.name: kind
    for kind in [
        Kind("mdp.solve", "Solve an MDP, with a proven error bound", getattr(mdp, "solve", None)),
        Kind("mdp.evaluate", "Value a given policy beside the optimum", getattr(mdp, "evaluate", None)),
        Kind("mdp.bounds", "Bound a policy's distance from the optimum", getattr(mdp, "bounds", None)),
        Kind("mdp.approximate", "Solve an MDP through a smaller one", getattr(mdp, "approximate", None)),
        Kind("mdp.learn", "Learn a policy from a simulator or a log", getattr(mdp, "learn", None)),
        Kind("options.price", "Price one option", getattr(options, "price", None)),
        Kind("options.bounds", "Bound an option's price from both sides", getattr(options, "bounds", None)),
        Kind("options.chain", "Price a sheet of vanilla options", getattr(options, "chain", None)),
        Kind(
            "control.solve", "Find a policy for a problem stated in formulas", getattr(control, "solve", None)
        ),
        Kind(
            "control.bounds",
            "Bound a control policy's distance from the optimum",
            getattr(control, "bounds", None),
        ),
    ]
    if isinstance(kind.task, Task)
}
