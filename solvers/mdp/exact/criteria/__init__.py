"""For each infinite-horizon criterion: how it is solved, and the proof of its error bound."""
