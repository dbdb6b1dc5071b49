"""Prometheus metrics. The core's counts and latencies come from its log events, and the rest from the status report."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily, Metric
from structlog.typing import EventDict, WrappedLogger

from bridge.model import Json

_MESSAGE_OUTCOMES = {
    "message.received": "queued",
    "command.received": "command",
    "message.duplicate": "duplicate",
    "message.declined": "declined",
    "message.refused": "refused",
    "message.not_recorded": "not_recorded",
}
_STAGES = {"media.downloaded": "download", "turn.started": "prompt", "turn.ended": "turn", "reply.sent": "delivery"}
_SECONDS = (0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300)


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"dingbridge_{name}", meaning, ["channel", *labels], registry=registry)

        self._messages = counter("messages", "Inbound messages", "outcome")
        self._downloads = counter("downloads", "Attachments fetched", "kind", "outcome")
        self._pictures = counter("pictures", "Pictures of turns, by what the model got", "outcome")
        self._turns = counter("turns", "Ended turns", "state")
        self._replies = counter("replies", "Attempts to send to a chat", "outcome")
        self._stages = Histogram(
            "dingbridge_stage_seconds", "Time taken by each stage", ["stage"], buckets=_SECONDS, registry=registry
        )
        self.loop_lag = Histogram(
            "dingbridge_loop_lag_seconds", "How late the event loop wakes", buckets=_SECONDS, registry=registry
        )

    def observe(self, _logger: WrappedLogger, _method: str, event: EventDict) -> EventDict:
        name, channel = event["event"], event.get("channel", "")
        if name in _STAGES:
            self._stages.labels(_STAGES[name]).observe(event["ms"] / 1000)
        if name in _MESSAGE_OUTCOMES:
            self._messages.labels(channel, _MESSAGE_OUTCOMES[name]).inc()
        elif name in ("media.downloaded", "media.failed"):
            self._downloads.labels(channel, event["kind"], event.get("problem", "ok")).inc()
        elif name == "picture.settled":
            self._pictures.labels(channel, event["outcome"]).inc()
        elif name == "turn.ended":
            self._turns.labels(channel, event["state"]).inc()
        elif name in ("reply.sent", "reply.failed", "reply.undeliverable"):
            self._replies.labels(channel, name.removeprefix("reply.")).inc()
        return event

    def render(self, status: Json) -> bytes:
        return generate_latest(self._registry) + generate_latest(_StatusMetrics(status))


@dataclass
class _StatusMetrics:
    status: Json

    def collect(self) -> Iterator[Metric]:
        status = self.status
        channels, agents = status["channels"].items(), status["agents"].items()
        yield _gauge("healthy", "1 when /healthz passes", {(): status["healthy"]})
        yield _gauge("tasks", "Tasks on the event loop", {(): status["tasks"]})
        yield _gauge(
            "disk_bytes",
            "The state folder",
            {(k.removesuffix("_bytes"),): v for k, v in status["disk"].items()},
            "kind",
        )
        yield _gauge("channel_up", "1 when connected", {(name,): c["healthy"] for name, c in channels}, "channel")
        reconnects = {(name,): c["reconnects"] for name, c in channels}
        yield _counter("reconnects", "Connections lost or retired", reconnects, "channel")
        calls = {(name, a["api"], a["outcome"]): a["count"] for name, c in channels for a in c["api_calls"]}
        yield _counter("api_calls", "Calls to the chat platform", calls, "channel", "api", "outcome")
        depths = {
            (name, queue): c[queue]
            for name, c in channels
            for queue in ("waiting", "running", "outbox", "undeliverable")
        }
        yield _gauge("queue_depth", "Turns and replies", depths, "channel", "queue")
        for figure in ("used", "limit", "forecast", "exhausted"):
            values = {(name, a["name"]): a[figure] for name, c in channels for a in c["allowances"]}
            yield _gauge(f"allowance_{figure}", "This month's allowance", values, "channel", "allowance")
        yield _gauge("agent_up", "1 when ready", {(name,): a["state"] == "ready" for name, a in agents}, "agent")
        for figure in ("sessions", "restarts"):
            yield _gauge(
                f"agent_{figure}", f"The agent's {figure}", {(name,): a[figure] for name, a in agents}, "agent"
            )


def _gauge(name: str, meaning: str, values: dict[Any, float], *labels: str) -> Metric:
    return _filled(GaugeMetricFamily(f"dingbridge_{name}", meaning, labels=labels), values)


def _counter(name: str, meaning: str, values: dict[Any, float], *labels: str) -> Metric:
    return _filled(CounterMetricFamily(f"dingbridge_{name}", meaning, labels=labels), values)


def _filled(family: GaugeMetricFamily | CounterMetricFamily, values: dict[Any, float]) -> Metric:
    for key, value in values.items():
        family.add_metric(key, float(value))
    return family
