"""Prometheus metrics: of this process's requests, and of the cache's size and recorded runs."""

import time
from collections.abc import Iterator, Mapping
from http import HTTPMethod

from fastapi import FastAPI, Request, Response
from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cachemgr.errors import UnavailableError
from cachemgr.history.savings import savings_of
from cachemgr.history.selection import RunSelection
from cachemgr.history.sums import Sums, overall
from cachemgr.manager import Manager
from cachemgr.service.access import Reader
from cachemgr.service.negotiation import new_router

router = new_router()

# Writers choose these names, and each is a time series that Prometheus must keep.
_MOST_LABELS = 100


def instrument(app: FastAPI, manager: Manager) -> None:
    app.state.metrics = registry = CollectorRegistry()
    registry.register(_CacheCollector(manager))
    ProcessCollector(registry=registry)
    app.add_middleware(_Timed, registry=registry)


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def metrics(request: Request, _: Reader) -> Response:
    """In Prometheus's text format."""
    encode, content_type = choose_encoder(request.headers.get("accept", ""))
    return Response(encode(request.app.state.metrics), media_type=content_type)


class _Timed:
    def __init__(self, app: ASGIApp, registry: CollectorRegistry) -> None:
        self._app = app
        self._requests = Counter(
            "cachemgr_http_requests", "Requests answered.", ("method", "route", "status"), registry=registry
        )
        self._seconds = Histogram(
            "cachemgr_http_request_seconds", "Time to answer.", ("method", "route"), registry=registry
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        status, began = 500, time.perf_counter()

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, noting)
        finally:
            method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "other"
            route = getattr(scope.get("route"), "path", "other")
            self._requests.labels(method, route, status).inc()
            self._seconds.labels(method, route).observe(time.perf_counter() - began)


class _CacheCollector(Collector):
    def __init__(self, manager: Manager) -> None:
        self._manager = manager

    def collect(self) -> Iterator[Metric]:
        try:
            stats = self._manager.stats()
            sums = self._manager.history.catalog.sums(RunSelection())
        except UnavailableError:
            stats = None  # The requests' metrics matter most just when the index is down.
        yield GaugeMetricFamily("cachemgr_index_up", "Whether the index answers.", stats is not None)
        if stats is not None:
            yield GaugeMetricFamily("cachemgr_items", "Items stored.", stats.items)
            yield GaugeMetricFamily("cachemgr_bytes", "Bytes stored.", stats.bytes)
            yield GaugeMetricFamily("cachemgr_max_bytes", "The size limit.", stats.max_size)
            yield from _of_runs(sums)


def _of_runs(sums: Sums) -> Iterator[Metric]:
    saved = savings_of(sums)
    for name, meaning, value in (
        ("runs", "Recorded runs.", saved.runs),
        ("failed_runs", "Runs that failed or were killed.", overall(sums).stopped),
        ("compute_seconds", "Compute time spent.", saved.compute_seconds),
        ("avoided_seconds", "Compute time that reused items had cost.", saved.avoided_seconds),
        ("overhead_seconds", "What the cache itself cost.", saved.overhead_seconds),
        ("evicted_seconds", "Compute time spent again after evictions.", saved.evicted_seconds),
    ):
        yield CounterMetricFamily(f"cachemgr_{name}", meaning, value)
    yield GaugeMetricFamily("cachemgr_saved_seconds", "Avoided time less overhead.", saved.saved_seconds)
    splits = {"exact": saved.splits_exact, "subset": saved.splits_subset, "computed": saved.splits_computed}
    yield _by(CounterMetricFamily("cachemgr_splits", "Splits, by outcome.", labels=["outcome"]), splits)
    yield _by(
        CounterMetricFamily("cachemgr_missed_splits", "Splits with work to do.", labels=["reason"]),
        {kind: misses.splits for kind, misses in saved.misses.items()},
    )
    yield _by(
        GaugeMetricFamily("cachemgr_job_saved_seconds", "The greatest gains and losses.", labels=["job"]),
        {job: totals.saved_seconds for job, totals in saved.by_job.items()},
    )


def _by(family: CounterMetricFamily | GaugeMetricFamily, values: Mapping[str, float]) -> Metric:
    for label in sorted(values, key=lambda label: -abs(values[label]))[:_MOST_LABELS]:
        family.add_metric([label.encode(errors="backslashreplace").decode()], values[label])
    return family
