"""What Q-learning returns, in the user's labels and sign."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field

from solvers.core.arrays import NULLABLE_NUMBER, FloatArray, Floats, FloatTable, Ints, Labels, nested
from solvers.core.labels import Label
from solvers.core.result import Record
from solvers.mdp.results.policy_result import PolicyResult

MOST_UNTRIED = 1000  # Enough to act on, while the result stays small.


class LearningCurve(Record):
    """Values are means over the states in which episodes begin, at time 0, in reward or cost."""

    steps: Ints = Field(description="The steps taken so far, at each point of the curve.")
    mean_reward: Floats = Field(description="The reward or cost per step since the point before.")
    value: Floats = Field(description="What the learner thinks the start is worth.")
    policy_value: Floats | None = Field(
        description="What its policy is really worth there. Null for a log or a large model."
    )
    states_visited: Ints = Field(description="The number of states reached so far.")


class UntriedPair(Record):
    state: Label = Field(description="The state's label.")
    action: Label = Field(description="The action that was never taken in it.")


class Learned(PolicyResult):
    """Learned action values and their greedy policy, graded where there is a model to grade them by."""

    headline = ("loss", "start_value", "accuracy", "error_bound", "converged", "steps")

    actions: Labels = Field(description="The actions' labels, in the order of the columns of `q`.")
    q: Annotated[FloatTable, nested(NULLABLE_NUMBER, 2, 3)] = Field(
        description="The learned reward or cost of each action, as `[state][action]`; for a finite horizon, "
        "`[time][state][action]`. Null where the model has no such action, or the log never took it."
    )
    steps: int = Field(description="The number of steps taken.")
    states_visited: int = Field(description="The number of states that were reached.")
    visits: Ints = Field(description="The number of steps taken from each state.")
    untried_count: int = Field(description="The number of pairs of a state and an action never tried.")
    untried: list[UntriedPair] = Field(description=f"The first {MOST_UNTRIED:,} of those pairs.")
    assumed_terminal: Labels = Field(
        description="The states that the log enters but never leaves, which count as terminal."
    )
    learning_curve: LearningCurve = Field(description="How learning progressed.")
    converged: bool | None = Field(
        default=None,
        description="Whether every value is proven to be within `tolerance` of the optimum: for a log, that "
        "of its own frequencies.",
    )
    policy_values: FloatTable | None = Field(
        default=None,
        description="Given a model, what `policy` is really worth, laid out like `values`. Under `total`, "
        "null where it pays for ever, or never ends from a state that could.",
    )
    error_bound: float | None = Field(
        default=None, description="Given a model, no entry of `values` is further than this from the optimum."
    )
    loss: float | None = Field(
        default=None,
        description="Given a model, the most by which `policy_values` falls short of the optimum, in reward "
        "or cost; null if that is infinite, or if the policy is too slow to end.",
    )
    accuracy: float | None = Field(
        default=None, description="Given a model, the share of states whose action is optimal."
    )

    @property
    def start_value(self) -> float:
        """What the learner believes that the start is worth."""
        return float(self.learning_curve.value[-1])

    def columns(self) -> dict[str, Any]:
        by_action: FloatArray = np.moveaxis(self.q, -1, 0)
        q = {f"q_{action}": column for action, column in zip(self.actions, by_action, strict=True)}
        return super().columns() | {"policy_value": self.policy_values} | q
