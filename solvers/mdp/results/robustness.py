"""What planning for uncertainty buys, and what it costs."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from pydantic import Field

from solvers.core.arrays import Floats, FloatTable, Labels, LabelTable
from solvers.core.result import Record
from solvers.mdp.exact.optimum import Optimum
from solvers.mdp.models.criteria import FiniteHorizon
from solvers.mdp.models.finite import members
from solvers.mdp.problem import Policy, Problem
from solvers.mdp.results.policy_result import in_user_sign


class NatureChoice(Record):
    """Columns, with a row for each outcome of each action of the policy (at time 0 of a finite horizon)."""

    scenario: Labels | None = Field(default=None, description="The scenario, if there are any.")
    state: Labels = Field(description="The state's label.")
    action: Labels = Field(description="The action's label.")
    next_state: Labels = Field(description="The successor's label.")
    probability: Floats = Field(description="The probability that nature gives this outcome.")
    nominal_probability: Floats = Field(description="The probability that the model states.")

    @classmethod
    def against(cls, problem: Problem, found: Optimum) -> Self:
        model, staging = problem.model, problem.staging
        values = found.values[1] if isinstance(problem.criterion, FiniteHorizon) else found.values
        chosen = staging.lift_pairs(found.pairs[0] if problem.varies_in_time(found.pairs) else found.pairs)
        chosen = chosen[: staging.node_count]
        _, rows = problem.bellman.reply(staging.lift(values, problem.bellman.discount), chosen)
        pairs = staging.lower_pairs(chosen).ravel()
        _, outcomes = members(model.first_outcome, pairs[pairs >= 0])
        nodes = np.repeat(np.arange(len(pairs)), np.diff(rows.first_outcome))
        return cls(
            scenario=None
            if problem.scenarios is None
            else problem.scenarios.names[nodes // model.state_count],
            state=model.states[nodes % model.state_count],
            action=model.action_labels(pairs[nodes]),
            next_state=model.states[model.successors[outcomes]],
            probability=rows.probabilities,
            nominal_probability=model.probabilities[outcomes],
        )


class Robustness(Record):
    """Values are laid out like the result's own, which are those of its policy against nature."""

    worst_case_probabilities: NatureChoice = Field(
        description="What nature chooses against the result's policy; for it, under the `best` stance."
    )
    values_if_nominal: FloatTable = Field(
        description="What the result's policy is worth if the stated probabilities are right."
    )
    nominal_policy: LabelTable = Field(description="The best policy for the stated probabilities.")
    nominal_values: FloatTable = Field(description="What that policy is worth if they are right.")
    nominal_policy_worst_case: FloatTable = Field(
        description="What that policy is worth against nature; with it, under the `best` stance."
    )

    @classmethod
    def of(cls, problem: Problem, policy: Policy, found: Optimum, tolerance: float) -> Self:
        """`found` holds the policy's values against nature."""
        nominal = replace(problem, uncertainty=None)
        trusting = nominal.solve(tolerance)
        is_same = isinstance(policy, np.ndarray) and np.array_equal(trusting.pairs, policy)
        unharmed = trusting if is_same else nominal.evaluate(policy, tolerance)
        exposed = found if is_same else problem.evaluate(trusting.pairs, tolerance)

        def shown(optimum: Optimum) -> Any:
            return in_user_sign(problem.model, problem.scenario_mean(optimum.values))

        return cls(
            worst_case_probabilities=NatureChoice.against(problem, found),
            values_if_nominal=shown(unharmed),
            nominal_policy=problem.model.action_labels(problem.commonest(trusting.pairs)),
            nominal_values=shown(trusting),
            nominal_policy_worst_case=shown(exposed),
        )

    def columns(self) -> dict[str, Any]:
        return {
            "value_if_nominal": self.values_if_nominal,
            "nominal_action": self.nominal_policy,
            "nominal_value": self.nominal_values,
            "nominal_action_worst_case": self.nominal_policy_worst_case,
        }
