"""Exports metrics for Prometheus. Gauges are read from SQL, and counters are this process's."""

from collections import Counter as Counts
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from oprig.protocol.result import Result
from oprig_service.background.queue_monitor import QueueMonitor
from oprig_service.dispatcher import Dispatcher
from oprig_service.store import job_states, live_workers, queue_order
from oprig_service.store.database import Database

SECONDS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 180, 600)


class _Gauges(Collector):
    def __init__(self, database: Database) -> None:
        self._database = database

    def collect(self) -> Iterator[GaugeMetricFamily]:
        with self._database.read() as sql:
            queued, running = sum(queue_order.depths(sql).values()), len(job_states.all_held(sql))
            workers = live_workers.worker_records(sql)
        yield GaugeMetricFamily("oprig_jobs_queued", "Jobs that wait for a worker", queued)
        yield GaugeMetricFamily("oprig_jobs_running", "Jobs that a worker has", running)
        yield GaugeMetricFamily("oprig_workers", "Live workers", len(workers))
        offers = GaugeMetricFamily(
            "oprig_runners", "Live workers that offer a runner", labels=("family", "runner")
        )
        counts: Counts[tuple[str, str]] = Counts()
        for worker in workers:
            # It may have one runner in several toolchains.
            usable = {(o.family, o.runner) for o in worker.offers if o.reason is None}
            for kind in {(offer.family, offer.runner) for offer in worker.offers}:
                counts[kind] += kind in usable
        for labels, count in counts.items():
            offers.add_metric(labels, count)
        yield offers


def collect_metrics(dispatcher: Dispatcher, queue_monitor: QueueMonitor) -> CollectorRegistry:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_Gauges(dispatcher.database))
    still = Gauge("oprig_queue_still_seconds", "Since the queue last moved", registry=registry)
    still.set_function(lambda: queue_monitor.reading.still_s)
    labels = ("verdict", "cause", "executed")
    results = Counter("oprig_results", "Jobs that got a result", labels, registry=registry)
    retries = Counter("oprig_retries", "Attempts that were made again", ["why"], registry=registry)
    seconds = Histogram("oprig_job_seconds", "Time on a worker", buckets=SECONDS, registry=registry)

    def observe(result: Result) -> None:
        results.labels(result.verdict, result.cause or "", result.executed).inc()
        if "total" in result.timings:
            seconds.observe(result.timings["total"])

    dispatcher.on_result.append(observe)
    dispatcher.on_retry.append(lambda outcome: retries.labels(outcome).inc())
    return registry
