"""Langfuse traces, observations and scores: nested as the interface downloads them, or each on its own."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from afterword.tasks.ingest.dialects import chat_messages
from afterword.tasks.ingest.formats.calls import request_options, usage_in
from afterword.tasks.ingest.formats.traces import Span, trace_rows
from afterword.tasks.ingest.reading.json_records import decoded
from afterword.tasks.ingest.rows import Fields, Format, Item, Record, Row, RowError, dig, first, guarded, present

_ROLES = {"GENERATION": "call", "TOOL": "tool", "AGENT": "agent", "RETRIEVER": "retriever"}


def _cells(value: Fields) -> Fields:
    """The API writes traceId, exports to storage write trace_id, and so does the CSV reader."""
    return {re.sub(r"(?<=[a-z])(?=[A-Z])", "_", key).lower(): inner for key, inner in value.items()}


def _kind(value: Fields) -> str | None:
    if isinstance(value.get("trace"), dict) and "observations" in value:
        return "download"
    if "id" not in value or "query" in value:
        return None
    keys = _cells(value).keys()
    if keys >= {"trace_id", "type", "start_time"}:
        return "observation"
    if keys >= {"name", "data_type"} or keys >= {"trace_id", "name", "value", "source"}:
        return "score"
    marks = ("observations", "html_path", "bookmarked")
    return "trace" if "timestamp" in keys and any(mark in keys for mark in marks) else None


def _read(records: Iterable[Record]) -> Iterator[Item]:
    traces: defaultdict[str, list[Span]] = defaultdict(list)

    def add(record: Record) -> Iterator[Item]:
        kind, cells = _kind(record.value), _cells(record.value)
        if kind is None:
            raise RowError("it is not a Langfuse trace, observation or score")
        if kind == "score":
            yield _score(record, cells)
        elif kind == "observation":
            traces[str(cells["trace_id"])].append(_observation(record, cells))
        else:
            trace = _cells(cells["trace"]) if kind == "download" else cells
            listed = [decoded(cells.get("observations")), decoded(trace.get("observations"))]
            nested = [_observation(record, _cells(one)) for some in listed for one in some or () if type(one) is dict]
            traces[str(trace["id"])] += [_root(record, trace), *nested]
            for score in decoded(trace.get("scores") or cells.get("scores")) or ():
                yield from [_score(record, {"trace_id": trace["id"]} | _cells(score))] if type(score) is dict else ()

    for record in records:
        yield from guarded(record, add, record)
    for trace_id, spans in traces.items():
        root = next((span for span in reversed(spans) if span.id == trace_id), None)
        if root and root.output and not any(span.role == "call" and span.messages for span in spans):
            root.role, spans = "call", [root]
        yield from trace_rows(trace_id, spans)


def _root(record: Record, trace: Fields) -> Span:
    """The trace itself. It stands for the call where the export has no generations."""
    fields = present(user_id=trace.get("user_id"), session_id=trace.get("session_id"))
    messages, output = chat_messages(_unquoted(trace.get("input"))), _unquoted(trace.get("output"))
    metadata = present(tags=decoded(trace.get("tags")), trace_name=trace.get("name"))
    start = trace.get("timestamp")
    return Span(
        str(trace["id"]), None, record, start=start, messages=messages, output=output, fields=fields, metadata=metadata
    )


def _observation(record: Record, cells: Fields) -> Span:
    parent, role = str(first(cells, "parent_observation_id", "trace_id")), _ROLES.get(cells["type"], "other")
    span = Span(
        str(cells["id"]), parent, record, role, cells.get("name"), cells.get("start_time"), cells.get("end_time")
    )
    asked, span.output = _unquoted(cells.get("input")), _unquoted(cells.get("output"))
    span.fields = present(user_id=cells.get("user_id"), session_id=cells.get("session_id"))
    if role == "retriever" and isinstance(asked, str):
        span.question = asked
    if role == "call":
        span.messages = chat_messages(asked)
        span.fields |= present(model=first(cells, "model", "provided_model_name"))
        span.metadata = present(
            usage=usage_in(cells.get("usage_details") or cells.get("usage")),
            cost=first(cells, "total_cost", "calculated_total_cost"),
            request=request_options({"tools": dig(decoded(asked), "tools")}),
            error=(cells.get("status_message") or "the call failed") if cells.get("level") == "ERROR" else None,
        )
    return span


def _score(record: Record, cells: Fields) -> Row:
    target, text = first(cells, "observation_id", "trace_id"), cells.get("string_value")
    fields = {
        "id": cells.get("id"),
        "timestamp": cells.get("timestamp"),
        "metadata": present(source=cells.get("source")),
    }
    if not target and cells.get("session_id") and cells.get("data_type") in ("NUMERIC", "BOOLEAN"):
        return Row("kpis", fields | {key: cells[key] for key in ("name", "value", "session_id")}, record)
    fields |= {"interaction_id": target, "comment": cells.get("comment")}
    if cells.get("data_type") in ("CORRECTION", "TEXT"):
        signal = "correction" if cells["data_type"] == "CORRECTION" else "comment"
        return Row("outcomes", fields | {signal: text or cells.get("value")}, record)
    value = text if cells.get("data_type") == "CATEGORICAL" else cells.get("value")
    return Row("outcomes", fields | {"score_name": cells["name"], "score": value}, record)


def _unquoted(value: object) -> object:
    """Plain text is often JSON-encoded too."""
    quoted = isinstance(value, str) and value.startswith('"') and value.endswith('"')
    listed = decoded(f"[{value}]") if quoted else None
    return listed[0] if isinstance(listed, list) and len(listed) == 1 else value


FORMAT = Format("langfuse", lambda value: _kind(value) is not None, _read, joins_files=True)
