"""The task that bounds the optimum from both sides."""

from typing import Literal, Self

import numpy as np
from pydantic import Field, InstanceOf, model_validator
from pydantic.json_schema import SkipJsonSchema

from solvers.control.model import Model
from solvers.control.policy import Policy, StoredPolicy
from solvers.control.portfolio import InvestmentProblem
from solvers.control.results import ControlBounds, ControlSolution, summarise
from solvers.control.simulation import Rule, fresh_paths, measure
from solvers.control.solving import SUMMARY_PATHS, ControlRequest, fit, model_of
from solvers.core import progress
from solvers.core.arrays import FloatArray
from solvers.core.errors import InputError, located, quote
from solvers.core.estimates import Estimate, quantile
from solvers.core.spec import Confidence, JobReference, Spec
from solvers.core.task import Task
from solvers.formulas import FormulaText


class FormulaPolicy(Spec):
    """A rule of the user's own."""

    formulas: dict[str, FormulaText] = Field(
        max_length=100, description="For each action, a formula of the state, the parameters and `t`."
    )


class ControlBoundsRequest(ControlRequest):
    policy: FormulaPolicy | JobReference | SkipJsonSchema[InstanceOf[ControlSolution]] | None = Field(
        default=None, description="The policy to grade. Left out, the problem is solved first."
    )
    penalty: Literal["policy_value", "none"] = Field(
        default="policy_value",
        description="What foresight is charged: the surprises in the solved policy's value, or nothing.",
    )
    target_width: float | None = Field(
        default=None, gt=0, description="The width of `interval` to aim for, in the payoff's units."
    )
    confidence: Confidence

    @model_validator(mode="after")
    def _check_policy(self) -> Self:
        if self.policy is not None and not isinstance(self.policy, JobReference):
            _given_rule(self, model_of(self.problem))
        return self


@Task
def bounds(request: ControlBoundsRequest, parent: ControlBounds | None) -> ControlBounds:
    """Bracket the optimum of a convex problem between a policy's value and an information-relaxation bound.

    A problem whose convexity cannot be proven is refused, with the reason.
    """
    from solvers.control.certificate import certify, check_convex

    seed = np.random.SeedSequence(request.seed)
    model = model_of(request.problem)
    asked = None if request.policy is None else _given_rule(request, model)
    earlier = (
        request.policy.policy if isinstance(request.policy, ControlSolution) else parent and parent.policy
    )
    is_solved = (
        isinstance(request.policy, ControlSolution) and request.policy.policy.problem == request.problem
    )
    reach = quantile(request.confidence)
    aim = np.inf if request.target_width is None else request.target_width / (8 * reach)
    with located("/problem"), np.errstate(all="ignore"):
        check_convex(request.problem, seed.spawn(1)[0])
        with progress.portion(0, 0.5):
            stored = (
                earlier
                if earlier and is_solved
                else fit(request.problem, request.method, seed.spawn(1)[0], earlier)[0]
            )
        with progress.portion(0.5, 0.95):
            found = certify(
                stored, request.method, request.penalty != "none", seed.spawn(1)[0], request.paths, aim
            )
        policy = stored.policy
        rule, reward, paths = policy.act, found.reward, found.paths
        if asked and not is_solved:
            rule = _repaired(policy, asked)
            reward, paths = measure(policy, rule, seed.spawn(1)[0], request.paths, aim)
        sample = fresh_paths(model, rule, SUMMARY_PATHS, np.random.default_rng(seed.spawn(1)[0]))
        repaired = _repaired_share(model, asked, sample.states, sample.actions) if asked else 0.0
    is_paired = reward is found.reward and not found.is_frictionless
    gap = Estimate(
        value=found.bound.value - reward.value, std_error=np.hypot(found.bound.std_error, reward.std_error)
    )
    lower, upper = (reward, found.bound) if model.sign > 0 else (-found.bound, -reward)
    result = ControlBounds.between(
        lower,
        upper,
        found.gap.estimate if is_paired else gap,
        confidence=request.confidence,
        target_width=request.target_width,
        sample_count=min(paths, found.gap.paths),
        certainty_equivalents=None,
        first_action=model.actions.named(rule(0, model.initial[None])[0]),
        trajectories=summarise(model, sample),
        paths=paths,
        dual_paths=found.gap.paths,
        penalty_weight=found.gap.weight,
        frictionless=found.is_frictionless,
        repaired_share=repaired,
        policy=stored,
    )
    if isinstance(request.problem, InvestmentProblem):
        amounts = list(map(request.problem.certainty_equivalent, result.interval))
        return result.model_copy(update={"certainty_equivalents": amounts})
    return result


def _given_rule(request: ControlBoundsRequest, model: Model) -> Rule:
    """Return the actions that the request's policy asks for, feasible or not."""
    if isinstance(request.policy, ControlSolution):
        return _stored_rule(request.policy.policy, model)
    if not isinstance(request.policy, FormulaPolicy):
        raise InputError(
            "Only the service holds jobs. In the library, pass the result of `solve`.", "/policy"
        )
    texts = dict(request.policy.formulas)
    if isinstance(request.problem, InvestmentProblem):
        texts["bond"] = "0"  # It is whatever the other actions leave.
    for name in texts.keys() ^ model.system.actions.keys():
        fault = "is not an action" if name in texts else "needs a formula"
        raise InputError(f"{quote(name)} {fault}. Give one formula for each action.", "/policy/formulas")
    formulas = {
        name: model.system.parse(texts[name], action.shape, f"/policy/formulas/{name}")
        for name, action in model.system.actions.items()
    }

    def rule(t: int, x: FloatArray) -> FloatArray:
        values = {"t": float(t), **model.states.split(x)}
        return np.asarray(
            model.actions.join({name: each.evaluate(values) for name, each in formulas.items()})
        )

    return rule


def _stored_rule(stored: StoredPolicy, model: Model) -> Rule:
    own = stored.policy.model
    if not (
        own.states.matches(model.states)
        and own.actions.matches(model.actions)
        and own.horizon == model.horizon
    ):
        raise InputError(
            "This policy is for another horizon, or other variables. Solve this problem.", "/policy"
        )
    return stored.policy.act


def _repaired(policy: Policy, asked: Rule) -> Rule:
    return lambda t, x: policy.chart.repair(t, x, asked(t, x))


def _repaired_share(model: Model, asked: Rule, states: FloatArray, actions: FloatArray) -> float:
    wanted = np.array([asked(t, x) for t, x in enumerate(states[:-1])])
    is_moved = np.abs(wanted - actions) > 1e-5 * np.abs(actions).max(axis=2, keepdims=True)
    return float(is_moved.any(axis=2).mean())
