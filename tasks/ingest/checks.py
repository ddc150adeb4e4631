"""Stop a batch that is broken as a whole, by the built-in checks and the user's Great Expectations suites.

The built-in ones are expectations too, but are worked out in SQL: importing the library takes longer than most loads.
"""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from afterword.core.errors import InputError
from afterword.core.text import decode
from afterword.storage.workspace import Workspace
from afterword.tasks.ingest.rows import FIELDS, SIGNALS, Fields
from afterword.tasks.ingest.staging import Batch
from afterword.tasks.warehouse.statements import Connection

_MIN_ROWS = 20
"""Fewer rows say too little about a batch, so the built-in checks pass over them."""
_MIN_CONSTANT_SCORES = 50
_SAMPLE_ROWS = 10_000


@dataclass(frozen=True)
class Check:
    kind: str
    name: str
    passed: bool
    critical: bool
    """Otherwise its failure only warns."""
    observed: str
    expectation: Fields


def judge_batch(batch: Batch, workspace: Workspace, *, resumed: bool) -> list[Check]:
    """Put the warnings in the batch's report, and the error if it must not load."""
    _refuse_undeclared_scale(batch)
    report, checks = batch.report, list(_checks(batch, workspace))
    for check in checks:
        if not check.passed and not _stops(check, batch):
            report.note(f"Warning ({check.name}): {check.observed}.")
    if stopping := [check for check in checks if _stops(check, batch)]:
        report.error = (
            f"{report.file} was stopped: {'; '.join(check.observed for check in stopping)}. Nothing was loaded "
            f"from it.\nCorrect the export or its --map, or load it as it is with "
            f"{' '.join(dict.fromkeys(f'--allow {check.name}' for check in stopping))}."
        )
    elif not batch.counts.total() and not resumed:
        report.error, report.empty = _why_no_rows(batch), not batch.rejected
    return checks


def save_checks(batch: Batch, checks: Sequence[Check], run_id: str) -> None:
    for check in checks:
        result = [check.passed, _stops(check, batch), check.observed, json.dumps(check.expectation)]
        row = [run_id, batch.report.file, check.kind, check.name, *result]
        batch.db.execute("insert into store.checks values (?, ?, ?, ?, ?, ?, ?, ?)", row)


def _stops(check: Check, batch: Batch) -> bool:
    return check.critical and not check.passed and {check.name, "all"}.isdisjoint(batch.options.allow)


def _why_no_rows(batch: Batch) -> str:
    if not batch.rejected:
        return (
            f"{batch.report.file} is empty: it holds no rows or model calls.\n"
            "Check that the export finished, and its filters."
        )
    [(line, reason)] = batch.db.execute("select line, reason from staged_rejects order by line limit 1").fetchall()
    return f"{batch.report.file}: no row could be loaded. Line {line}: {reason}.\nThe rows are kept in `rejects`."


def _refuse_undeclared_scale(batch: Batch) -> None:
    """On another scale, a 1 would be misread as the best."""
    if not (strays := batch.normaliser.values.stray_scores):
        return
    [(within, below_one, least)] = batch.db.execute(
        "select count(score), count(*) filter (score < 1), min(score) from "
        "(select score from staged_outcomes union all select feedback.score from staged_interactions)"
    ).fetchall()
    if len(strays) <= below_one or (len(strays) < 3 and 2 * len(strays) < within):
        return
    ends = [*strays, *([least, 1] if within else [])]
    raise InputError(
        f"{batch.report.file}: its scores run from {min(ends):g} to {max(ends):g}, and no scale is declared. "
        "Nothing was loaded from it.",
        "Give the worst and the best score, as in --score-scale 1..5. With 0..1 the others are rejected.",
    )


def _checks(batch: Batch, workspace: Workspace) -> Iterator[Check]:
    kinds = [kind for kind, rows in batch.counts.most_common() if rows]
    if kinds and (read := batch.counts.total() + batch.rejected) >= _MIN_ROWS:
        share = batch.rejected / read
        expected = _expectation("values_to_be_in_set", "rejected", mostly=0.5, value_set=[False])
        yield Check(kinds[0], "mostly-rejects", share <= 0.5, True, f"{share:.0%} of the rows were rejected", expected)
    for kind in kinds:
        sample = _sample(batch, kind)
        if batch.counts[kind] >= _MIN_ROWS:
            yield from _built_in(batch.db, kind, sample)
        if own := _own_expectations(workspace, kind):
            yield from _validate(kind, batch.db.execute(sample).df(), own)


