"""The Snell service: HTTP, jobs and storage around the `solvers` library."""
