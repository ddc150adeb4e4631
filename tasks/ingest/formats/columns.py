"""Work out which column of a table holds which field."""

import difflib
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from afterword.core.errors import InputError
from afterword.settings.ingest import ReadOptions
from afterword.tasks.ingest.files.sheets import column_key
from afterword.tasks.ingest.formats.native import CellPath, TablePlan, follow, locate, split_path
from afterword.tasks.ingest.rows import FIELDS, SIGNALS, Fields, RowError
from afterword.tasks.ingest.values import answer_in, decimal_marks, is_missing, microseconds

_SYNONYMS = {
    "timestamp": ("time", "date", "datetime", "created_at", "ts", "day", "week", "month"),
    "session_id": ("session", "conversation_id"),
    "user_id": ("user",),
    "tenant": ("tenant_id",),
    "name": ("kpi", "metric"),
}
# These are only suggested: a wrong guess about them would be learned from.
_HINTS = {
    "query": ("question", "prompt", "input", "user_message", "utterance", "request"),
    "response": ("answer", "completion", "output", "reply", "assistant"),
    "score": ("rating", "reward", "thumbs", "feedback", "stars"),
    "interaction_id": ("id", "trace_id", "request_id", "message_id"),
    "text": ("content", "body"),
    "messages": ("traj", "trajectory", "conversation", "dialogue", "chat", "history"),
}
_ALL_FIELDS = {name for names in FIELDS.values() for name in names}
_YEAR_1980 = 315_532_800 * 10**6
_REQUIRED = {"interactions": "query", "outcomes": "interaction_id", "kpis": "value", "documents": "text"}


class UnknownTableError(InputError):
    """A table whose columns do not say what it holds."""


def known_columns(options: ReadOptions) -> set[str]:
    """The names by which a header, or a record among its wrappers, is recognised."""
    mapped = {column_key(name) for column in options.map.values() for name in (column, split_path(column)[0])}
    return _ALL_FIELDS | mapped | {name for names in _SYNONYMS.values() for name in names}


def check_field_names(options: ReadOptions) -> None:
    if unknown := sorted((options.map.keys() | options.set.keys()) - _ALL_FIELDS):
        if (field := options.map.get(unknown[0])) in _ALL_FIELDS and not _suggestion(unknown[0], _ALL_FIELDS):
            raise InputError(f"{unknown[0]} is not a field.", f"The field comes first: --map {field}={unknown[0]}")
        raise InputError(
            f"{unknown[0]} is not a field.{_suggestion(unknown[0], _ALL_FIELDS)}",
            f"Write --map FIELD=COLUMN with one of: {', '.join(sorted(_ALL_FIELDS))}.",
        )


def plan_table(name: str, sample: Sequence[Fields], options: ReadOptions, kpis: Sequence[str] = ()) -> TablePlan:
    """Decide from the first records. `kpis` are the names declared in the settings."""
    columns = list(dict.fromkeys(key for record in sample for key in record))
    found = _find_fields(name, sample, columns, options)
    given = found.keys() | options.set.keys()
    hints = {
        field: column
        for field in _HINTS
        if field not in given
        for column in columns
        if column_key(column) in _HINTS[field]
    }
    keys = {path[0] for field, path in found.items() if field in FIELDS["kpis"] and field != "value"}
    labels = {column for column in columns if column not in keys and not _is_measure(column, sample)}
    measures = [column for column in columns if column not in keys | labels]
    described = [record.get(label) for record in sample for label in labels]
    if {column_key(kpi) for kpi in kpis} & {column_key(column) for column in measures}:
        described = []  # Beside a declared KPI, prose is a survey's comment and not a log's text.
    kind = options.kind or _detect_kind(given, [] if hints.get("query") in labels else measures, described)
    wide = kind == "kpis" and "value" not in given and bool(measures)
    if kind is None or (not wide and _missing_field(kind, given, options)):
        raise _unknown_table(name, columns, kind and _missing_field(kind, given, options), hints)
    if foreign := sorted((options.map.keys() | options.set.keys()) - set(FIELDS[kind])):
        raise InputError(f"{name} was read as {kind}, which have no field {foreign[0]}.", "Give --kind, or drop it.")
    if kind == "interactions" and "id" not in given and _is_keyed_by_interaction_id(name, sample, found, options):
        found["id"] = found["interaction_id"]
    found = {field: path for field, path in found.items() if field in FIELDS[kind]}
    renamed = {field: ".".join(path) for field, path in found.items() if column_key(".".join(path)) != field}
    paths = {field: (field,) for field in FIELDS[kind] if field not in columns} | found
    plan = TablePlan(
        kind, paths, options.model_copy(update={"set": _implied(kind, found, sample) | options.set}), renamed
    )
    turns = (follow(sample[0], found[field]) for field in ("response", "value") if field in options.map)
    plan.holds_conversations = ("query" not in given and "messages" in given) or any(type(t) is list for t in turns)
    plan.notes = [
        f"The column {hints[field]} is kept as metadata; --map {field}={hints[field]} reads it as the {field}."
        for field in ("response", "score")
        if field in hints and field in FIELDS[kind]
    ]
    if wide:
        plan.labels, plan.kpi_names = labels | set(paths.pop("name")), {column_key(kpi): kpi for kpi in kpis}
        del paths["value"]
    return plan


