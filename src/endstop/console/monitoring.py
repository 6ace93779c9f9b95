"""Health and Prometheus endpoints. The figures are the journal's, so every server on it gives the same."""

import time
from collections import Counter
from collections.abc import Iterator

from fastapi import APIRouter, Response
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from endstop.console.rendering import answer
from endstop.console.routing import Served, api_router
from endstop.console.service import Service
from endstop.core.decisions import FITTING

_TEXT = "text/plain; version=0.0.4"

open_router, router = APIRouter(tags=["monitoring"]), api_router("", "monitoring")


@open_router.get("/health", operation_id="health", responses={503: {"description": "The journal cannot be reached."}})
def health(service: Served) -> Response:
    """Whether the journal answers. It needs no token."""
    service.store.summaries(limit=1)
    return answer({"status": "ok"})


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def metrics(service: Served) -> Response:
    """In Prometheus's text format."""
    registry = CollectorRegistry(auto_describe=False)
    registry.register(_Figures(service))
    return Response(generate_latest(registry), media_type=_TEXT)


class _Figures(Collector):
    def __init__(self, service: Service) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        service = self._service
        items, hours = service.watcher.items(), service.runs.totals()
        kinds = Counter(item.pending.kind for item in items)
        yield _labelled("endstop_runs", "Runs in the journal.", "status", service.runs.counts())
        yield _labelled("endstop_pending", "What waits for a person.", "kind", dict.fromkeys(FITTING, 0) | kinds)
        oldest = time.time() - items[0].since.timestamp() if items else 0
        yield GaugeMetricFamily("endstop_oldest_pending_seconds", "How long the oldest has waited.", oldest)
        yield CounterMetricFamily("endstop_runs_started", "Runs begun.", sum(hour.runs for hour in hours))
        yield CounterMetricFamily("endstop_denials", "Calls denied.", sum(hour.denials for hour in hours))
        yield CounterMetricFamily("endstop_cost_dollars", "Spent on models.", sum(hour.cost for hour in hours))
        yield GaugeMetricFamily(
            "endstop_last_sweep_timestamp_seconds", "The last look at waiting runs.", service.waker.swept
        )
        if service.outbox:
            yield GaugeMetricFamily("endstop_webhook_backlog", "Pending and unannounced.", service.outbox.backlog)


def _labelled(name: str, about: str, label: str, values: dict[str, int]) -> Metric:
    gauge = GaugeMetricFamily(name, about, labels=[label])
    for key, value in sorted(values.items()):
        gauge.add_metric([key], value)
    return gauge
