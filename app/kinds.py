"""The tasks that the service offers. A line here gives a task its route, its jobs and its schema."""

from dataclasses import dataclass
from typing import Any

from solvers import contracts, control, mdp, options
from solvers.core.result import Result
from solvers.core.task import Task
from solvers.sweeps import Sweep


@dataclass(frozen=True)
class Kind:
    name: str
    summary: str
    task: Task[Any, Any]

    @property
    def family(self) -> str:
        return self.name.partition(".")[0]

    @property
    def route(self) -> str:
        return "/v1/" + self.name.replace(".", "/")


KINDS = {
    kind.name: kind
    for kind in [
        Kind("mdp.solve", "Solve an MDP, with a proven error bound", mdp.solve),
        Kind("mdp.evaluate", "Value a given policy beside the optimum", mdp.evaluate),
        Kind("mdp.bounds", "Bound a policy's distance from the optimum", mdp.bounds),
        Kind("mdp.approximate", "Solve an MDP through a smaller one", mdp.approximate),
        Kind("mdp.learn", "Learn a policy from a simulator or a log", mdp.learn),
        Kind("options.price", "Price one option", options.price),
        Kind("options.bounds", "Bound an option's price from both sides", options.bounds),
        Kind("options.chain", "Price a sheet of vanilla options", options.chain),
        Kind("contracts.value", "Value any dated contract with decisions", contracts.value),
        Kind("control.solve", "Find a policy for a problem stated in formulas", control.solve),
        Kind("control.bounds", "Bound a control policy's distance from the optimum", control.bounds),
    ]
}

SWEEP = "sweep"  # The kind of a job that runs one of those tasks many times. It has no route of its own.
RESULT_TYPES: dict[str, type[Result]] = {name: kind.task.result_type for name, kind in KINDS.items()} | {
    SWEEP: Sweep
}
