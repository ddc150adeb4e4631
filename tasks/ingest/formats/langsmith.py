"""LangSmith runs, whole or as `post` and `patch` lines, and their feedback."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from afterword.core.dialects.replies import error_text
from afterword.core.values import as_text, dig, first, mapping, parsed, present
from afterword.tasks.ingest.formats.calls import owners_in, usage_in
from afterword.tasks.ingest.formats.span import Span
from afterword.tasks.ingest.formats.traces import trace_rows
from afterword.tasks.ingest.rows import Fields, Format, Item, Record, Reject, Row, guarded

_ROLES = {"llm": "call", "tool": "tool", "retriever": "retriever", "embedding": "embedding"}


def _is_run(value: Fields) -> bool:
    return "id" in value and ("dotted_order" in value or "run_type" in value)


def _is_feedback(value: Fields) -> bool:
    return "run_id" in value and "key" in value


def _read(records: Iterable[Record]) -> Iterator[Item]:
    runs: dict[str, Record] = {}
    judged: set[tuple[str, str]] = set()
    for record in records:
        if _is_feedback(record.value):
            judged.add((str(record.value["run_id"]), str(record.value["key"])))
            yield _feedback(record)
        elif _is_run(record.value):
            _merge(runs, record)
        else:
            yield Reject(record, "it is not a LangSmith run or feedback")
    traces: defaultdict[str, list[Span]] = defaultdict(list)

    def add(run_id: str, record: Record) -> Iterator[Item]:
        traces[str(record.value.get("trace_id") or run_id)].append(_span(record))
        for key, stats in (record.value.get("feedback_stats") or {}).items():
            if (run_id, key) not in judged and stats.get("avg") is not None:
                fields = {"id": f"{run_id}:{key}", "interaction_id": run_id, "score_name": key, "score": stats["avg"]}
                yield Row("outcomes", fields, record)

    for run_id, record in runs.items():
        yield from guarded(record, add, run_id, record)
    for trace_id, spans in traces.items():
        yield from trace_rows(trace_id, spans)


def _merge(runs: dict[str, Record], record: Record) -> None:
    merged = runs.setdefault(str(record.value["id"]), Record(record.file, record.line, {}))
    merged.value |= {key: parsed(value) for key, value in record.value.items() if value not in (None, "", {})}
    for child in merged.value.pop("child_runs", None) or ():
        if isinstance(child, dict) and _is_run(child):
            _merge(runs, Record(record.file, record.line, child))


def _span(record: Record) -> Span:
    run = record.value
    role, own = _ROLES.get(run.get("run_type"), "other"), dig(run, "extra", "metadata") or {}
    span = Span(
        str(run["id"]),
        run.get("parent_run_id"),
        record,
        role,
        run.get("name"),
        run.get("start_time"),
        run.get("end_time"),
    )
    outputs = run.get("outputs")
    # The tracer wraps whatever a function returns that is no object.
    wrapped = isinstance(outputs, dict) and outputs.keys() == {"output"}
    span.tell([run.get("inputs")], [outputs["output"] if wrapped else outputs])
    # A run's own session_id names the tracing project, not a conversation.
    span.fields = owners_in(own) | present(
        user_id=own.get("user_id"), session_id=first(own, "session_id", "thread_id", "conversation_id")
    )
    if role == "call":
        span.settings = mapping(dig(run, "extra", "invocation_params"))
        span.settings |= present(model=first(span.settings, "model", "model_name") or own.get("ls_model_name"))
        span.metadata = present(
            usage=usage_in(dig(outputs, "usage_metadata") or run),
            cost=run.get("total_cost"),
            error=error_text(run.get("error")),
        )
    return span


def _feedback(record: Record) -> Row:
    value = record.value
    correction = parsed(value.get("correction"))
    if isinstance(correction, dict) and len(correction) == 1:
        correction = as_text(*correction.values())
    fields = {"id": value.get("id"), "interaction_id": value["run_id"], "timestamp": value.get("created_at")}
    fields |= {"score_name": value["key"], "score": first(value, "score", "value")}
    return Row("outcomes", fields | {"comment": value.get("comment"), "correction": correction or None}, record)


FORMAT = Format("langsmith", lambda value: _is_run(value) or _is_feedback(value), _read, joins_files=True)
