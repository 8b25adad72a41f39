"""A model stated in formulas over whole numbers and real grids."""

import math
from dataclasses import replace
from typing import Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from solvers.core.arrays import FloatArray
from solvers.core.errors import InputError, located, quote
from solvers.core.limits import check_size, exceeds
from solvers.formulas import Formula, FormulaText, System, Variable
from solvers.formulas.building import Builder
from solvers.formulas.distributions import JointNoise
from solvers.formulas.entries import by_entry, entry_names, with_entry_names
from solvers.formulas.problem import MOST_VARIABLES, Dynamics, check_noise_size
from solvers.mdp.models.base import MOST_MEASURES, Form, ModelSpec
from solvers.mdp.models.criteria import Criterion, FiniteHorizon, discount_of
from solvers.mdp.models.expansion.combinations import Axis, Combinations, axes_of
from solvers.mdp.models.expansion.noise import Draw, FiniteNoise, draws_of
from solvers.mdp.models.expansion.outcomes import Expansion
from solvers.mdp.models.expansion.pairs import Pairs
from solvers.mdp.models.expansion.variables import Ar1State, FiniteAction, State
from solvers.mdp.models.finite import FiniteMdp
from solvers.mdp.models.rows import Rows, check_rows, offsets

# Up to this many outcomes, rows of their own fit the cache, and more kinds of step can be taken on them.
_FEW_OUTCOMES = 1_000_000
# To judge whether a request is quick: the outcomes of noise that varies, and the periods that `t` may count.
_USUAL_OUTCOMES, _USUAL_PERIODS = 30, 100


class _Parsed(NamedTuple):
    system: System
    draws: list[Draw]
    ending: Formula
    measures: dict[str, Formula]
    limits: dict[tuple[str, str], Formula]  # Those of actions that move, by name and field.

    def timed(self) -> list[Formula]:
        """Return the formulas that differ from period to period."""
        system = self.system
        fields = [
            replace(f, pointer=f"/noise/{draw.variable}{f.pointer}")
            for draw in self.draws
            for f in draw.fields
        ]
        formulas = *system.next.values(), system.payoff, *system.constraints, *self.measures.values(), *fields
        return [formula for formula in formulas if "t" in formula.names]


