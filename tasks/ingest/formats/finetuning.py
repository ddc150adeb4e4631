"""Fine-tuning files, OpenAI's and ShareGPT: whole conversations, or a chosen and a rejected answer to one request."""

from collections.abc import Iterator
from typing import Any

from afterword.core.dialects import Request
from afterword.core.dialects.parameters import repeatable
from afterword.core.values import dig, parsed, present
from afterword.tasks.ingest.formats.calls import answer_of, call_fields, call_rows, own_fields, request_of
from afterword.tasks.ingest.rows import Fields, Format, Item, Record, Row, each

_KEYS = {"messages", "tools", "functions", "parallel_tool_calls"}


def _preference_rows(record: Record, asked: Any, rejected: Any, chosen: Any, own: Fields) -> Iterator[Item]:
    """The rejected answer is the response, and the chosen one its correction."""
    request, worse, better = request_of(asked), answer_of(rejected), answer_of(chosen)
    verdict = {"correction": better.message if better.tool_calls else better.text or "", "score": 0}
    yield from call_rows(record, request, worse, call_fields(request, worse, asked) | verdict | own)


def _tools_offered(value: Fields) -> Fields:
    """The metadata of a conversation whose record lists the tools beside it."""
    parameters = repeatable({key: value.get(key) for key in _KEYS}, "chat", exact=False)
    return present(request=parameters and Request([], parameters=parameters).recorded())


def _is_finetune(value: Fields) -> bool:
    return "preferred_output" in value or (isinstance(value.get("messages"), list) and value.keys() <= _KEYS)


def _finetune_rows(record: Record) -> Iterator[Item]:
    value = record.value
    if "preferred_output" in value:
        yield from _preference_rows(
            record, value["input"], value["non_preferred_output"], value["preferred_output"], {}
        )
    else:
        extras = {key: inner for key, inner in value.items() if key not in _KEYS}
        yield Row(
            "conversation", {"messages": value["messages"], "metadata": _tools_offered(value), "extras": extras}, record
        )


def _sharegpt_rows(record: Record) -> Iterator[Item]:
    value = record.value
    fields = own_fields(value) | present(system=value.get("system"), model=value.get("model"))
    pair = value.get("chosen") and value.get("rejected")
    metadata = _tools_offered(value)
    read = (*fields, "conversations", *(("chosen", "rejected") if pair else ()), *(("tools",) if metadata else ()))
    fields["extras"] = {key: inner for key, inner in value.items() if key not in read}
    if pair:
        asked = {"messages": value["conversations"], "system": value.get("system"), "tools": value.get("tools")}
        yield from _preference_rows(record, asked, value["rejected"], value["chosen"], fields)
    else:
        yield Row("conversation", fields | {"messages": value["conversations"], "metadata": metadata}, record)


SHAREGPT = Format(
    "sharegpt", lambda value: isinstance(dig(parsed(value.get("conversations")), 0), dict), each(_sharegpt_rows)
)


OPENAI_FINETUNE = Format("openai-finetune", _is_finetune, each(_finetune_rows))
