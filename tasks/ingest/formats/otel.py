"""OpenTelemetry's spans and log events: as OTLP JSON, Tempo's exports, flat dumps and Phoenix's tables."""

import base64
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from afterword.core.values import dig, first, listed, mapping, parsed
from afterword.tasks.ingest.formats.span import Span
from afterword.tasks.ingest.formats.span_attributes import describe
from afterword.tasks.ingest.formats.traces import trace_rows
from afterword.tasks.ingest.rows import Fields, Format, Item, Note, Record, Reject, RowError, guarded

_CONTAINERS = (
    *("resourceSpans", "batches", "scopeSpans", "instrumentationLibrarySpans", "spans"),
    *("resourceLogs", "scopeLogs", "logRecords", "resource_spans", "scope_spans"),
)
_KIND = "openinference.span.kind"


def _members(value: Fields) -> Iterator[Fields]:
    """The spans and the log records in a record."""
    marked = "attributes" in value or "name" in value or "body" in value
    if marked and _name(value, "span"):
        yield value
    for members in (value[key] for key in _CONTAINERS if isinstance(value.get(key), list)):
        for member in members:
            yield from _members(member) if isinstance(member, dict) else ()


def _attributes(span: Fields) -> Fields:
    given = parsed(span.get("attributes")) or {}
    pairs = _pairs(given) if isinstance(given, list) else dict(given)
    pairs |= {key.removeprefix("attributes."): value for key, value in span.items() if key.startswith("attributes.")}
    # Phoenix moves the kind out of the attributes. Its other values are OpenTelemetry's, which mean nothing here.
    if str(span.get("span_kind")) in ("LLM", "CHAIN", "TOOL", "AGENT", "RETRIEVER", "EMBEDDING", "RERANKER"):
        pairs[_KIND] = span["span_kind"]
    return pairs


def _event(raw: Fields) -> Fields:
    """A span's event, or a log record."""
    attributes, body = _attributes(raw), parsed(raw.get("body"))
    name = first(raw, "eventName", "event_name", "name") or attributes.get("event.name")
    return attributes | mapping(_value(body) if dig(body, "kvlistValue") else body) | {"event.name": name}


def _read(records: Iterable[Record]) -> Iterator[Item]:
    """A call's messages may lie in log records, even in another file."""
    spans: dict[tuple[str | None, str | None], Record] = {}
    logs: defaultdict[tuple[str | None, str | None], list[Record]] = defaultdict(list)
    for record in records:
        found = list(_members(record.value))
        if not found:
            empty = not record.value.keys().isdisjoint(_CONTAINERS)
            yield (
                Note(record, "A batch without spans was skipped", True) if empty else Reject(record, "it holds no span")
            )
        for raw in found:
            own = record if raw is record.value else Record(record.file, record.line, raw)
            key = _name(raw, "trace"), _name(raw, "span")
            if "body" in raw or "eventName" in raw:
                logs[key].append(own)
            else:
                spans[key] = own
    traces: defaultdict[str, list[Span]] = defaultdict(list)

    def add(record: Record, trace_id: str | None, logged: list[Record]) -> Iterable[Item]:
        if not trace_id:
            raise RowError(f"the span {_name(record.value, 'span')} has no trace id")
        traces[trace_id].append(_span(record, [one.value for one in logged]))
        return ()

    for key, record in ({key: logged[0] for key, logged in logs.items()} | spans).items():
        yield from guarded(record, add, record, key[0], logs.get(key, []))
    spans.clear()
    yield from _rows(traces)


def _rows(traces: dict[str, list[Span]]) -> Iterator[Item]:
    """A client library and a tracer may each report a call, in traces of their own, and only one with its text."""
    told = {span.metadata.get("response_id") for members in traces.values() for span in members if span.inputs} - {None}
    for trace_id, members in traces.items():
        if len(members) == 1 and not members[0].inputs and members[0].metadata.get("response_id") in told:
            yield Note(members[0].record, "A second report of a model call was skipped", skipped=True)
        else:
            yield from trace_rows(trace_id, members)


def _span(record: Record, logged: list[Fields]) -> Span:
    raw, attributes = record.value, _attributes(record.value)
    start, end = (
        first(raw, f"{edge}TimeUnixNano", f"{edge}_time_unix_nano", f"{edge}_time", f"{edge}Time")
        for edge in ("start", "end")
    )
    start = start or first(raw, "timeUnixNano", "observedTimeUnixNano", "timestamp")
    span = Span(_name(raw, "span") or "", _name(raw, "parent"), record, name=raw.get("name"), start=start, end=end)
    status = mapping(raw.get("status"))
    if str(first(status, "code", "status_code") or raw.get("status_code")).endswith(("2", "ERROR")):
        said = first(status, "message", "description") or raw.get("status_message")
        span.metadata["error"] = said or attributes.get("error.type") or "the call failed"
    events = [_event(one) for one in (*listed(raw.get("events")), *logged) if isinstance(one, dict)]
    describe(span, attributes, events)
    return span


def _name(span: Fields, what: str) -> str | None:
    """An id in hexadecimal, as apps and tracing products show it."""
    keys = ("parentSpanId", "parent_span_id", "parent_id") if what == "parent" else (f"{what}Id", f"{what}_id")
    name = first(span, *keys, f"context.{what}_id") or dig(span, "context", f"{what}_id")
    if isinstance(name, str) and re.fullmatch(r"[A-Za-z0-9+/]{11}=|[A-Za-z0-9+/]{22}==", name):
        return base64.b64decode(name).hex()
    return None if name is None else str(name).removeprefix("0x")


def _pairs(given: list[Fields]) -> Fields:
    return {pair["key"]: _value(pair.get("value")) for pair in given}


def _value(typed: Any) -> Any:
    if not isinstance(typed, dict):
        return typed
    kind, inner = next(iter(typed.items()), ("", None))
    if kind in ("arrayValue", "array_value"):
        return [_value(member) for member in dig(inner, "values") or ()]
    return _pairs(dig(inner, "values") or []) if kind in ("kvlistValue", "kvlist_value") else inner


def _is_openinference(value: Fields) -> bool:
    return any(_KIND in (own := _attributes(span)) or "openinference" in own for span in _members(value))


def _is_genai(value: Fields) -> bool:
    names = (name for one in _members(value) for name in (*_attributes(one), str(one.get("eventName"))))
    return any(name.startswith(("gen_ai", "ai.operationId", "langfuse.observation.")) for name in names)


OPENINFERENCE = Format("openinference", _is_openinference, _read, joins_files=True)
GENAI = Format("otel-genai", _is_genai, _read, joins_files=True)
