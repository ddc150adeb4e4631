"""The containers of OpenTelemetry spans: OTLP JSON, Tempo's exports and flat dumps."""

import base64
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from afterword.tasks.ingest.formats.traces import Span, trace_rows
from afterword.tasks.ingest.reading.json_records import decoded
from afterword.tasks.ingest.rows import Fields, Item, Record, Reject, RowError, dig, first, guarded, present

_CONTAINERS = ("resourceSpans", "batches", "scopeSpans", "instrumentationLibrarySpans", "spans")


def raw_spans(value: Fields) -> Iterator[Fields]:
    if _name(value, "span") and ("attributes" in value or "name" in value):
        yield value
    for members in (value[key] for key in _CONTAINERS if isinstance(value.get(key), list)):
        for member in members:
            yield from raw_spans(member) if isinstance(member, dict) else ()


def attributes_of(span: Fields) -> Fields:
    """One flat mapping with dotted keys, as the conventions name them."""
    given = decoded(span.get("attributes")) or {}
    pairs = _pairs(given) if isinstance(given, list) else dict(given)
    pairs |= {key.removeprefix("attributes."): value for key, value in span.items() if key.startswith("attributes.")}
    return pairs


def subtree(attributes: Fields, prefix: str) -> Any:
    """Rebuild what was flattened under `prefix`. Numbered keys become a list in their order."""
    if prefix in attributes:
        return decoded(attributes[prefix])
    inner = {key[len(prefix) + 1 :]: value for key, value in attributes.items() if key.startswith(f"{prefix}.")}
    heads = dict.fromkeys(key.partition(".")[0] for key in inner)
    members = {head: inner[head] if head in inner else subtree(inner, head) for head in heads}
    return [members[head] for head in sorted(heads, key=int)] if all(map(str.isdigit, heads)) else members


def read_spans(records: Iterable[Record], describe: Callable[[Span, Fields], None]) -> Iterator[Item]:
    """`describe` fills in a span from its attributes."""
    traces: defaultdict[str, list[Span]] = defaultdict(list)

    def add(record: Record, raw: Fields) -> Iterable[Item]:
        attributes = attributes_of(raw)
        start, end = (first(raw, f"{edge}TimeUnixNano", f"{edge}_time", f"{edge}Time") for edge in ("start", "end"))
        span = Span(_name(raw, "span") or "", _name(raw, "parent"), record, name=raw.get("name"), start=start, end=end)
        span.fields = present(
            user_id=first(attributes, "user.id", "enduser.id"), session_id=attributes.get("session.id")
        )
        if str(dig(raw, "status", "code") or raw.get("status_code")).endswith(("2", "ERROR")):
            span.metadata["error"] = dig(raw, "status", "message") or attributes.get("error.type") or "the call failed"
        describe(span, attributes)
        if not (trace_id := _name(raw, "trace")):
            raise RowError(f"the span {span.id} has no trace id")
        traces[trace_id].append(span)
        return ()

    for record in records:
        found = list(raw_spans(record.value))
        if not found and record.value.keys().isdisjoint(_CONTAINERS):
            yield Reject(record, "it holds no span")
        for raw in found:
            own = record if raw is record.value else Record(record.file, record.line, raw)
            yield from guarded(own, add, own, raw)
    for trace_id, spans in traces.items():
        yield from trace_rows(trace_id, spans)


def _name(span: Fields, what: str) -> str | None:
    """An id in hexadecimal, as apps and tracing products show it."""
    keys = ("parentSpanId", "parent_span_id", "parent_id") if what == "parent" else (f"{what}Id", f"{what}_id")
    name = first(span, *keys, f"context.{what}_id") or dig(span, "context", f"{what}_id")
    if isinstance(name, str) and re.fullmatch(r"[A-Za-z0-9+/]{11}=|[A-Za-z0-9+/]{22}==", name):
        return base64.b64decode(name).hex()
    return None if name is None else str(name).removeprefix("0x")


def _pairs(listed: list[Fields]) -> Fields:
    return {pair["key"]: _value(pair.get("value")) for pair in listed}


def _value(typed: Any) -> Any:
    if not isinstance(typed, dict):
        return typed
    kind, inner = next(iter(typed.items()), ("", None))
    if kind == "arrayValue":
        return [_value(member) for member in dig(inner, "values") or ()]
    return _pairs(dig(inner, "values") or []) if kind == "kvlistValue" else inner
