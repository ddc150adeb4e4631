"""LiteLLM's standard logging payload, and the rows of its proxy's spend log."""

from collections.abc import Iterator

from afterword.core.dialects.parameters import repeatable
from afterword.core.values import dig, first, mapping, parsed, present
from afterword.tasks.ingest.files.sheets import column_key
from afterword.tasks.ingest.formats.calls import (
    call_fields,
    call_rows,
    exchange,
    numbering_reused_ids,
    owners_in,
    refuse_placeholder,
    usage_in,
)
from afterword.tasks.ingest.rows import Fields, Format, Item, Note, Record, RowError, each

_OTHER_CALLS = ("embedding", "rerank", "image", "speech", "transcription", "moderation", "mcp", "batch", "file")


def _convert(record: Record) -> Iterator[Item]:
    log = {column_key(key): parsed(value) for key, value in record.value.items()}
    if any(word in (log["call_type"] or "") for word in _OTHER_CALLS):
        yield Note(record, "A call that is no completion was skipped", skipped=True)
        return
    own, body = mapping(log.get("metadata")), _body(log)
    failed = "failure" in (log.get("status"), own.get("status"))
    refuse_placeholder("the response", dig(log, "response", "text"))
    request, reply = exchange(body, None if failed else log.get("response"))
    if not request.messages:
        raise RowError("it has no messages; turn on store_prompts_in_spend_logs in the proxy's general_settings")
    # The proxy adds keys of its own, some with the caller's headers.
    request.parameters = repeatable(request.parameters, request.api, exact=False)
    error = log.get("error_str") or dig(own | log, "error_information", "error_message") or "the call failed"
    fields = call_fields(
        request,
        reply,
        log.get("model_parameters"),
        usage=usage_in(log),
        cost=first(log, "response_cost", "spend"),
        trace_id=log.get("trace_id"),
        tags=log.get("request_tags"),
        error=error if failed else None,
    )
    fields |= owners_in(body.get("metadata"), own, own.get("spend_logs_metadata"), own.get("requester_metadata"))
    fields["metadata"] |= present(tenant=fields.get("tenant"))
    fields |= present(
        id=first(log, "id", "request_id"),
        timestamp=log.get("start_time"),
        model=fields["model"] or log.get("model"),
        user_id=log.get("end_user") or own.get("user_api_key_user_id") or log.get("user"),
        session_id=log.get("session_id"),
        aliases=[reply.id, log.get("trace_id")],
    )
    yield from call_rows(record, request, reply, fields)


def _body(log: Fields) -> Fields:
    """A spend log keeps the request in a field of its own, and leaves `messages` empty."""
    if log.get("messages"):
        return mapping(log.get("model_parameters")) | {"messages": log["messages"]}
    sent = mapping(log.get("proxy_server_request") or dig(log, "metadata", "proxy_server_request"))
    return mapping(sent.get("body")) or sent


def _recognises(value: Fields) -> bool:
    return "call_type" in value and ("startTime" in value or ("start_time" in value and "query" not in value))


FORMAT = Format("litellm", _recognises, lambda records: numbering_reused_ids(each(_convert)(records)))
