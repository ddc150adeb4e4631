"""Langfuse traces, observations and scores: nested as the interface downloads them, or each on its own."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from afterword.core.values import dig, first, listed, mapping, parsed, present, snake_keys, unquoted
from afterword.tasks.ingest.formats.calls import answer_of, owners_in, usage_in
from afterword.tasks.ingest.formats.span import Span
from afterword.tasks.ingest.formats.span_attributes import describe
from afterword.tasks.ingest.formats.traces import trace_rows
from afterword.tasks.ingest.rows import Fields, Format, Item, Note, Record, Row, RowError, guarded

Members = dict[str | None, tuple[Record, Fields]]
"""A trace's observations by their ids, and the trace itself under None."""
Traces = defaultdict[str, Members]

_ROLES = {"GENERATION": "call", "TOOL": "tool", "AGENT": "agent", "RETRIEVER": "retriever", "EMBEDDING": "embedding"}
# The API cuts each value in the metadata to this length, so their copies of a text are not to be trusted.
_CUT_AT = 200
_EMPTY: tuple[object, ...] = (None, "", "{}", "null", {}, [])


def _kind(value: Fields) -> str | None:
    """The API writes traceId, exports to storage write trace_id, and so does the CSV reader."""
    if "id" not in value and "observations" in value:
        return "download" if isinstance(value.get("trace"), dict) or dig(value, "observations", 0, "traceId") else None
    if "id" not in value or "query" in value:
        return None
    keys = snake_keys(value).keys()
    if keys >= {"trace_id", "type", "start_time"}:
        return "observation"
    if keys >= {"name", "data_type"} or keys >= {"trace_id", "name", "value", "source"}:
        return "score"
    marks = ("observations", "html_path", "bookmarked")
    return "trace" if "timestamp" in keys and any(mark in keys for mark in marks) else None


def _read(records: Iterable[Record]) -> Iterator[Item]:
    traces: Traces = defaultdict(dict)
    for record in records:
        yield from guarded(record, _take, record, traces)
    for trace_id in list(traces):
        members = traces.pop(trace_id)
        yield from guarded(next(iter(members.values()))[0], _trace, trace_id, members)


def _take(record: Record, traces: Traces) -> Iterator[Item]:
    """A download lists each observation twice, once without its text. All that is said of one id is put together."""

    def keep(trace_id: object, name: str | None, cells: Fields) -> None:
        _, known = traces[str(trace_id)].setdefault(name, (record, {}))
        known |= {key: value for key, value in cells.items() if value not in _EMPTY}

    kind, cells = _kind(record.value), snake_keys(record.value)
    if kind is None:
        raise RowError("it is not a Langfuse trace, observation or score")
    if kind == "score":
        yield _score(record, cells)
    elif kind == "observation":
        keep(cells["trace_id"], str(cells["id"]), cells)
    else:
        trace = snake_keys(mapping(cells.get("trace"))) if kind == "download" else cells
        holders = [trace, cells] if kind == "download" else [trace]
        if trace:
            keep(trace["id"], None, trace)
        for one in _nested(holders, "observations"):
            keep(trace.get("id") or one["trace_id"], str(one["id"]), one)
        for one in _nested(holders, "scores", "corrections"):
            yield from guarded(record, lambda score: [_score(record, score)], {"trace_id": trace.get("id")} | one)


def _nested(holders: list[Fields], *keys: str) -> list[Fields]:
    found = (one for holder in holders for key in keys for one in listed(holder.get(key)))
    return [snake_keys(one) for one in found if isinstance(one, dict)]


def _trace(trace_id: str, members: Members) -> list[Item]:
    spans = [_observation(record, cells) for name, (record, cells) in members.items() if name]
    for span in spans:
        span.parent = span.parent if span.parent in members else trace_id
    return trace_rows(trace_id, [*([_root(*members[None])] if None in members else []), *spans])


