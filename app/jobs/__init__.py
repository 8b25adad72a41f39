"""A job's life: submission, dispatch to a worker process or a cluster, and recovery."""
