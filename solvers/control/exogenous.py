"""Sets aside the rare losses that no action can change.

Such a loss adds the same amount to every policy's total. Fitted together with the rest, it would leave errors
in the value's slopes that are far larger than what is at stake in a decision. So the policy is trained
without it, and its expectation is fitted on its own, from the states that no action moves.
"""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import partial

import numpy as np

from solvers.control.charts import Chart
from solvers.control.exploration import explore, usable_rows
from solvers.control.methods import ControlMethod
from solvers.control.model import Model
from solvers.control.paths import follow
from solvers.control.policy import Compression, ExogenousValue, Policy
from solvers.control.quadrature import training_nodes
from solvers.control.rare_events import RareEvents, find_rare_events
from solvers.control.simulation import added, reweighted
from solvers.control.survey import first_guess
from solvers.control.training import Training, train
from solvers.core.arrays import FloatArray
from solvers.core.estimates import Estimate
from solvers.formulas import Formula
from solvers.formulas.rewriting import Rewriter, signed_terms
from solvers.regression.network import Weights
from solvers.regression.scaling import Scaling

_STATES, _NODES, _STEPS, _LAYERS = 1024, 32, 100, (16, 16)
_PATHS = 4096


def train_apart(
    chart: Chart, method: ControlMethod, seed: np.random.SeedSequence, start: Policy | None, effort: int
) -> Training:
    """Train as `train` does, but with the exogenous terms of the payoffs apart if they hold rare losses."""
    exogenous = _with_terms(chart, are_exogenous=True)
    system = exogenous.model.system
    if not system.payoff.names | system.terminal_payoff.names:
        return train(chart, method, seed, start, effort)
    seed, own_seed = seed.spawn(2)
    rng = np.random.default_rng(own_seed)
    guess, _ = first_guess(chart, rng)

    def rule(t: int, x: FloatArray) -> FloatArray:
        return np.asarray(chart.act(t, x, guess))

    events = find_rare_events(exogenous, rule, rng)
    if not events.losses:
        return train(chart, method, seed, start, effort)
    decided = _with_terms(chart, are_exogenous=False)
    training = train(decided, method, seed, start and Policy(decided, list(start.stages.values())), effort)
    values = _fit_values(exogenous, guess, events, rng)
    stages = [
        stage.model_copy(update={"exogenous": values[t]}) for t, stage in training.policy.stages.items()
    ]
    normals = events.proposal.draw(_PATHS, rng)
    totals, weights = (
        follow(exogenous.model, rule, normals).rewards.sum(axis=0),
        events.proposal.weights(normals),
    )
    constant = Estimate.of(reweighted(totals, weights * np.isfinite(totals)))
    history = [each and added(each, constant) for each in training.history]
    return training._replace(policy=Policy(chart, stages), history=history)


def _with_terms(chart: Chart, are_exogenous: bool) -> Chart:
    """Return the chart of a problem with only one kind of the terms in its payoffs."""
    model = chart.model

    def is_exogenous(term: Formula) -> bool:
        return bool(term.names - {"t"}) and not term.names & model.controlled

    def kept(formula: Formula) -> Formula:
        terms = signed_terms(formula.root)
        terms = [each for each in terms if is_exogenous(formula.part(each[1])) == are_exogenous]
        return formula.part(Rewriter(model.controlled).total(terms))

    system = model.system
    part = copy(chart)
    part.model = Model(
        model.problem,
        replace(system, payoff=kept(system.payoff), terminal_payoff=kept(system.terminal_payoff)),
    )
    return part


def _fit_values(
    chart: Chart, guess: FloatArray, events: RareEvents, rng: np.random.Generator
) -> dict[int, ExogenousValue]:
    from solvers.control.values import fit_value

    model, values = chart.model, dict[int, ExogenousValue]()
    samples = explore(chart, guess, 0 * chart.units, events.losses, _STATES, rng)
    blank = Weights.initial([model.states.size, *_LAYERS, 1], rng)
    worth: Callable[[FloatArray], FloatArray] = model.terminal
    for t in reversed(range(model.horizon)):
        x, nodes = (
            chart.states(samples[t]),
            training_nodes(model.noise, _STATES, _NODES, rng, events.in_period(t)),
        )
        levels = model.lookahead(t, x, chart.act(t, x, guess), nodes, worth)
        rows = usable_rows(np.isfinite(levels), t, model.system.payoff.pointer)
        x, levels = x[rows] * ~model.is_controlled, levels[rows]
        compression = Compression.of(levels, events.size)
        inputs, output = Scaling.of(x), Scaling.of(compression.apply(levels))
        z = inputs.apply(x)
        value = fit_value(z, output.apply(compression.apply(levels)), 0 * z, 0 * z[0], blank, [], _STEPS)
        values[t] = ExogenousValue(inputs=inputs, output=output, compression=compression, value=value)
        worth = partial(values[t].at, model=model)
    return values
