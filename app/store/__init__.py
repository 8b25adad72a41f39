"""All SQL: the job queue, datasets, and the bytes that belong to them."""
