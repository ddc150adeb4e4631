"""ShareGPT: conversations as lists of `from` and `value`, which may end with a chosen and a rejected answer."""

from collections.abc import Iterator

from afterword.core.values import dig, parsed, present
from afterword.tasks.ingest.formats.calls import own_fields
from afterword.tasks.ingest.formats.openai_finetune import offered, preference_rows
from afterword.tasks.ingest.rows import Format, Item, Record, Row, each


def _convert(record: Record) -> Iterator[Item]:
    value = record.value
    fields = own_fields(value) | present(system=value.get("system"), model=value.get("model"))
    pair = value.get("chosen") and value.get("rejected")
    metadata = offered(value)
    read = (*fields, "conversations", *(("chosen", "rejected") if pair else ()), *(("tools",) if metadata else ()))
    fields["extras"] = {key: inner for key, inner in value.items() if key not in read}
    if pair:
        asked = {"messages": value["conversations"], "system": value.get("system"), "tools": value.get("tools")}
        yield from preference_rows(record, asked, value["rejected"], value["chosen"], fields)
    else:
        yield Row("conversation", fields | {"messages": value["conversations"], "metadata": metadata}, record)


FORMAT = Format("sharegpt", lambda value: isinstance(dig(parsed(value.get("conversations")), 0), dict), each(_convert))
