"""Prometheus metrics. No label takes a value from a request, so their number is bounded."""

import time

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from foodtail.inference.prediction import Prediction

DURATION_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
BATCH_SIZE_BUCKETS = (1, 2, 4, 8, 16, 32, 64)
OUTCOME_BY_SURE = {True: "sure", False: "not_sure", None: "no_threshold"}


class ServerMetrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter(
            "foodtail_requests", "HTTP requests.", ["route", "status"], registry=registry
        )
        self.request_duration = Histogram(
            "foodtail_request_duration_seconds",
            "The time from a request's headers to the end of its response.",
            ["route"],
            buckets=DURATION_BUCKETS,
            registry=registry,
        )
        self.images = Counter("foodtail_images", "Images answered.", ["outcome"], registry=registry)
        self.queued_images = Gauge(
            "foodtail_queued_images", "Images admitted and not yet answered.", registry=registry
        )
        self.batch_size = Histogram(
            "foodtail_batch_size",
            "Images per forward pass.",
            buckets=BATCH_SIZE_BUCKETS,
            registry=registry,
        )
        self.batch_duration = Histogram(
            "foodtail_batch_duration_seconds",
            "The time of a forward pass.",
            buckets=DURATION_BUCKETS,
            registry=registry,
        )
        self.model = Info("foodtail_model", "The model that is served.", registry=registry)
        self.reloads = Counter(
            "foodtail_reloads", "Attempts to switch models.", ["result"], registry=registry
        )
        for result in ("success", "failure"):  # so that an alert on the first increase fires
            self.reloads.labels(result)

    def count_prediction(self, prediction: Prediction) -> None:
        outcome = "unreadable" if prediction.error else OUTCOME_BY_SURE[prediction.sure]
        self.images.labels(outcome).inc()


class MetricsMiddleware:
    def __init__(self, app: ASGIApp, metrics: ServerMetrics) -> None:
        self.app, self.metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        start, status = time.perf_counter(), 500

        async def send_and_record_status(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
            await send(message)

        try:
            await self.app(scope, receive, send_and_record_status)
        finally:
            route = getattr(scope.get("route"), "path", "other")
            self.metrics.requests.labels(route, status).inc()
            self.metrics.request_duration.labels(route).observe(time.perf_counter() - start)
