"""ShareGPT: conversations as lists of `from` and `value`."""

from collections.abc import Iterator

from afterword.tasks.ingest.formats.calls import own_fields
from afterword.tasks.ingest.reading.json_records import decoded
from afterword.tasks.ingest.rows import Format, Record, Row, dig, each, present


def _convert(record: Record) -> Iterator[Row]:
    value = record.value
    fields = own_fields(value) | present(system=value.get("system"), model=value.get("model"))
    extras = {key: inner for key, inner in value.items() if key not in (*fields, "conversations")}
    yield Row("conversation", fields | {"messages": value["conversations"], "extras": extras}, record)


FORMAT = Format("sharegpt", lambda value: isinstance(dig(decoded(value.get("conversations")), 0), dict), each(_convert))