def _root(record: Record, trace: Fields) -> Span:
    span = Span(str(trace["id"]), None, record, "trace", start=trace.get("timestamp"), fields=_owners(trace))
    span.tell([trace.get("input")], [trace.get("output")])
    span.metadata = present(tags=parsed(trace.get("tags")), trace_name=trace.get("name"))
    return span


def _observation(record: Record, cells: Fields) -> Span:
    parent, model = str(cells.get("parent_observation_id")), first(cells, "model", "provided_model_name")
    role = "embedding" if "embed" in str(model) else _ROLES.get(cells["type"], "other")
    span = Span(
        str(cells["id"]), parent, record, role, cells.get("name"), cells.get("start_time"), cells.get("end_time")
    )
    # LiteLLM gives a failure's message as the output too.
    is_failure = cells.get("level") == "ERROR" and unquoted(cells.get("output")) == cells.get("status_message")
    span.tell([cells.get("input")], [] if is_failure else [cells.get("output")])
    own = mapping(cells.get("metadata"))
    span.fields = _owners(cells) | present(model=model if role == "call" else None)
    if role == "call":
        given = snake_keys(mapping(cells.get("model_parameters")))
        given.pop("system", None)  # The AI SDK names the provider so.
        span.settings = present(**given) | present(**{key: own.get(key) for key in ("tools", "response_format")})
        span.metadata = present(
            usage=usage_in(cells.get("usage_details") or cells.get("usage")),
            cost=first(cells, "total_cost", "calculated_total_cost"),
            error=(cells.get("status_message") or "the call failed") if cells.get("level") == "ERROR" else None,
            tags=parsed(cells.get("tags")),
            trace_name=cells.get("trace_name"),
        )
    # What came over OpenTelemetry keeps its attributes, which often tell more than the input and the output.
    flat = {key.removeprefix("attributes."): value for key, value in own.items() if key.startswith("attributes.")}
    if attributes := mapping(own.get("attributes")) | flat:
        known, inputs, outputs = span.fields, list(span.inputs), list(span.outputs)
        describe(span, attributes)
        if any(isinstance(value, str) and len(value) == _CUT_AT for value in attributes.values()):
            span.inputs, span.outputs = inputs, outputs
        span.fields = {key: value for key, value in span.fields.items() if key != "session_id"} | known
    return span


def _owners(cells: Fields) -> Fields:
    return owners_in(cells.get("metadata")) | present(user_id=cells.get("user_id"), session_id=cells.get("session_id"))


def _score(record: Record, cells: Fields) -> Item:
    if subject := mapping(cells.get("subject")):
        cells = cells | {f"{subject.get('kind')}_id": subject.get("id")}
    target, kind = first(cells, "observation_id", "trace_id"), cells.get("data_type")
    text = first(cells, "long_string_value", "string_value", "value")
    fields = {
        "id": cells.get("id"),
        "timestamp": cells.get("timestamp"),
        "metadata": present(source=cells.get("source")),
    }
    if not target and cells.get("session_id") and kind in ("NUMERIC", "BOOLEAN"):
        return Row("kpis", fields | {key: cells[key] for key in ("name", "value", "session_id")}, record)
    if not target and first(cells, "session_id", "experiment_id", "dataset_run_id"):
        return Note(record, "A score on an experiment, or a text score on a session, was skipped", skipped=True)
    if not target:
        raise RowError("the score does not say what it is about; ask the API for fields=details,subject")
    fields |= {"interaction_id": target, "comment": cells.get("comment")}
    if kind == "CORRECTION":
        better = answer_of(text, structured=True)
        return Row("outcomes", fields | {"correction": better.message if better.tool_calls else better.text}, record)
    if kind == "TEXT":
        return Row("outcomes", fields | {"comment": text}, record)
    value = text if kind == "CATEGORICAL" else cells.get("value")
    return Row("outcomes", fields | {"score_name": cells["name"], "score": value}, record)


FORMAT = Format("langfuse", lambda value: _kind(value) is not None, _read, joins_files=True)
