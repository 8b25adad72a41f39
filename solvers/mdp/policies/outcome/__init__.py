"""The distribution of the total that a policy pays."""
