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

from solvers.control.policies.evaluation import reweighted
from solvers.control.policies.policy import Compression, ExogenousValue, Policy
from solvers.control.problems.model import Model
from solvers.control.problems.parameterization import Parameterization
from solvers.control.problems.paths import follow
from solvers.control.problems.scale_detection import first_guess
from solvers.control.sampling.cross_entropy import RareEvents, find_rare_events
from solvers.control.sampling.quadrature import training_nodes
from solvers.control.training.exploration import explore, usable_rows
from solvers.control.training.methods import ControlMethod
from solvers.control.training.passes import Training, train
from solvers.core.arrays import FloatArray
from solvers.core.estimates import Estimate
from solvers.formulas import Formula
from solvers.formulas.rewriting import Rewriter, signed_terms
from solvers.regression.network import Weights
from solvers.regression.scaling import Scaling

# The size of this fit, and the paths behind its share of `history`. More would cost time and improve only the
# values that are reported, since no action depends on them.
_STATES, _NODES, _STEPS, _LAYERS, _PATHS = 1024, 32, 100, (16, 16), 4096


def train_apart(
    coordinates: Parameterization,
    method: ControlMethod,
    seed: np.random.SeedSequence,
    start: Policy | None,
    sample_factor: int,
) -> Training:
    """Train as `train` does, but with the exogenous terms of the payoffs apart if they hold rare losses."""
    exogenous = _with_terms(coordinates, are_exogenous=True)
    system = exogenous.model.system
    if not system.payoff.names | system.terminal_payoff.names:
        return train(coordinates, method, seed, start, sample_factor)
    seed, own_seed = seed.spawn(2)
    rng = np.random.default_rng(own_seed)
    guess, _ = first_guess(coordinates, rng)
    rule = partial(coordinates.act, raw=guess)
    events = find_rare_events(exogenous, rule, rng)
    if not events.losses:
        return train(coordinates, method, seed, start, sample_factor)
    decided = _with_terms(coordinates, are_exogenous=False)
    training = train(
        decided, method, seed, start and Policy(decided, list(start.stages.values())), sample_factor
    )
    values = _fit_values(exogenous, guess, events, rng)
    stages = [
        stage.model_copy(update={"exogenous": values[t]}) for t, stage in training.policy.stages.items()
    ]
    normals = events.proposal.draw(_PATHS, rng)
    totals = follow(exogenous.model, rule, normals).rewards.sum(axis=0)
    weights = events.proposal.weights(normals)
    constant = Estimate.of(reweighted(totals, weights * np.isfinite(totals)))
    history = [each and each + constant for each in training.history]
    return training._replace(policy=Policy(coordinates, stages), history=history)


def _with_terms(coordinates: Parameterization, are_exogenous: bool) -> Parameterization:
    """Return the parameterization of a problem with only one kind of the terms in its payoffs."""
    model = coordinates.model

    def is_exogenous(term: Formula) -> bool:
        return bool(term.names - {"t"}) and not term.names & model.controlled

    def kept(formula: Formula) -> Formula:
        terms = signed_terms(formula.root)
        terms = [each for each in terms if is_exogenous(formula.part(each[1])) == are_exogenous]
        return formula.part(Rewriter(model.controlled).total(terms))

    payoff, terminal = kept(model.system.payoff), kept(model.system.terminal_payoff)
    part = copy(coordinates)
    part.model = Model(model.problem, replace(model.system, payoff=payoff, terminal_payoff=terminal))
    return part


def _fit_values(
    coordinates: Parameterization, guess: FloatArray, events: RareEvents, rng: np.random.Generator
) -> dict[int, ExogenousValue]:
    from solvers.control.training.value_fitting import fit_value

    model, values = coordinates.model, dict[int, ExogenousValue]()
    samples = explore(coordinates, guess, 0 * coordinates.units, events.losses, _STATES, rng)
    untrained = Weights.initial([model.states.size, *_LAYERS, 1], rng)
    next_value: Callable[[FloatArray], FloatArray] = model.terminal
    for t in reversed(range(model.horizon)):
        x = coordinates.states(samples[t])
        nodes = training_nodes(model.noise, _STATES, _NODES, rng, events.in_period(t))
        levels = model.lookahead(t, x, coordinates.act(t, x, guess), nodes, next_value)
        rows = usable_rows(np.isfinite(levels), t, model.system.payoff.pointer)
        x, levels = x[rows] * ~model.is_controlled, levels[rows]
        compression = Compression.of(levels, events.size)
        inputs, output = Scaling.of(x), Scaling.of(compression.apply(levels))
        z = inputs.apply(x)
        value = fit_value(z, output.apply(compression.apply(levels)), 0 * z, 0 * z[0], untrained, [], _STEPS)
        values[t] = ExogenousValue(inputs=inputs, output=output, compression=compression, value=value)
        next_value = partial(values[t].at, model=model)
    return values
