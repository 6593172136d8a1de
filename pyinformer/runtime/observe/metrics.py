"""A manager's metrics, under the names and labels of client-go and controller-runtime."""

from collections.abc import Iterable, Sized
from functools import partial

from prometheus_client import CollectorRegistry, Metric

from pyinformer.runtime.observe import series

_DECADES = series.exponential(1e-8, 10, 12)
_SECONDS = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60]


class _Registry(CollectorRegistry):
    """It shows each added cluster's series beside its own, with the label `cluster`."""

    def __init__(self) -> None:
        super().__init__()
        self.clusters: dict[str, CollectorRegistry] = {}

    def collect(self) -> Iterable[Metric]:
        families = {family.name: family for family in super().collect()}
        for name, registry in self.clusters.copy().items():  # A scrape runs in a thread.
            for family in registry.collect():
                families[family.name].samples += [
                    each._replace(labels={**each.labels, "cluster": name})
                    for each in family.samples
                ]
        return families.values()


class Metrics:
    def __init__(self) -> None:
        self.registry = _Registry()
        counter = partial(series.counts, self.registry)
        gauge = partial(series.gauges, self.registry)
        durations = partial(series.histograms, self.registry, bounds=_SECONDS)

        by = ["name", "controller"]
        self.depth = gauge("workqueue_depth", "Keys that are ready for a worker.", by)
        self.adds = counter("workqueue_adds_total", "Keys added that were not yet waiting.", by)
        self.retries = counter("workqueue_retries_total", "Keys added with a delay.", by)
        self.waited = durations(
            "workqueue_queue_duration_seconds", "From add to get.", by, bounds=_DECADES
        )
        self.worked = durations(
            "workqueue_work_duration_seconds", "From get to done.", by, bounds=_DECADES
        )
        self.unfinished = gauge(
            "workqueue_unfinished_work_seconds", "The summed age of work in progress.", by
        )
        self.longest = gauge(
            "workqueue_longest_running_processor_seconds", "The oldest work in progress.", by
        )

        by, prefix = ["controller"], "controller_runtime"
        self.reconciles = counter(f"{prefix}_reconcile_total", "Reconciles.", [*by, "result"])
        self.errors = counter(f"{prefix}_reconcile_errors_total", "Failed reconciles.", by)
        self.permanent_errors = counter(
            f"{prefix}_terminal_reconcile_errors_total", "Reconciles that failed for good.", by
        )
        self.timeouts = counter(f"{prefix}_reconcile_timeouts_total", "Reconciles cut short.", by)
        self.reconcile_time = durations(
            f"{prefix}_reconcile_time_seconds", "The duration of reconciles.", by
        )
        self.workers = gauge(f"{prefix}_max_concurrent_reconciles", "Workers.", by)
        self.active_workers = gauge(f"{prefix}_active_workers", "Busy workers.", by)
        self.loops = counter(
            "pyinformer_self_trigger_loops_total", "Times that a key kept triggering itself.", by
        )

        self.daemons = gauge("pyinformer_daemons", "Daemons that are running.", by)
        self.daemon_errors = counter("pyinformer_daemon_errors_total", "Failures of daemons.", by)

        by, prefix = ["controller", "line"], "pyinformer_event_loop"
        self._stalls = counter(f"{prefix}_stalls_total", "Blocks of a second or more.", by)
        self._stalled = counter(f"{prefix}_stall_seconds_total", "Time spent blocked.", by)
        self._last_stall = gauge(f"{prefix}_last_stall_seconds", "The latest block.", [*by, "key"])

        by, prefix = ["webhook"], "controller_runtime_webhook"
        self.reviews = counter(f"{prefix}_requests_total", "Webhook requests.", [*by, "code"])
        self.review_time = durations(f"{prefix}_latency_seconds", "Time to answer one.", by)
        self.open_reviews = gauge(f"{prefix}_requests_in_flight", "Webhook requests under way.", by)

        self.leading = gauge("leader_election_master_status", "1 for the leader.", ["name"])
        self.shards = gauge("pyinformer_shard_held", "1 for each shard of this replica.", ["shard"])
        self.shard_members = gauge("pyinformer_shard_members", "Replicas that are live.", ["name"])
        self.available = gauge("pyinformer_cluster_available", "1 while it answers.", ["cluster"])
        self._requests = counter(
            "rest_client_requests_total", "Requests to the API server.", ["code", "method", "host"]
        )
        self._request_time = durations(
            "rest_client_request_duration_seconds", "Until the answer began.", ["verb", "host"]
        )

    def note_request(self, method: str, host: str, code: int | None, seconds: float) -> None:
        self._requests.labels(code or "<error>", method, host).value += 1
        self._request_time.labels(method, host).observe(seconds)

    def note_stall(self, controller: str, key: str, line: str, seconds: float) -> None:
        self._stalls.labels(controller, line).value += 1
        self._stalled.labels(controller, line).value += seconds
        self._last_stall.clear()  # Each key would be one more series, so only the latest stays.
        self._last_stall.labels(controller, line, key).value = seconds


class ReconcileMetrics:
    """One controller's series, looked up once since every reconcile updates them."""

    def __init__(self, metrics: Metrics, controller: str, workers: int, running: Sized) -> None:
        results = "success", "error", "requeue", "requeue_after"
        self.results = {each: metrics.reconciles.labels(controller, each) for each in results}
        self.errors = metrics.errors.labels(controller)
        self.permanent_errors = metrics.permanent_errors.labels(controller)
        self.timeouts = metrics.timeouts.labels(controller)
        self.loops = metrics.loops.labels(controller)
        self.seconds = metrics.reconcile_time.labels(controller)
        metrics.workers.labels(controller).value = workers
        metrics.active_workers.labels(controller).set_function(running.__len__)
