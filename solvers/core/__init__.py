"""What every solver shares: specs, results, errors, tables, progress, kernels and threads."""