def _unknown_table(name: str, columns: Sequence[str], missing: str | None, hints: Mapping[str, str]) -> InputError:
    cause = f"{name} has no column for {missing}." if missing else f"Cannot tell what {name} holds."
    wanted = ["messages"] if "messages" in hints else [missing] if missing else ["query", "response"]
    flags = " ".join(f"--map {field}={hints.get(field, 'COLUMN')}" for field in wanted)
    return UnknownTableError(
        f"{cause} Its columns are: {', '.join(column[:40] for column in columns[:30])}.",
        f"Name the columns, as in {flags}, or give --kind or --format.",
    )


def _is_keyed_by_interaction_id(
    name: str, sample: Sequence[Fields], found: Mapping[str, CellPath], options: ReadOptions
) -> bool:
    """With feedback on the same rows it may be a review of a log, whose interactions it must not replace."""
    filled = ({field for field, path in found.items() if follow(record, path) is not None} for record in sample)
    keyed = [fields for fields in filled if "interaction_id" in fields and fields & {"query", "messages"}]
    if not options.kind and any(fields.intersection(SIGNALS) for fields in keyed):
        raise InputError(
            f"{name} has an interaction_id, a query and feedback, so it could be a log or a review of one.",
            "Give --kind interactions to load it as a log, or --kind outcomes to add its feedback to a loaded one.",
        )
    return bool(keyed)


def _implied(kind: str, found: Mapping[str, CellPath], sample: Sequence[Fields]) -> dict[str, str]:
    """Values that need no --set: a lone KPI column's name, and a date joined with a column of times of day."""
    implied = {}
    if kind == "kpis" and "value" in found and "name" not in found:
        implied["name"] = column_key(found["value"][-1])
    clocks = (key for key in sample[0] if column_key(key) == "time" and found.get("timestamp") not in (None, (key,)))
    if (clock := next(clocks, None)) and all(re.match(r"\d\d?:\d\d", str(record.get(clock))) for record in sample):
        implied["timestamp"] = f"{{{'.'.join(found['timestamp'])}}} {{{clock}}}"
    return implied


def _find_fields(
    name: str, sample: Sequence[Fields], columns: Sequence[str], options: ReadOptions
) -> dict[str, CellPath]:
    found: dict[str, CellPath] = {}
    for field, column in options.map.items():
        if not (path := locate(column, sample)):
            raise InputError(
                f"{name} has no column {column}.{_suggestion(column, columns)}",
                f"Correct --map {field}. Its columns are: {', '.join(columns[:30])}.",
            )
        found[field] = path
    free = {column_key(column): column for column in reversed(columns) if (column,) not in found.values()}
    for field in sorted(_ALL_FIELDS - found.keys() - options.set.keys()):
        fitting = (key for key in _SYNONYMS.get(field, ()) if key in free and _could_be(field, free[key], sample))
        if key := next((key for key in (field, field.replace("_", "")) if key in free), None) or next(fitting, None):
            if twin := next((column for column in columns if column.startswith(f"{key}#")), None):
                raise InputError(f"{name} has two columns named {key}.", f"Choose: --map {field}={twin} or {key}.")
            found[field] = (free[key],)
    return found


def _could_be(field: str, column: str, sample: Sequence[Fields]) -> bool:
    """A column named `time` may hold a latency, and one named `user` an object or a message."""
    cells = [record[column] for record in sample if record.get(column) is not None][:20]
    if field != "timestamp":
        return all(not isinstance(cell, dict | list) and str(cell).count(" ") < 3 for cell in cells)
    dates = 0
    for cell in cells:
        with suppress(RowError):
            dates += microseconds(cell) > _YEAR_1980
    return 2 * dates >= len(cells)


def _detect_kind(given: set[str], measures: Sequence[str], labels: Iterable[Any]) -> str | None:
    if "query" in given or "messages" in given:
        return "interactions"
    if "interaction_id" in given:
        return "outcomes"
    if "value" in given:
        return "kpis"
    if "response" in given:
        return "interactions"
    if "correction" in given or given >= {"id", "score"}:
        return "outcomes"
    if "text" in given:
        return "documents"
    prose = any(isinstance(label, dict | list) or str(label).count(" ") > 2 for label in labels)
    return "kpis" if measures and given & {"timestamp", "session_id", "user_id"} and not prose else None


def _missing_field(kind: str, given: set[str], options: ReadOptions) -> str | None:
    if _REQUIRED[kind] not in given and not (kind == "interactions" and "messages" in given):
        return _REQUIRED[kind]
    if kind == "outcomes" and given.isdisjoint(SIGNALS):
        return "score"
    return "name" if kind == "kpis" and "name" not in given and "value" not in options.map else None


def _is_measure(column: str, sample: Sequence[Fields]) -> bool:
    cells = [record[column] for record in sample if not is_missing(record.get(column))]
    numbers = sum(answer_in(cell) is not None or bool(decimal_marks(str(cell))) for cell in cells)
    return (
        2 * numbers >= len(cells)
        and "#" not in column
        and not re.search(r"_id$|^unnamed|^index_level_\d", column_key(column))
    )


def _suggestion(name: str, choices: Iterable[str]) -> str:
    close = difflib.get_close_matches(name, list(choices), n=1)
    return f" Did you mean {close[0]}?" if close else ""
