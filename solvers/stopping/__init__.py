"""Optimal stopping by simulation: fit a policy, measure it on fresh paths, and bound the optimum by duality.

The engine is a loop over dates and blocks of paths. `problem` states what it needs: a path source, a reward,
and the features from which `expansion` builds the basis and the martingale control.
"""
