"""Read a file of queries with their right answers, in any table format that `ingest` reads."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from afterword.core.errors import InputError
from afterword.core.messages import query_of
from afterword.core.steps import Action, Step
from afterword.core.tool_calls import read_correction
from afterword.serving.request import Request
from afterword.tasks.ingest.files.log_file import read_records
from afterword.tasks.ingest.files.sheets import column_key
from afterword.tasks.ingest.rows import Reject

RELEVANT = "relevant"
"""The key in a step's metadata that lists what should be found: ids of documents or chunks, or quotations."""

_ANSWER_FIELDS = ("expected", "correction", "answer", "label", "response")
_RELEVANT_FIELDS = (RELEVANT, "relevant_documents", "relevant_ids", "documents", "document_id", "sources")

_ASKED = ("query", "messages", "system", "tenant", "task", "groups", "user_id", "session_id", "metadata")


def _labelled_rows(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each row's line and its fields, with their names in lower case and the empty ones left out."""
    if not path.is_file():
        raise InputError(f"{path} is not a file.", "Check the path.")
    for record in read_records(path):
        if isinstance(record, Reject):
            raise InputError(f"{path}, line {record.record.line}: {record.reason}", "Correct or remove the line.")
        yield record.line, {column_key(name): v for name, v in record.value.items() if v is not None and v != ""}


def read_labelled(path: Path, *, needs_answers: bool = True) -> list[Step]:
    steps = []
    for line, row in _labelled_rows(path):
        try:
            steps.append(_step(str(row.get("id", line)), row, needs_answers))
        except InputError as error:
            raise InputError(f"{path}, line {line}: {error.cause}", error.remedy) from None
    if not steps:
        raise InputError(f"{path} holds no rows.", "Give one row for each query, with `query` and `expected`.")
    return steps


def _step(name: str, row: Mapping[str, Any], needs_answer: bool) -> Step:
    if not row.keys() & {"query", "messages"}:
        raise InputError(
            f"the row has neither `query` nor `messages`, only: {', '.join(row)}.",
            "Give its question in a column named `query`.",
        )
    request = Request.from_record({field: _parsed(field, row[field]) for field in _ASKED if field in row}, {})
    expected = next((row[field] for field in _ANSWER_FIELDS if field in row), None)
    relevant = _labels(next((row[field] for field in _RELEVANT_FIELDS if field in row), []))
    if expected is None and needs_answer and not relevant:
        raise InputError(
            "the row has no right answer.",
            f"Give it in one of the fields {', '.join(_ANSWER_FIELDS)}, or name its documents in `{RELEVANT}`.",
        )
    good = expected if expected is None or isinstance(expected, str) else json.dumps(expected, ensure_ascii=False)
    messages, metadata = request.messages, {**request.metadata, **({RELEVANT: relevant} if relevant else {})}
    return Step(
        name,
        query_of(messages),
        Action(*read_correction(good or "")),
        asker=request.scope,
        history=messages,
        metadata=metadata,
    )


def _labels(value: Any) -> list[str]:
    """A list, or in a spreadsheet a JSON list, ids with commas or semicolons between them, or one label."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        with suppress(ValueError):
            value = json.loads(value)
    if isinstance(value, str) and re.fullmatch(r"\s*[^\s,;]+(?:\s*[,;]\s*[^\s,;]+)*\s*", value):
        value = re.split("[,;]", value)
    labels = value if isinstance(value, list) else [value]
    if not all(isinstance(label, str | int) for label in labels):
        raise InputError(f"`{RELEVANT}` is {value!r:.80}.", "Give ids of documents or chunks, or quotations from them.")
    return [text for label in labels if (text := str(label).strip())]


def _parsed(field: str, value: Any) -> Any:
    """In a spreadsheet, lists and objects are JSON text."""
    if field in ("messages", "metadata", "groups") and isinstance(value, str):
        try:
            return json.loads(value)
        except ValueError:
            return [name.strip() for name in value.split(",")] if field == "groups" else value
    return value
