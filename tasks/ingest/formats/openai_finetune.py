"""OpenAI fine-tuning files: whole conversations, or a preferred and a rejected answer to one request."""

from collections.abc import Iterator

from afterword.messages import text_of
from afterword.tasks.ingest.dialects import reply_in
from afterword.tasks.ingest.formats.calls import call_fields, request_options
from afterword.tasks.ingest.rows import Fields, Format, Record, Row, dig, each, present

_KEYS = {"messages", "tools", "functions", "parallel_tool_calls"}


def _recognises(value: Fields) -> bool:
    return "preferred_output" in value or (isinstance(value.get("messages"), list) and value.keys() <= _KEYS)


def _convert(record: Record) -> Iterator[Row]:
    value = record.value
    if "preferred_output" in value:
        rejected, better = reply_in(value["non_preferred_output"]), reply_in(value["preferred_output"])
        verdict = {"reply": rejected, "correction": text_of(dig(better, "content")), "score": 0}
        yield Row("call", call_fields(value["input"], None) | verdict, record)
    else:
        extras = {key: inner for key, inner in value.items() if key not in _KEYS}
        metadata = present(request=request_options(value))
        yield Row("conversation", {"messages": value["messages"], "metadata": metadata, "extras": extras}, record)


FORMAT = Format("openai-finetune", _recognises, each(_convert))
