"""Totals and probabilities of reaching a goal, beside Storm's default sound solver, on models that it builds.

Neither time includes building the model. Storm is in no dependency group: `uv pip install stormpy`.
"""

import importlib.util
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy import sparse

from benchmarks.harness import show, timed
from solvers.mdp import FiniteMdp, solve

# A token crosses a board against a clock, so that no state comes twice.
RACE = """
mdp
const int N;
module race
  x : [0..N];
  t : [0..N];
  [walk] t<N & x<N -> 0.7:(x'=x+1)&(t'=t+1) + 0.3:(t'=t+1);
  [run] t<N & x<N -> 0.45:(x'=min(x+3,N))&(t'=t+1) + 0.25:(t'=t+1) + 0.3:(x'=max(x-1,0))&(t'=t+1);
  [] t=N | x=N -> true;
endmodule
rewards "effort"
  [walk] true : 1 + mod(x,3)/4;
  [run] true : 1.2 + mod(t,2)/4;
endrewards
label "over" = t=N | x=N;
label "won" = x=N;
"""
# The file, its constants, the reward with its goal, and the goal of a probability.
MODELS = {
    "firewire.nm": ("delay={},fast=0.5", ("time", '"elected"'), "s1=8 & s2=7"),
    "coin2.nm": ("K={}", ("steps", '"finished"'), '"finished" & "all_coins_equal_1"'),
    "race.nm": ("N={}", ("effort", '"over"'), '"won"'),
}


def program_of(name: str, size: int):
    import stormpy
    import stormpy.examples.files

    shipped = Path(stormpy.examples.files.testfile_dir) / "mdp" / name
    text = RACE if name == "race.nm" else shipped.read_text()
    for constant in MODELS[name][0].format(size).split(","):
        text = text.replace(f" {constant.split('=')[0]};", f" {constant};", 1)
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder) / name).write_text(text)
        return stormpy.parse_prism_program(str(file))


def as_pairs(built) -> tuple[np.ndarray, np.ndarray, sparse.csr_array]:
    matrix, first = built.transition_matrix, np.array(built.nondeterministic_choice_indices)
    entries = [(row, e.column, e.value) for row in range(matrix.nr_rows) for e in matrix.get_row(row)]
    rows, columns, chances = map(np.array, zip(*entries, strict=True))
    states = np.repeat(np.arange(built.nr_states), np.diff(first))
    moves = sparse.csr_array((chances, (rows, columns)), (matrix.nr_rows, built.nr_states))
    return states, np.arange(len(states)) - first[states], moves


def queries(name: str, size: int):
    """Yield a title, Storm's run, and Snell's request."""
    import stormpy

    (reward, end), goal = MODELS[name][1:]
    program, sound = program_of(name, size), stormpy.Environment()
    sound.solver().force_soundness = True
    for kind, condition in (f'R{{"{reward}"}}', end), ("P", goal):
        texts = [f"{kind}min=? [F {condition}]", f"{kind}max=? [F {condition}]", condition]
        least, most, is_goal = stormpy.parse_properties(";".join(texts), program)
        built = stormpy.build_model(program, [least, most])
        states, actions, moves = as_pairs(built)
        targets = list(stormpy.model_checking(built, is_goal).get_truth_values_vector())
        for sense, asked in ("min", least), ("max", most):
            if kind == "P":
                model = FiniteMdp.from_pairs(states, actions, moves, np.zeros(len(states)))
                criterion = {"type": "reach", "targets": targets, "sense": sense}
            else:
                paid, amounts = built.reward_models[reward], np.zeros(len(states))
                amounts += np.array(paid.state_rewards)[states] if paid.has_state_rewards else 0
                amounts += np.array(paid.state_action_rewards) if paid.has_state_action_rewards else 0
                payoff = {"costs" if sense == "min" else "rewards": amounts}
                model = FiniteMdp.from_pairs(states, actions, moves, **payoff, terminal_states=targets)
                criterion = {"type": "total"}

            def run(built=built, asked=asked):
                return stormpy.model_checking(built, asked, environment=sound, extract_scheduler=False)

            title = f"{name}, {built.nr_states:,} states, {sense} {'chance' if kind == 'P' else reward}"
            yield title, run, {"model": model, "criterion": criterion}


def main(sizes: list[int]) -> None:
    ratios = []
    for name, size in zip(MODELS, sizes, strict=True):
        for title, run, request in queries(name, size):
            peer, theirs = timed(run, 1, warm_up=False)
            peer = peer if peer > 1 else timed(run, 3, warm_up=False)[0]
            seconds, result = timed(lambda request=request: solve(**request), 3)
            apart = np.abs(np.array(theirs.get_value_vector()) - result.values) / np.maximum(result.values, 1)
            ratios.append(peer / seconds)
            figure = f"{seconds * 1e3:.1f} ms, {ratios[-1]:.1f}× Storm; apart by {apart.max():.0e}"
            show(title, figure, "≥ 1×", ratios[-1] >= 1 and result.converged and apart.max() < 1e-5)
    mean = statistics.geometric_mean(ratios)
    show("geometric mean of those ratios", f"{mean:.1f}×", "≥ 2×", mean >= 2)


if __name__ == "__main__":
    if importlib.util.find_spec("stormpy"):
        main([int(size) for size in sys.argv[1:]] or [33, 20, 600])
    else:
        print("Skipped: stormpy is not installed.")
