"""Works out where a formula model's pairs lead, and what they pay.

Large models are not expanded pair by pair. The entries of `next` that hold no noise add up, by their strides,
to a pair's shift. The others depend on the pair only through their largest parts that are free of noise, and
through the noise's own fields. Pairs that agree in all those share one row, which is expanded once. Each term
of a payoff is averaged in the same way.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, NamedTuple, TypeVar

import numpy as np
from scipy import sparse

from solvers.core import progress
from solvers.core.arrays import BoolArray, FloatArray, IntArray
from solvers.core.errors import InputError, quote
from solvers.core.threads import blocks, parallel_map
from solvers.formulas import Formula
from solvers.formulas.counts import FieldError
from solvers.formulas.entries import known_parts
from solvers.formulas.nodes import Node
from solvers.formulas.rewriting import signed_terms
from solvers.mdp.models.expansion.combinations import BLOCK
from solvers.mdp.models.expansion.noise import Draw
from solvers.mdp.models.expansion.pairs import Pairs
from solvers.mdp.models.finite import EPSILON, Amounts
from solvers.mdp.models.rows import Rows, check_rows, members, offsets

Output = TypeVar("Output")

# Blocks between checks of the size and reports of progress. Fewer stops sooner, and leaves threads idler.
_ROUND_BLOCKS = 64


class _Outcomes(NamedTuple):
    """Some pairs, and every way that their noise can fall. Arrays go by outcome and then by pair, since NumPy
    is slow when the last axis is short."""

    pairs: IntArray
    values: dict[str, FloatArray]
    chances: FloatArray
    draws: list[Draw]


@dataclass(frozen=True, eq=False)
class Expansion:
    pairs: Pairs
    draws: list[Draw]
    next: Mapping[str, Formula]  # By entry of the state, unless it moves by itself.

    def own_rows(self, payoff: Formula, is_wanted: BoolArray | None = None) -> tuple[Rows, FloatArray]:
        """Return a row for each pair with an outcome for each draw, and what each of those pays.

        A pair that is not wanted gets one outcome, which leads to the first state and pays nothing.
        """
        pairs, entries = self.pairs, list(self.pairs.states.axes)
        bounds = self._outcome_bounds(self.draws) * self._branches(entries)
        wanted = slice(None) if is_wanted is None else is_wanted
        wanted_count = pairs.counts.sum() if is_wanted is None else is_wanted.sum()
        check_rows(
            float(pairs.by_pair(bounds)[wanted].sum()) if np.ndim(bounds) else bounds * wanted_count, "/noise"
        )

        def expand(outcomes: _Outcomes) -> tuple[np.ndarray, ...]:
            successors, chances = self._moves(outcomes, entries)
            paid = np.broadcast_to(self._amounts(outcomes, payoff), chances.shape)
            successors, chances, paid = (_by_pair(each) for each in (successors, chances, paid))
            is_possible = chances > 0
            return is_possible.sum(axis=1), successors[is_possible], chances[is_possible], paid[is_possible]

        numbers = pairs.by_pair(pairs.numbered(pairs.strides))[wanted]
        parts = self._each(expand, numbers, self.draws, [payoff, *self.next.values()], entries)
        unwanted = np.ones(1, np.int64), np.zeros(1, np.int32), np.ones(1), np.zeros(1)
        counts, successors, chances, paid = map(np.concatenate, zip(*parts, unwanted, strict=True))
        first = offsets(counts[:-1])
        outcomes: slice | IntArray = slice(-1)
        if is_wanted is not None:
            first, outcomes = members(
                offsets(counts), np.where(is_wanted, is_wanted.cumsum() - 1, len(numbers))
            )
        return Rows.of(first, successors[outcomes], chances[outcomes]), paid[outcomes]

    def shared_rows(self) -> tuple[Rows, int]:
        """Return rows whose equal successors are merged, and the most roundings that this took."""
        pairs, states = self.pairs, self.pairs.states
        entries: list[str] = []
        shifts = pairs.numbered({})
        for name in reversed(states.axes):
            if (places := self._sure_places(name)) is None:
                entries.insert(0, name)
            else:
                shifts = shifts + places * states.strides[name]
        formulas = [self.next[name] for name in entries if name in self.next]
        own_points = [
            Formula(Node("name", (), (), name), {}, ()) for name in entries if name not in self.next
        ]
        draws = self._draws_in(formulas)
        firsts, groups = pairs.alike(self._parts([*formulas, *own_points], draws))

        def expand(outcomes: _Outcomes) -> tuple[sparse.csr_array, int]:
            successors, chances = map(_by_pair, self._moves(outcomes, entries))
            starts = np.arange(len(chances) + 1) * chances.shape[1]
            block = sparse.csr_array(
                (chances.ravel(), successors.ravel(), starts), (len(chances), states.count)
            )
            block.eliminate_zeros()
            counts = np.diff(block.indptr)
            block.sum_duplicates()
            return block.copy(), int((counts - np.diff(block.indptr)).max())

        stored, size, roundings = [], int(pairs.counts.sum()), 0
        for block, merged_count in self._each(expand, firsts, draws, formulas, entries):
            stored.append(block)
            size, roundings = size + block.nnz, max(roundings, merged_count)
            check_rows(size, "/noise")
        rows = Rows.of_matrix(sparse.vstack(stored, format="csr"), is_sorted=True)
        return rows.shared(pairs.by_pair(groups), pairs.by_pair(shifts)), roundings

    @np.errstate(invalid="ignore", over="ignore")
    def means(self, formula: Formula) -> Amounts:
        """Return each pair's mean of a payoff or a measure."""
        terms = signed_terms(formula.root) if self._draws_in([formula]) else [(1, formula.root)]
        parts, error = [], 0.0
        for sign, node in terms:
            means, size, term_count = self._term_means(formula.part(node))
            parts.append(sign * means)
            error += EPSILON * size * (term_count + len(terms) - 1)
        total = reduce(np.add, sorted(parts, key=np.size))
        for number in self.pairs.first_where(~np.isfinite(total))[:, None]:
            self._amounts(self._outcomes(number, self._draws_in([formula]), [formula]), formula)
            raise InputError(f"{self.pairs.situation(number[0])}, this overflows.", formula.pointer)
        return Amounts(self.pairs.by_pair(total), error)

    def _term_means(self, term: Formula) -> tuple[FloatArray, float, int]:
        """Also return the most that a mean's terms come to in size, and how many there are."""
        if not (draws := self._draws_in([term])):
            values = self.pairs.evaluate(term)
            return values, self.pairs.largest(np.abs(values)), 0

        def average(outcomes: _Outcomes) -> tuple[FloatArray, float, int]:
            amounts = term.evaluate_unchecked(outcomes.values)
            weighted = np.where(outcomes.chances > 0, outcomes.chances * amounts, 0.0)
            means = np.broadcast_to(weighted.sum(axis=0), len(outcomes.pairs))
            return means, np.abs(weighted).sum(axis=0).max(), len(weighted)

        firsts, groups = self.pairs.alike(self._parts([term], draws))
        means, sizes, counts = zip(*self._each(average, firsts, draws, [term]), strict=True)
        return np.concatenate(means)[groups], max(sizes), max(counts) + 1

    @np.errstate(invalid="ignore")
    def _sure_places(self, name: str) -> IntArray | None:
        """Return the point at which an entry arrives, unless that is in doubt or at fault for some pair."""
        if name not in self.next or self._draws_in([self.next[name]]):
            return None
        places, shares, is_inside = self.pairs.axes[name].locate(self.pairs.evaluate(self.next[name]))
        is_sure = is_inside if shares is None else is_inside & (shares == 0)
        if not is_sure.all() and len(self.pairs.first_where(~is_sure)):
            return None
        return places.astype(np.int32)

    def _draws_in(self, formulas: Iterable[Formula]) -> list[Draw]:
        names = {name for formula in formulas for name in formula.names}
        return [draw for draw in self.draws if names.intersection(draw.entries)]

    def _parts(self, formulas: list[Formula], draws: list[Draw]) -> Iterator[Formula]:
        noise = {entry for draw in draws for entry in draw.entries}
        for formula in [*formulas, *(field for draw in draws for field in draw.fields)]:
            yield from known_parts(formula, noise)

    @cached_property
    def _bounds(self) -> dict[Draw, Any]:
        return {draw: draw.outcome_bound(self.pairs.evaluate) for draw in self.draws}

    def _outcome_bounds(self, draws: list[Draw]) -> Any:
        return math.prod((self._bounds[draw] for draw in draws), start=1.0)

    def _branches(self, entries: Iterable[str]) -> int:
        """Count the successors of one draw, if every entry on a grid arrives between two points."""
        grids = [axis.grid for name in entries if (axis := self.pairs.axes[name]).grid]
        return math.prod(2 if grid.moves is None else len(grid.moves) for grid in grids)

    def _each(
        self,
        work: Callable[[_Outcomes], Output],
        numbers: IntArray,
        draws: list[Draw],
        formulas: list[Formula],
        entries: Iterable[str] = (),
    ) -> Iterator[Output]:
        """Work on these pairs in blocks. The first fault is reported, whichever thread is faster."""
        size = math.prod(self.pairs.largest(self._bounds[draw]) for draw in draws) * self._branches(entries)
        check_rows(size * max(sum(len(draw.entries) for draw in draws), 1), "/noise")
        width = max((formula.width for formula in formulas), default=1)
        parts = blocks(len(numbers), max(int(BLOCK / (size * math.sqrt(width))), 1))

        @np.errstate(all="ignore")
        def attempt(block: slice) -> Output | InputError:
            try:
                return work(self._outcomes(numbers[block], draws, formulas))
            except InputError as fault:
                return fault

        for batch in blocks(len(parts), _ROUND_BLOCKS):
            for output in parallel_map(attempt, parts[batch]):
                if isinstance(output, InputError):
                    raise output
                yield output
            progress.report(0, "building the model")

    @np.errstate(all="ignore")
    def _outcomes(self, numbers: IntArray, draws: list[Draw], formulas: list[Formula]) -> _Outcomes:
        names = {
            name for each in [*formulas, *(f for draw in draws for f in draw.fields)] for name in each.names
        }
        known = self.pairs.at(numbers, names & self.pairs.axes.keys())
        drawn: dict[str, FloatArray] = {}
        chances = np.ones((1, 1))
        for draw in draws:
            try:
                values, own = draw.outcomes(known, len(numbers))
            except FieldError as error:
                pointer, detail = error.faults[0]
                fault = f"{self.pairs.situation(numbers[error.case])}, {quote(draw.variable)} is wrong."
                raise InputError(f"{fault} {detail}", f"/noise/{draw.variable}{pointer}") from None
            drawn = {name: np.repeat(each, len(own), axis=0) for name, each in drawn.items()}
            drawn |= dict(zip(draw.entries, np.tile(values, (1, len(chances), 1)), strict=True))
            chances = (chances[:, None] * own).reshape(len(chances) * len(own), -1)
        return _Outcomes(numbers, known | drawn, chances, draws)

    def _moves(self, outcomes: _Outcomes, entries: list[str]) -> tuple[IntArray, FloatArray]:
        """Return what some entries add to the successor's number, and its probability.

        An entry that moves by itself, or arrives between two points, adds an axis in front.
        """
        states, chances = self.pairs.states, outcomes.chances
        successors = np.zeros((len(chances), len(outcomes.pairs)))
        for name in entries:
            axis, stride = states.axes[name], states.strides[name]
            if axis.grid is not None and axis.grid.moves is not None:
                weights = axis.grid.moves[self.pairs.places(name, outcomes.pairs)].T[:, None]
            else:
                exact = self.next[name].evaluate_unchecked(outcomes.values)
                places, shares, is_inside = axis.locate(np.atleast_2d(exact))
                if not is_inside.all():
                    self._refuse(
                        outcomes,
                        self.next[name],
                        ~is_inside,
                        _outside(axis.at(0), axis.at(axis.size - 1), shares),
                    )
                    places, shares = (
                        np.where(is_inside, places, 0),
                        None if shares is None else np.where(is_inside, shares, 0),
                    )
                successors += stride * places
                if shares is None or not shares.any():
                    continue
                weights = np.stack([1 - shares, shares])
            weights = weights.reshape(len(weights), *[1] * (successors.ndim - 2), *weights.shape[1:])
            steps = stride * np.arange(len(weights)).reshape(-1, *[1] * successors.ndim)
            successors, chances = successors + steps, chances * weights
        return successors.astype(np.int32), np.broadcast_to(chances, successors.shape)

    @np.errstate(all="ignore")
    def _amounts(self, outcomes: _Outcomes, formula: Formula) -> FloatArray:
        amounts: FloatArray = formula.evaluate_unchecked(outcomes.values)
        if not np.isfinite(amounts).all():
            self._refuse(outcomes, formula, ~np.isfinite(amounts), lambda _: "overflows or is undefined.")
        return amounts

    def _refuse(
        self, outcomes: _Outcomes, formula: Formula, is_bad: Any, fault: Callable[[float], str]
    ) -> None:
        """Name the first bad outcome that can happen, if there is one."""
        shape = len(outcomes.chances), len(outcomes.pairs)
        for pair, outcome in np.argwhere(np.broadcast_to(is_bad & (outcomes.chances > 0), shape).T)[:1]:
            values = {
                name: np.broadcast_to(each, shape)[outcome, pair] for name, each in outcomes.values.items()
            }
            drawn = "".join(
                f", {name} {quote(values[name])}" for draw in outcomes.draws for name in draw.entries
            )
            detail = fault(float(formula.evaluate_unchecked(values)))
            raise InputError(
                f"{self.pairs.situation(outcomes.pairs[pair])}{drawn}, this {detail}", formula.pointer
            )


def _outside(low: FloatArray, high: FloatArray, shares: FloatArray | None) -> Callable[[float], str]:
    kind, remedy = ("a whole number", "min, max and floor") if shares is None else ("a number", "min and max")
    return lambda value: (
        f"gives {value:.12g}, not {kind} from {low:.12g} to {high:.12g}. Widen the range, add a constraint, "
        f"or use {remedy}."
    )


def _by_pair(array: np.ndarray) -> np.ndarray:
    """Return a row for each pair."""
    return np.array(array.reshape(-1, array.shape[-1]).T, order="C")
