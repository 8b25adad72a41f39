"""The task that bounds the optimum from both sides."""

from typing import TYPE_CHECKING, Annotated, Literal, Self

import numpy as np
from pydantic import Field, GetPydanticSchema, model_validator
from pydantic.json_schema import SkipJsonSchema
from pydantic_core import core_schema

from solvers.control.policies.evaluation import Precision, is_listable, measure
from solvers.control.policies.policy import Policy, StoredPolicy
from solvers.control.problems.kinds import model_of
from solvers.control.problems.model import Model
from solvers.control.problems.parameterization import Parameterization
from solvers.control.problems.paths import Paths, Rule, fresh_paths
from solvers.control.problems.portfolio import InvestmentProblem
from solvers.control.results import Accuracy, ControlBounds, ControlSolution, summarise
from solvers.control.solving import NOISE_SHARE, SUMMARY_PATHS, ControlRequest
from solvers.control.training.fitting import fit
from solvers.core import progress
from solvers.core.arrays import FloatArray
from solvers.core.errors import InputError, located
from solvers.core.spec import Confidence, JobReference, Spec
from solvers.core.task import Task
from solvers.formulas import FormulaText

if TYPE_CHECKING:
    from solvers.control.duality.certificate import Certificate

# Multiples of the usual training states and nodes. The second spends time on a missed `target_width`.
_SAMPLE_FACTORS = (1, 4)
# An action counts as repaired if it moved by more than this share of the largest.
_MOVED = 1e-5

# What the service puts in place of a job. Unlike `InstanceOf`, this adds nothing to the OpenAPI schema.
_EarlierSolution = SkipJsonSchema[
    Annotated[ControlSolution, GetPydanticSchema(lambda cls, _: core_schema.is_instance_schema(cls))]
]


class FormulaPolicy(Spec):
    """A rule of the user's own."""

    formulas: dict[str, FormulaText] = Field(
        max_length=100, description="For each action, a formula of the state, the parameters and `t`."
    )


class ControlBoundsRequest(ControlRequest):
    policy: FormulaPolicy | JobReference | _EarlierSolution | None = Field(
        default=None, description="The policy to grade. Left out, the problem is solved first."
    )
    penalty: Literal["policy_value", "none"] = Field(
        default="policy_value",
        description="The information relaxation's penalty: from the solved policy's value function, or none.",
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
    seed, model = np.random.SeedSequence(request.seed), model_of(request.problem)
    asked = None if request.policy is None else _given_rule(request, model)
    precision = request.precision(request.confidence)
    with located("/problem"), np.errstate(all="ignore"), progress.portion(0, 0.95):
        stored, found = _certified(request, parent, precision, seed)
    policy = stored.policy
    given = request.policy.policy if isinstance(request.policy, ControlSolution) else None
    is_graded = asked is None or stored is given
    rule = policy.act if asked is None or is_graded else _repaired(policy, asked)
    sample = fresh_paths(model, rule, SUMMARY_PATHS, np.random.default_rng(*seed.spawn(1)))
    repaired_share = _repaired_share(policy.coordinates, asked, sample) if asked else 0.0
    graded = found.own
    if not is_graded:
        with located("/problem"), progress.portion(0.95, 1):
            graded = measure(policy, rule, precision, *seed.spawn(1))
    reward, paths, bound = graded.reward, graded.paths, found.bound
    accuracy = Accuracy.of(request.target_width, found.own, graded)
    if accuracy.is_in_doubt and bound.value < reward.value:
        bound = reward  # What is in doubt has shown: no optimum is below what a rule earns.
    # A policy's own gap is measured path by path, and so is known better than either side.
    gap = found.gap.estimate if is_graded and not found.is_frictionless else bound - reward
    lower, upper = (reward, bound) if model.sign > 0 else (-bound, -reward)
    result = ControlBounds.between(
        lower,
        upper,
        gap,
        confidence=request.confidence,
        target_width=None,
        sample_count=found.gap.paths if is_listable(model) else min(paths, found.gap.paths),
        certainty_equivalents=None,
        first_action=model.actions.named(rule(0, model.initial[None])[0]),
        trajectories=summarise(model, sample),
        paths=paths,
        dual_paths=found.gap.paths,
        penalty_weight=found.gap.weight,
        frictionless=found.is_frictionless,
        repaired_share=repaired_share,
        policy=stored,
    )
    low, high = result.interval
    verdict = {"converged": accuracy.accepts(high - low), **accuracy._asdict()}
    if isinstance(request.problem, InvestmentProblem):
        verdict["certainty_equivalents"] = list(map(request.problem.certainty_equivalent, result.interval))
    return result.model_copy(update=verdict)


def _certified(
    request: ControlBoundsRequest,
    parent: ControlBounds | None,
    precision: Precision,
    seed: np.random.SeedSequence,
) -> "tuple[StoredPolicy, Certificate]":
    """Solve the problem unless the request's policy does, and bound it. Try harder for a missed target."""
    from solvers.control.duality.certificate import certify, check_convex

    check_convex(request.problem, *seed.spawn(1))
    source = request.policy if isinstance(request.policy, ControlSolution) else parent
    stored = source.policy if source else None
    is_solved = isinstance(source, ControlSolution) and source.policy.problem == request.problem
    is_penalised = request.penalty != "none"
    factors = _SAMPLE_FACTORS if request.target_width and is_penalised else _SAMPLE_FACTORS[:1]
    for attempt, factor in enumerate(factors):
        with progress.portion(attempt / len(factors), (attempt + 1) / len(factors)):
            if stored is None or attempt or not is_solved:
                with progress.portion(0, 0.6):
                    stored, _ = fit(request.problem, request.method, seed.spawn(1)[0], stored, factor)
            with progress.portion(0.6, 1):
                found = certify(stored, request.method, is_penalised, precision, factor, *seed.spawn(1))
        if found.bound.value - found.own.reward.value <= (1 - 2 * NOISE_SHARE) * precision.width:
            break
    assert stored is not None
    return stored, found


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
    formulas = model.system.parse_rule(texts, "/policy/formulas")

    def rule(t: int, x: FloatArray) -> FloatArray:
        values = {"t": float(t), **model.states.split(x)}
        actions = {name: formula.evaluate(values) for name, formula in formulas.items()}
        return np.asarray(model.actions.join(actions))

    return rule


def _stored_rule(stored: StoredPolicy, model: Model) -> Rule:
    own = stored.policy.model
    if not (own.has_variables_of(model) and own.horizon == model.horizon):
        raise InputError(
            "This policy is for another horizon, or other variables. Solve this problem.", "/policy"
        )
    return stored.policy.act


def _repaired(policy: Policy, asked: Rule) -> Rule:
    return lambda t, x: policy.coordinates.repair(t, x, asked(t, x))


def _repaired_share(coordinates: Parameterization, asked: Rule, paths: Paths) -> float:
    with np.errstate(all="ignore"):
        wanted = np.array([asked(t, x) for t, x in enumerate(paths.states[:-1])])
    for t, _, entry in np.argwhere(~np.isfinite(wanted)):
        raise InputError(
            f"In period {t} it gives no finite number for {coordinates.model.actions.entry_names[entry]}.",
            "/policy",
        )
    is_moved = np.abs(wanted - paths.actions) > _MOVED * np.abs(paths.actions).max(axis=2, keepdims=True)
    return float(is_moved[..., : coordinates.free_actions].any(axis=2).mean())
