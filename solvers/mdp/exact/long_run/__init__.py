"""Where a policy spends its time: its limiting distribution and its occupancy measure."""
