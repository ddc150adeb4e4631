"""The native format: a table whose columns are fields, or are mapped to them."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from afterword.core.hashing import digest
from afterword.core.values import as_text, dig, present
from afterword.settings.ingest import ReadOptions
from afterword.tasks.ingest.files.json_records import decoded
from afterword.tasks.ingest.files.sheets import column_key
from afterword.tasks.ingest.formats.calls import answer_of, chat_messages
from afterword.tasks.ingest.rows import ALSO_METADATA, SIGNALS, Fields, Format, Record, Row, RowError, each
from afterword.tasks.ingest.values import is_missing

NATIVE = "native"

# How exports and people write "nothing" in a cell. NA may be a region, and None a label.
_NULLS = {"NULL", "\\N"}
_BLANKS = {*_NULLS, "null", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "-"}
_EMPTY_WHEN = dict.fromkeys(("id", "tenant", "task", "model", "system", "tool_output", "metadata"), _NULLS)
_EMPTY_WHEN |= dict.fromkeys(("response", "messages", "contexts", "groups", "title", "source"), _NULLS)
_EMPTY_WHEN |= dict.fromkeys(("session_id", "user_id", "correction", "comment", "follow_up"), _BLANKS)
CellPath = tuple[str, ...]

_PLACEHOLDER = re.compile(r"\{([^{}]+)\}")


@dataclass
class TablePlan:
    kind: str
    paths: dict[str, CellPath]
    """Where each of the kind's fields is, if it is there at all."""
    options: ReadOptions
    renamed: dict[str, str] = field(default_factory=dict)
    labels: set[str] | None = None
    """In a wide KPI table, the columns that describe a row. Every other column is a KPI."""
    kpi_names: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    occurrences: Counter[tuple[str, str]] = field(default_factory=Counter)
    holds_conversations: bool = False
    """Then a record's ids depend on earlier records, and the file is always read from its start."""
    lacks_null: bool = False
    """Whether the file is a sheet, whose cells can only spell a missing value as text."""

    @property
    def format(self) -> Format:
        """Each reading counts its `occurrences` anew."""
        return Format(NATIVE, lambda _: True, lambda records: each(replace(self, occurrences=Counter()).rows)(records))

    def rows(self, record: Record) -> Iterator[Row]:
        fields, extras = self._split(record)
        if self.options.set:
            fields |= fixed_fields(self.options.set, record.value)
        if self.labels is not None:
            yield from self._unpivot(record, fields, extras)
            return
        if self.kind == "kpis":  # Whatever is nested beside a measurement is a log, not a label.
            extras = {name: value for name, value in extras.items() if not isinstance(value, dict | list)}
        fields["extras"] = extras
        if self.kind == "interactions" and self._is_feedback(record, fields):
            extras.pop("interaction_id", None)
            fields["interaction_id"] = record.value["interaction_id"]
            if self.paths.get("id") == ("interaction_id",):
                fields["id"] = extras.pop("id", None)
            yield Row("outcomes", fields, record)
        elif not fields.get("messages") or fields.get("query") is not None:
            yield from (Row(self.kind, one, record) for one in self._per_turn(record, fields))
        elif fields.get("response") is None:
            yield Row("conversation", fields, record)
        else:
            messages, reply = chat_messages(fields["messages"]), answer_of(fields["response"], structured=True)
            extras |= present(finish_reason=reply.finish_reason)
            request = messages[:-1] if dig(messages, -1, "role") == "assistant" else messages
            yield Row("call", fields | {"messages": request, "reply": reply.message}, record)

    def _split(self, record: Record) -> tuple[Fields, Fields]:
        """The fields, and the cells that are left."""
        fields, extras = {}, dict(record.value)
        for name, path in self.paths.items():
            if path[0] in record.value:
                cell = follow(record.value[path[0]], path[1:])
                fields[name] = None if self.lacks_null and str(cell) in _EMPTY_WHEN.get(name, ()) else cell
                if name != ALSO_METADATA.get(self.kind):
                    _remove(extras, path)
        return fields, extras

    def _is_feedback(self, record: Record, fields: Fields) -> bool:
        """A log may hold its feedback on lines between its interactions."""
        return "interaction_id" in record.value and fields.get("query") is None and not fields.get("messages")

    def _per_turn(self, record: Record, fields: Fields) -> Iterator[Fields]:
        """Where mapped columns hold parallel lists, each place in them is a row."""
        lead = {"interactions": "response", "kpis": "value"}.get(self.kind, "")
        turns = fields.get(lead) if lead in self.options.map else None
        if not isinstance(turns, list) or not turns or any(isinstance(turn, dict) for turn in turns):
            yield fields
            return
        lists = [name for name in self.options.map if isinstance(fields.get(name), list) and name != "contexts"]
        if uneven := [name for name in lists if len(fields[name]) != len(turns)]:
            raise RowError(f"{lead} has {len(turns)} entries, but {uneven[0]} has {len(fields[uneven[0]])}")
        if (episode := fields.get("id")) is None:
            content = digest(record.value, self.options.set)
            self.occurrences[record.file, content] += 1
            episode = digest(content, self.occurrences[record.file, content], length=16)
        for place in range(len(turns)):
            turn = fields | {name: fields[name][place] for name in lists}
            if "id" not in lists:
                turn["id"] = f"{episode}:{place + 1}"
                if self.kind == "interactions" and turn.get("session_id") is None:
                    turn["session_id"] = episode
            if place < len(turns) - 1:
                turn |= {name: None for name in SIGNALS if name not in lists}
            yield turn | {"episode": len(turns) > 1 and "score" not in lists}

    def _unpivot(self, record: Record, fields: Fields, cells: Fields) -> Iterator[Row]:
        labels = {name: cells.pop(name) for name in list(cells) if name in (self.labels or ())}
        measured = {column_key(name): value for name, value in cells.items() if not is_missing(value)}
        if not measured:
            raise RowError("it has no KPI value")
        for key, value in measured.items():
            own_id = None if fields.get("id") is None else f"{fields['id']}:{key}"
            kpi = {"id": own_id, "name": self.kpi_names.get(key, key), "value": value, "extras": labels}
            yield Row("kpis", fields | kpi, record)