class FormulaModel(Dynamics, ModelSpec):
    """Every combination of the values in `state` is a state, labelled as in `"a=1,b=0.5"`.

    Actions are combined and labelled in the same way.
    """

    type: Literal["formula"] = "formula"
    state: dict[str, State] = Field(  # type: ignore[assignment]
        min_length=1, max_length=MOST_VARIABLES, description="What is known when acting, by name."
    )
    actions: dict[str, FiniteAction] = Field(  # type: ignore[assignment]
        min_length=1, max_length=MOST_VARIABLES, description="What is chosen in each period, by name."
    )
    noise: dict[str, FiniteNoise] = Field(  # type: ignore[assignment]
        default={},
        max_length=MOST_VARIABLES,
        description="What is drawn after acting, by name. Its fields may use the state, the actions and `t`.",
    )
    next: dict[str, FormulaText] = Field(
        default={}, description="For each state variable but an `ar1`, its value in the next period."
    )
    terminal: FormulaText | None = Field(
        default=None, description="A condition on the state. Where it holds, the process ends, worth 0."
    )
    measures: dict[str, FormulaText] = Field(
        default={},
        max_length=MOST_MEASURES,
        description="Further amounts to add up under a policy, as the reward or cost is, by name.",
    )
    horizon: int | None = Field(
        default=None, ge=1, description="As in a control problem. If given, it must be the criterion's."
    )
    discount: float | None = Field(
        default=None, ge=0, le=1, description="As in a control problem. If given, it must be the criterion's."
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        for name in self.next:
            if isinstance(self.state.get(name), Ar1State):
                raise InputError("An `ar1` variable moves by itself. Remove this.", f"/next/{name}")
        parsed = self._parsed(horizon=1)
        if "t" in parsed.ending.names:
            raise InputError(
                "A state is terminal in every period or in none, so this has no `t`.", "/terminal"
            )
        states = Combinations(axes_of(parsed.system.state, "/state"))
        check_size("states", states.count, "/state")
        if not parsed.limits:
            check_rows(
                states.count * Combinations(axes_of(parsed.system.actions, "/actions")).count, "/actions"
            )
        return self

    def system(self, horizon: int | None) -> System:
        """Its `noise` is left empty, since here that may vary with the state."""
        return self._parsed(horizon).system

    def require_payoff(self) -> None:
        super()._maximizes()

    def _maximizes(self) -> bool:
        is_paid = self.reward or self.terminal_reward or self.cost or self.terminal_cost
        return not is_paid or super()._maximizes()

    def check_criterion(self, criterion: Criterion) -> None:
        """Refuse what the model states and the criterion would pass over."""
        horizon = criterion.horizon if isinstance(criterion, FiniteHorizon) else None
        for field, used in (("horizon", horizon), ("discount", discount_of(criterion))):
            if getattr(self, field) not in (None, used):
                detail = f"The criterion's {field} is {'endless' if used is None else used}."
                raise InputError(f"{detail} Make the two agree, or leave this one out.", f"/{field}")
        if horizon is not None:
            return
        parsed = self._parsed(horizon=1)
        for formula in (*parsed.timed(), parsed.system.terminal_payoff):
            if "t" in formula.names:
                raise InputError(
                    "The period `t` needs the criterion finite_horizon. For an endless season, add a state "
                    "variable that counts the periods.",
                    formula.pointer,
                )
        if self.terminal and (self.terminal_cost or self.terminal_reward):
            kind = "cost" if self.terminal_cost else "reward"
            raise InputError(
                "This is paid only at a finite horizon, and a `terminal` state is worth 0. "
                f"Add it to the `{kind}` of the moves that end the process.",
                f"/terminal_{kind}",
            )

    def transition_count(self) -> float:
        parsed = self._parsed(horizon=1)
        if parsed.limits:
            return math.inf
        axes = axes_of(parsed.system.state, "/state") | axes_of(parsed.system.actions, "/actions")
        sizes = [
            float(_USUAL_OUTCOMES if draw.varies else len(draw.fixed_outcomes[1])) for draw in parsed.draws
        ]
        sizes += [spec.points for spec in self.state.values() if isinstance(spec, Ar1State)]
        return Combinations(axes).count * math.prod(sizes) * (_USUAL_PERIODS if parsed.timed() else 1)

    def unedited(self, form: Form) -> FiniteMdp:
        parsed = self._parsed(form.horizon)
        system, period = (
            parsed.system,
            {"t": Axis(0.0, form.horizon)} if form.horizon and parsed.timed() else {},
        )
        states = Combinations(axes_of(system.state, "/state"))
        check_size("states", states.count * math.prod(axis.size for axis in period.values()), "/state")
        is_terminal = _by_state(parsed.ending, states, states) != 0
        actions = Combinations(axes_of(_widest_actions(parsed, states, period), "/actions"))
        conditions = [entry for constraint in system.constraints for entry in by_entry(constraint)]
        ending = with_entry_names(parsed.ending)
        goes_on = ending.part(Builder().elementwise("logical_not", [ending.root], 1))
        pairs = Pairs(states, period, actions, [goes_on, *conditions])
        for state in np.flatnonzero((pairs.counts == 0) & ~is_terminal)[:1]:
            raise InputError(
                f"No action meets the constraints in the state {quote(states.label(state, states.axes))}. "
                "Loosen them, or make the state `terminal`.",
                "/constraints",
            )
        sign, final = 1.0 if system.maximizes else -1.0, None
        if self.terminal_cost or self.terminal_reward:
            at_horizon = Combinations(states.axes | {"t": Axis(float(form.horizon or 0), 1)})
            final = np.where(is_terminal, 0.0, sign * _by_state(system.terminal_payoff, at_horizon, states))
        ended = FiniteMdp(
            states=states.labels(),
            actions=actions.labels(),
            first_pair=offsets(pairs.counts),
            pair_actions=pairs.by_pair(pairs.numbered(actions.strides)),
            rows=Rows.of([0], [], []),
            rewards=np.empty(0),
            sign=sign,
            times=pairs.by_pair(pairs.numbered({"t": 1})) if period else None,
            attribute_source=states.entries,
            horizon_values=final,
        )
        return _with_outcomes(ended, parsed, pairs, form) if pairs.counts.any() else ended

    def _parsed(self, horizon: int | None) -> _Parsed:
        scope, shapes, draws = self._scope(horizon), {}, []
        for name, spec in self.noise.items():
            with located(f"/noise/{name}"):
                shapes[name], own = draws_of(name, spec, scope.chosen, scope.parameters)
                check_noise_size(shapes)
                for draw in own:
                    if not draw.varies:
                        check_rows(len(draw.fixed_outcomes[1]))
            draws += own
        drawn = scope.chosen | shapes
        system = self._system(scope, JointNoise({}), drawn)
        limits = {
            (name, field): system.parse(text, None, f"/actions/{name}/{field}")
            for name, spec in self.actions.items()
            for field, text in (("min", spec.min), ("max", spec.max))
            if isinstance(text, str)
        }
        measures = {
            name: Formula.parse(text, drawn, scope.parameters, pointer=f"/measures/{name}")
            for name, text in self.measures.items()
        }
        ending = system.parse(self.terminal or "0", pointer="/terminal")
        return _Parsed(
            system, draws, ending, measures, {key: each for key, each in limits.items() if each.names}
        )


def _with_outcomes(model: FiniteMdp, parsed: _Parsed, pairs: Pairs, form: Form) -> FiniteMdp:
    following: dict[str, Formula] = {}
    for name, formula in parsed.system.next.items():
        entries = entry_names(name, formula.shape)
        following |= dict(zip(entries, by_entry(formula, len(entries)), strict=True))
    expansion, payoff = Expansion(pairs, parsed.draws, following), with_entry_names(parsed.system.payoff)
    if form.by_outcome:
        rows, paid = expansion.own_rows(payoff, form.wanted and form.wanted(model))
        paid *= model.sign
        model = replace(model, rows=rows).paying(paid)
    else:
        rows, roundings = expansion.shared_rows()
        rows = rows if _is_worth_sharing(rows) else rows.expanded()
        means, error = expansion.means(payoff)
        means *= model.sign
        model = replace(model.with_rewards(means, error), rows=rows, roundings=roundings)
    measures = {name: expansion.means(with_entry_names(formula)) for name, formula in parsed.measures.items()}
    return replace(model, measures=measures)


def _is_worth_sharing(rows: Rows) -> bool:
    count = rows.outcome_count()
    return count > max(_FEW_OUTCOMES, 2 * len(rows.successors)) or exceeds("transitions", count)


def _widest_actions(parsed: _Parsed, states: Combinations, period: dict[str, Axis]) -> dict[str, Variable]:
    """Replace each limit that moves with the state by the farthest that it gets."""
    actions, situations = dict(parsed.system.actions), Combinations(states.axes | period)
    for (name, field), formula in parsed.limits.items():
        shape, low, high = actions[name].shape, actions[name].low, actions[name].high
        limits = [_by_state(entry, situations, states) for entry in by_entry(formula, math.prod(shape))]
        if field == "min":
            low = np.ceil([each.min() for each in limits]).reshape(shape)
        else:
            high = np.floor([each.max() for each in limits]).reshape(shape)
        actions[name] = Variable(shape, low, high)
    return actions


def _by_state(formula: Formula, situations: Combinations, states: Combinations) -> FloatArray:
    """List a number for each state, or for each state and period."""
    values = np.broadcast_to(situations.evaluate(with_entry_names(formula)), situations.shape).ravel()
    for number in np.flatnonzero(~np.isfinite(values))[:1]:
        state = quote(situations.label(number, states.axes))
        raise InputError(f"In the state {state} this has no finite value.", formula.pointer)
    return values
