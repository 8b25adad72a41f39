"""What `/metrics` reports, for Prometheus."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

_SECONDS = (0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000)


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.request_seconds = Histogram(
            "snell_request_seconds",
            "Time to answer a request.",
            ["method", "route", "status"],
            buckets=_SECONDS,
            registry=registry,
        )
        self.jobs_ended = Counter(
            "snell_jobs_ended", "Jobs that this replica ended.", ["kind", "status"], registry=registry
        )
        self.job_seconds = Histogram(
            "snell_job_seconds", "Running time of a job.", ["kind"], buckets=_SECONDS, registry=registry
        )
        self._unfinished = Gauge(
            "snell_jobs", "Jobs that have not ended, on all replicas.", ["status"], registry=registry
        )

    def text(self, unfinished: dict[str, int] | None) -> bytes:
        """Without counts from the database, only those are left out."""
        self._unfinished.clear()
        for status, count in (unfinished or {}).items():
            self._unfinished.labels(status).set(count)
        return generate_latest(self._registry)
