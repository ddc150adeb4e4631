"""OpenAI fine-tuning files: whole conversations, or a preferred and a rejected answer to one request."""

from collections.abc import Iterator
from typing import Any

from afterword.core.dialects import Request
from afterword.core.dialects.parameters import repeatable
from afterword.core.values import present
from afterword.tasks.ingest.dialects import answer_of, request_of
from afterword.tasks.ingest.formats.calls import call_fields, call_rows
from afterword.tasks.ingest.rows import Fields, Format, Item, Record, Row, each

_KEYS = {"messages", "tools", "functions", "parallel_tool_calls"}


def preference_rows(record: Record, asked: Any, rejected: Any, chosen: Any, own: Fields) -> Iterator[Item]:
    """The rejected answer is the response, and the chosen one its correction."""
    request, worse, better = request_of(asked), answer_of(rejected), answer_of(chosen)
    verdict = {"correction": better.message if better.tool_calls else better.text or "", "score": 0}
    yield from call_rows(record, request, worse, call_fields(request, worse, asked) | verdict | own)


def offered(value: Fields) -> Fields:
    """The metadata of a conversation whose record lists the tools beside it."""
    parameters = repeatable({key: value.get(key) for key in _KEYS}, "chat", exact=False)
    return present(request=parameters and Request([], parameters=parameters).recorded())


def _recognises(value: Fields) -> bool:
    return "preferred_output" in value or (isinstance(value.get("messages"), list) and value.keys() <= _KEYS)


def _convert(record: Record) -> Iterator[Item]:
    value = record.value
    if "preferred_output" in value:
        yield from preference_rows(record, value["input"], value["non_preferred_output"], value["preferred_output"], {})
    else:
        extras = {key: inner for key, inner in value.items() if key not in _KEYS}
        yield Row("conversation", {"messages": value["messages"], "metadata": offered(value), "extras": extras}, record)


FORMAT = Format("openai-finetune", _recognises, each(_convert))
