"""LiteLLM's standard logging payload."""

from collections.abc import Iterator

from afterword.tasks.ingest.formats.calls import call_fields, usage_in
from afterword.tasks.ingest.reading.json_records import decoded
from afterword.tasks.ingest.rows import Format, Record, Row, RowError, dig, each, first, present

_OTHER_CALLS = ("embedding", "rerank", "image", "speech", "transcription", "moderation")


def _convert(record: Record) -> Iterator[Row]:
    log = {key: decoded(value) for key, value in record.value.items()}
    if any(word in log["call_type"] for word in _OTHER_CALLS):
        raise RowError(f"it is a call of type {log['call_type']}, not a completion")
    failed = log.get("status") == "failure"
    error = log.get("error_str") or dig(log, "error_information", "error_message") or "the call failed"
    fields = call_fields(
        {**(log.get("model_parameters") or {}), "messages": log["messages"]},
        None if failed else log.get("response"),
        usage=usage_in(log),
        cost=first(log, "response_cost", "spend"),
        trace_id=log.get("trace_id"),
        tags=log.get("request_tags"),
        error=error if failed else None,
    )
    fields |= present(
        id=first(log, "id", "request_id"),
        timestamp=log.get("startTime"),
        model=fields["model"] or log.get("model"),
        user_id=log.get("end_user") or dig(log, "metadata", "user_api_key_user_id"),
        session_id=log.get("session_id"),
        aliases=[fields["id"], log.get("trace_id")],
    )
    yield Row("call", fields, record)


FORMAT = Format("litellm", lambda value: "call_type" in value and "startTime" in value, each(_convert))
