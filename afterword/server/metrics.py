"""Prometheus metrics: requests by route, and what `health()` says."""

import time
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from afterword.serving.client import Afterword

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class Health:
    def __init__(self, afterword: Afterword) -> None:
        self._afterword = afterword

    def collect(self) -> Iterator[Metric]:
        health = self._afterword.health()
        canary = health["canary"] or {"share": 0}
        shares = GaugeMetricFamily("afterword_version_share", "The share of users on a version.", labels=["version"])
        for version, share in ((health["version"], 1 - canary["share"]), (canary.get("version"), canary["share"])):
            if version:
                shares.add_metric([version], share)
        yield shares
        yield GaugeMetricFamily("afterword_problems", "Failures being worked around.", len(health["problems"]))
        yield GaugeMetricFamily("afterword_overlay_texts", "Texts in the overlay.", health["overlay"])
        yield GaugeMetricFamily("afterword_waiting_events", "Events not yet on disk.", health["waiting_events"])
        yield CounterMetricFamily("afterword_dropped_events", "Events lost to a full disk.", health["dropped_events"])


class Measured:
    """Middleware that counts requests, and times each to the start of its answer."""

    def __init__(self, app: ASGIApp, registry: CollectorRegistry) -> None:
        self._app = app
        self._requests = Counter("afterword_requests", "Requests answered.", ["route", "status"], registry=registry)
        self._seconds = Histogram(
            "afterword_request_seconds", "Time to the first byte.", ["route"], buckets=_BUCKETS, registry=registry
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()

        async def sending(message: Message) -> None:
            if message["type"] == "http.response.start":
                route = getattr(scope.get("route"), "path", "other")
                self._requests.labels(route, message["status"]).inc()
                self._seconds.labels(route).observe(time.perf_counter() - started)
            await send(message)

        await self._app(scope, receive, sending)
