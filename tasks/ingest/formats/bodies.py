"""Logs of request and response bodies, streamed or whole: OpenAI's two APIs, and any other provider's."""

from collections.abc import Iterable, Iterator

from afterword.core.messages import Message, reactions_in
from afterword.core.values import dig, first, present
from afterword.tasks.ingest.formats.calls import call_fields, call_rows, exchange, numbering_reused_ids, own_fields
from afterword.tasks.ingest.formats.pairs import is_response, read_pairs, request_in, response_in
from afterword.tasks.ingest.rows import Fields, Format, Item, Record, Row


def _api(value: Fields) -> str | None:
    """Whether a record is of the Responses API or of another. None if it is no body, or may be a table's row."""
    if "query" in value:
        return None
    request, response = request_in(value), response_in(value)
    if body := next((one for one in (value, response, dig(response, 0)) if is_response(one)), None):
        return "responses" if str(dig(body, "object") or dig(body, "type")).startswith("response") else "chat"
    if request is None:
        return None
    if "messages" in request or "contents" in request:
        unanswered = not response and dig(value, "messages", -1, "role") in ("user", "tool")
        bare = (unanswered and "model" in value and "id" not in value) or bool(dig(value, "contents", -1, "parts"))
        return "chat" if request is not value or bare else None
    asks = "input" in request and "model" in request and value.keys().isdisjoint(("output", "response", "id"))
    return "responses" if asks else None


def _read(records: Iterable[Record]) -> Iterator[Item]:
    answered: set[str] = set()

    def convert(record: Record, body: Fields, response: object) -> Iterator[Item]:
        """With `previous_response_id` a request holds only what is new; the history is that of the call it names."""
        request, reply = exchange(body, response)
        fields = call_fields(request, reply, body) | {"aliases": [reply.id]}
        if (previous := body.get("previous_response_id")) in answered:
            fields["continues"] = previous
        elif previous:
            yield from _reaction(record, previous, request.messages)
        if request.api == "responses" and reply.id:
            fields["continued_as"] = reply.id
            answered.add(reply.id)
        fields |= present(session_id=dig(body, "conversation", "id") or body.get("conversation"))
        fields |= present(
            id=reply.id or record.value.get("requestId"), model=fields["model"] or record.value.get("modelId")
        )
        fields |= present(timestamp=fields["timestamp"] or first(record.value, "created_at", "time"))
        yield from call_rows(record, request, reply, fields | own_fields(record.value))

    return numbering_reused_ids(read_pairs(records, convert))


def _reaction(record: Record, previous: str, messages: list[Message]) -> Iterator[Row]:
    said = reactions_in(messages)
    if any(said.values()):
        yield Row("outcomes", {"id": f"next:{previous}", "interaction_id": previous, **said}, record)


CHAT = Format("openai-chat", lambda value: _api(value) == "chat", _read, joins_files=True)
RESPONSES = Format("openai-responses", lambda value: _api(value) == "responses", _read, joins_files=True)
