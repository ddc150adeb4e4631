"""Work out which column of a table holds which field, and turn its records into rows."""

import difflib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from afterword.errors import InputError
from afterword.hashing import digest
from afterword.settings.ingest import ReadOptions
from afterword.tasks.ingest.dialects import as_text
from afterword.tasks.ingest.reading.json_records import decoded
from afterword.tasks.ingest.reading.numbers import answer_in, decimal_marks, is_missing
from afterword.tasks.ingest.reading.sheets import column_key
from afterword.tasks.ingest.rows import FIELDS, SIGNALS, Fields, Record, Row, RowError, dig

Path = tuple[str, ...]

_SYNONYMS = {
    "timestamp": ("time", "date", "datetime", "created_at", "ts", "day"),
    "query": ("question", "prompt"),
    "response": ("answer", "completion"),
    "session_id": ("session", "conversation_id"),
    "user_id": ("user",),
    "tenant": ("tenant_id",),
    "name": ("kpi", "metric"),
}
_ALL_FIELDS = {name for names in FIELDS.values() for name in names}
_REQUIRED = {"interactions": "query", "outcomes": "interaction_id", "kpis": "value", "documents": "text"}
_PLACEHOLDER = re.compile(r"\{([^{}]+)\}")


def known_columns(options: ReadOptions) -> set[str]:
    """The names by which a header, or a record among its wrappers, is recognised."""
    mapped = {column_key(name) for column in options.map.values() for name in (column, _split(column)[0])}
    return _ALL_FIELDS | mapped | {name for names in _SYNONYMS.values() for name in names}


def fixed_fields(templates: Mapping[str, str], value: Fields) -> Fields:
    """The values of --set for one record."""

    def cell(match: re.Match[str]) -> str:
        found = _follow(value, _locate(match[1], [value]) or ())
        if found is None or found is value:
            raise RowError(f"it has no {match[1]}, which --set needs")
        return as_text(found)

    return {name: _PLACEHOLDER.sub(cell, template) for name, template in templates.items()}


def check_field_names(options: ReadOptions) -> None:
    if unknown := sorted((options.map.keys() | options.set.keys()) - _ALL_FIELDS):
        raise InputError(
            f"{unknown[0]} is not a field.{_suggestion(unknown[0], _ALL_FIELDS)}",
            f"Write --map FIELD=COLUMN with one of: {', '.join(sorted(_ALL_FIELDS))}.",
        )


@dataclass
class Plan:
    kind: str
    paths: dict[str, Path]
    """Where each of the kind's fields is, if it is there at all."""
    options: ReadOptions
    renamed: dict[str, str] = field(default_factory=dict)
    labels: set[str] | None = None
    """In a wide KPI table, the columns that describe a row. Every other column is a KPI."""
    kpi_names: dict[str, str] = field(default_factory=dict)
    holds_conversations: bool = False
    """Then a record may continue an earlier one, and the file is always read from its start."""

    def rows(self, record: Record) -> Iterator[Row]:
        fields, extras = {}, dict(record.value)
        for name, path in self.paths.items():
            if path[0] in record.value:
                fields[name] = _follow(record.value, path)
                extras = _without(extras, path)
        if self.options.set:
            fields |= fixed_fields(self.options.set, record.value)
        if self.labels is not None:
            yield from self._unpivot(record, fields, extras)
            return
        fields["extras"] = extras
        whole = fields.get("messages") and fields.get("query") is None and fields.get("response") is None
        for one in self._per_turn(record, fields):
            yield Row("conversation" if whole else self.kind, one, record)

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
        episode = fields.get("id") if fields.get("id") is not None else digest(record.value, length=16)
        for place in range(len(turns)):
            turn = fields | {name: fields[name][place] for name in lists}
            if "id" not in lists:
                turn["id"] = f"{episode}:{place + 1}"
                if self.kind == "interactions" and turn.get("session_id") is None:
                    turn["session_id"] = episode
            if place < len(turns) - 1:
                turn |= {name: None for name in SIGNALS if name not in lists}
            yield turn

    def _unpivot(self, record: Record, fields: Fields, cells: Fields) -> Iterator[Row]:
        labels = {name: cells.pop(name) for name in list(cells) if name in (self.labels or ())}
        measured = {column_key(name): value for name, value in cells.items() if not is_missing(value)}
        if not measured:
            raise RowError("it has no KPI value")
        for key, value in measured.items():
            own_id = None if fields.get("id") is None else f"{fields['id']}:{key}"
            kpi = {"id": own_id, "name": self.kpi_names.get(key, key), "value": value, "extras": labels}
            yield Row("kpis", fields | kpi, record)