def _sample(batch: Batch, kind: str) -> str:
    """The query for the native fields of an even sample of the rows."""
    columns = ["nullif(tenant, '') as tenant" if name == "tenant" else name for name in FIELDS[kind]]
    if kind == "interactions":
        columns = [
            f"feedback.{name}" if name in (*SIGNALS, "trusted") else name for name in columns if name != "groups"
        ]
        columns.append("coalesce(response, metadata ->> 'tool_calls', metadata ->> 'error') as answer")
    stride = -(-batch.counts[kind] // _SAMPLE_ROWS)
    return f"select {', '.join(columns)} from staged_{kind} where hash(seq) % {stride} = 0"


def _built_in(db: Connection, kind: str, sample: str) -> Iterator[Check]:
    def measure(figure: str, rows: str = "true") -> Any:
        return db.execute(f"select {figure} from ({sample}) where {rows}").fetchall()[0][0]

    def varied(column: str, *, critical: bool) -> Check:
        values = measure(f"count(distinct {column})")
        observed = f"every {column} is the same" if values == 1 else f"{column} takes {values} values"
        expected = _expectation("unique_value_count_to_be_between", column, min_value=2)
        return Check(kind, f"constant-{column}", values > 1, critical, observed, expected)

    if kind == "interactions":
        share = measure("avg((answer is null)::int)")
        expected = _expectation("values_to_not_be_null", "answer", mostly=0.5)
        yield Check(kind, "empty-responses", share <= 0.5, True, f"{share:.0%} of the responses are empty", expected)
    if kind == "kpis":
        yield varied("value", critical=False)
    if kind == "documents":
        share = measure("count(distinct text) / count(*)")
        expected = _expectation("proportion_of_unique_values_to_be_between", "text", min_value=0.5)
        yield Check(kind, "repeated-text", share >= 0.5, False, f"text gives {share:g}", expected)
    if "score" in FIELDS[kind] and measure("count(score)") >= _MIN_CONSTANT_SCORES:
        # An export of only thumbs up or only thumbs down is ordinary, and so is one whose rows say more than a score.
        says_more = f"avg((coalesce({', '.join(SIGNALS[1:])}) is not null)::int) >= 0.5"
        ordinary = measure(f"bool_and(score in (0, 1)) or {says_more}", "score is not null")
        yield varied("score", critical=not ordinary)


def _expectation(what: str, column: str, **arguments: Any) -> Fields:
    return {"type": f"expect_column_{what}", "kwargs": {"column": column, **arguments}}


def _own_expectations(workspace: Workspace, kind: str) -> list[Fields]:
    """`expectations/<kind>.json` holds a suite as Great Expectations saves it, or just its list of expectations."""
    path = workspace.root / "expectations" / f"{kind}.json"
    if not path.exists():
        return []
    try:
        suite = json.loads(decode(path.read_bytes()))
        listed = suite["expectations"] if isinstance(suite, dict) else suite
        own = [{key: one[key] for key in ("type", "kwargs", "meta", "severity") if key in one} for one in listed]
        _suite(own)
    except ImportError:
        raise
    except Exception as error:  # Great Expectations has many error types of its own.
        raise InputError(
            f"{path} is not a Great Expectations suite ({type(error).__name__}: {error}). Nothing was loaded.",
            'Write it as {"expectations": [{"type": "expect_...", "kwargs": {...}}]}.',
        ) from error
    return own


@cache
def _frame_source() -> Any:
    os.environ["GX_ANALYTICS_ENABLED"] = "false"
    import great_expectations as gx
    from great_expectations.data_context.types.base import ProgressBarsConfig

    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    return context.data_sources.add_pandas("staging").add_dataframe_asset("rows").add_batch_definition("batch")


def _suite(expectations: Sequence[Fields]) -> Any:
    _frame_source()
    import great_expectations as gx

    return gx.ExpectationSuite(name="afterword", expectations=list(expectations))


def _validate(kind: str, frame: Any, expectations: Sequence[Fields]) -> Iterator[Check]:
    for result in _frame_source().get_batch({"dataframe": frame}).validate(_suite(expectations)).results:
        config = result.expectation_config.to_json_dict()
        config["kwargs"].pop("batch_id", None)
        name, critical = config["meta"].get("name") or config["type"], config.get("severity", "critical") == "critical"
        observed = _observed(config["kwargs"].get("column", "the table"), result.result)
        stored = {"type": config["type"], "kwargs": config["kwargs"]}
        yield Check(kind, name, bool(result.success), critical, observed, stored)


def _observed(column: str, result: Fields) -> str:
    """In words, and without any of the rows' text."""
    if (share := result.get("unexpected_percent")) is not None:
        return f"{share:.0f}% of the values of {column} are not as expected"
    if (value := result.get("observed_value")) is None:
        return f"{column} could not be checked; the columns are the native fields"
    return f"{column} gives {value:g}" if isinstance(value, int | float) else f"{column} gives other values"