def fixed_fields(templates: Mapping[str, str], value: Fields) -> Fields:
    """The values of --set for one record."""

    def cell(match: re.Match[str]) -> str:
        found = follow(value, (match[1],) if match[1] in value else locate(match[1], [value]) or ())
        if found is None or found is value:
            raise RowError(f"it has no {match[1]}, which --set needs")
        return as_text(found)

    return {name: _PLACEHOLDER.sub(cell, template) for name, template in templates.items()}


def split_path(column: str) -> CellPath:
    return tuple(filter(None, re.split(r"[.\[\]]", column.removeprefix("$.")))) or (column,)


def locate(column: str, sample: Sequence[Fields]) -> CellPath | None:
    """A column of that very name, else a path into one: `request.messages[-1].content`."""
    names = {column_key(key): key for key in {key for record in sample for key in record}}
    if column in names.values() or column_key(column) in names:
        return (column if column in names.values() else names[column_key(column)],)
    top, *rest = split_path(column)
    path = (names.get(column_key(top), top), *rest)
    return path if any(follow(record, path) is not None for record in sample) else None


def follow(value: Any, path: CellPath) -> Any:
    """A key applied to a list is applied to each of its entries."""
    for depth, key in enumerate(path):
        value = decoded(value)
        if isinstance(value, list) and not re.fullmatch(r"-?\d+", key):
            return [follow(entry, path[depth + (key == "*") :]) for entry in value]
        value = dig(value, int(key) if isinstance(value, list) else key)
    return value


def _remove(value: Fields, path: CellPath) -> None:
    """Leave for the metadata what no field has taken. Nested objects are copied, since the record keeps them."""
    inner = value.pop(path[0], None)
    if len(path) > 1 and isinstance(inner := decoded(inner), dict):
        _remove(rest := dict(inner), path[1:])
        if rest:
            value[path[0]] = rest