def plan_table(name: str, sample: Sequence[Fields], options: ReadOptions, kpis: Iterable[str] = ()) -> Plan:
    """Decide from the first records. `kpis` are the names declared in the settings."""
    columns = list(dict.fromkeys(key for record in sample for key in record))
    listed = f"Its columns are: {', '.join(columns[:30])}."
    found = _find_fields(name, sample, columns, options)
    given = found.keys() | options.set.keys()
    kpi_names = {column_key(kpi): kpi for kpi in kpis}
    keys = {path[0] for field_name, path in found.items() if field_name in FIELDS["kpis"] and field_name != "value"}
    labels = {column for column in columns if column not in keys and not _is_measure(column, sample)}
    measures = [column for column in columns if column not in keys | labels]
    kind = options.kind or _detect_kind(given, measures, [record.get(label) for record in sample for label in labels])
    if kind is None:
        raise InputError(
            f"Cannot tell what {name} holds. {listed}",
            "Name the columns, as in --map query=COLUMN --map response=COLUMN, or give --kind or --format.",
        )
    if foreign := sorted((options.map.keys() | options.set.keys()) - set(FIELDS[kind])):
        raise InputError(f"{name} was read as {kind}, which have no field {foreign[0]}.", "Give --kind, or drop it.")
    paths = {field_name: (field_name,) for field_name in FIELDS[kind] if field_name not in columns}
    paths |= {field_name: path for field_name, path in found.items() if field_name in FIELDS[kind]}
    renamed = {key: ".".join(path) for key, path in paths.items() if column_key(".".join(path)) != key}
    plan = Plan(
        kind,
        paths,
        options,
        renamed,
        kpi_names=kpi_names,
        holds_conversations="query" not in given and "messages" in given,
    )
    if kind == "kpis" and "value" in options.map and "name" not in given:
        plan.options = options.model_copy(update={"set": {**options.set, "name": column_key(found["value"][-1])}})
    elif kind == "kpis" and not given >= {"name", "value"} and measures and "value" not in given:
        plan.labels = labels | set(plan.paths.pop("name"))
        del plan.paths["value"]
    elif missing := _missing_field(kind, given):
        raise InputError(f"{name} has no column for {missing}. {listed}", f"Name it with --map {missing}=COLUMN.")
    return plan


def _find_fields(name: str, sample: Sequence[Fields], columns: Sequence[str], options: ReadOptions) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for field_name, column in options.map.items():
        if not (path := _locate(column, sample)):
            raise InputError(
                f"{name} has no column {column}.{_suggestion(column, columns)}",
                f"Correct --map {field_name}. Its columns are: {', '.join(columns[:30])}.",
            )
        found[field_name] = path
    free = {column_key(column): column for column in reversed(columns) if (column,) not in found.values()}
    for field_name in _ALL_FIELDS - found.keys() - options.set.keys():
        names = (field_name, field_name.replace("_", ""), *_SYNONYMS.get(field_name, ()))
        if key := next((key for key in names if key in free), None):
            if twin := next((column for column in columns if column.startswith(f"{key}#")), None):
                raise InputError(f"{name} has two columns named {key}.", f"Choose: --map {field_name}={twin} or {key}.")
            found[field_name] = (free[key],)
    if found.get("timestamp") == (free.get("time"),) and "date" in free and "timestamp" not in options.map:
        raise InputError(f"{name} has both a date and a time column.", 'Join them: --set "timestamp={date} {time}".')
    return found


def _detect_kind(given: set[str], measures: Sequence[str], labels: Iterable[Any]) -> str | None:
    if "query" in given or "messages" in given:
        return "interactions"
    if "interaction_id" in given:
        return "outcomes"
    if "value" in given:
        return "kpis"
    if "response" in given or "correction" in given:
        return "interactions" if "response" in given else "outcomes"
    if "text" in given:
        return "documents"
    prose = any(isinstance(label, dict | list) or str(label).count(" ") > 2 for label in labels)
    return "kpis" if measures and given & {"timestamp", "session_id", "user_id"} and not prose else None


def _missing_field(kind: str, given: set[str]) -> str | None:
    if _REQUIRED[kind] not in given and not (kind == "interactions" and "messages" in given):
        return _REQUIRED[kind]
    if kind == "outcomes" and given.isdisjoint(SIGNALS):
        return "score"
    return "name" if kind == "kpis" and "name" not in given else None


def _is_measure(column: str, sample: Sequence[Fields]) -> bool:
    cells = [record[column] for record in sample if not is_missing(record.get(column))]
    numbers = sum(answer_in(cell) is not None or bool(decimal_marks(str(cell))) for cell in cells)
    return 2 * numbers >= len(cells) and "#" not in column and not re.search(r"_id$|^unnamed", column_key(column))


def _split(column: str) -> Path:
    return tuple(filter(None, re.split(r"[.\[\]]", column.removeprefix("$.")))) or (column,)


def _locate(column: str, sample: Sequence[Fields]) -> Path | None:
    """A column of that very name, else a path into one: `request.messages[-1].content`."""
    names = {column_key(key): key for record in sample for key in record}
    if column in names.values() or column_key(column) in names:
        return (column if column in names.values() else names[column_key(column)],)
    top, *rest = _split(column)
    path = (names.get(column_key(top), top), *rest)
    return path if any(_follow(record, path) is not None for record in sample) else None


def _follow(value: Any, path: Path) -> Any:
    """A key applied to a list is applied to each of its entries."""
    for depth, key in enumerate(path):
        value = decoded(value)
        if isinstance(value, list) and not re.fullmatch(r"-?\d+", key):
            return [_follow(entry, path[depth + (key == "*") :]) for entry in value]
        value = dig(value, int(key) if isinstance(value, list) else key)
    return value


def _without(value: Fields, path: Path) -> Fields:
    """What is left for the metadata once a field has been taken."""
    rest = dict(value)
    inner = rest.pop(path[0], None)
    if len(path) > 1 and isinstance(inner := decoded(inner), dict) and (inner := _without(inner, path[1:])):
        rest[path[0]] = inner
    return rest


def _suggestion(name: str, choices: Iterable[str]) -> str:
    close = difflib.get_close_matches(name, list(choices), n=1)
    return f" Did you mean {close[0]}?" if close else ""
