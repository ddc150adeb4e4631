"""Stop a batch that is broken as a whole: a Great Expectations suite per kind, and the test for an undeclared scale."""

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
from afterword.tasks.ingest.staging import Staging

_MIN_ROWS = 20
"""Fewer rows say too little about a batch, so the built-in checks pass over them."""
_MIN_CONSTANT_SCORES = 50
_SAMPLE_ROWS = 10_000


@dataclass(frozen=True)
class Check:
    kind: str
    name: str
    passed: bool
    stops: bool
    observed: str
    expectation: Fields


def undeclared_scale(staging: Staging, strays: Sequence[float]) -> str | None:
    """Describe the scores if they seem to be on another scale, on which a 1 would be misread as the best."""
    if not strays:
        return None
    [(within, below_one, least)] = staging.db.execute(
        "select count(score), count(*) filter (score < 1), min(score) from "
        "(select score from staged_outcomes union all select feedback.score from staged_interactions)"
    ).fetchall()
    if len(strays) <= below_one or (len(strays) < 3 and 2 * len(strays) < within):
        return None
    ends = [*strays, *([least, 1] if within else [])]
    return f"its scores run from {min(ends):g} to {max(ends):g}, and no scale is declared"


def run_checks(staging: Staging, workspace: Workspace) -> list[Check]:
    """A large batch is judged by an even sample of its rows."""
    checks = []
    kinds = [kind for kind, _ in staging.counts.most_common() if staging.counts[kind]]
    for kind in kinds:
        own = _own_expectations(workspace, kind)
        if own or staging.counts[kind] >= _MIN_ROWS:
            frame = _sample(staging, kind)
            checks += _validate(kind, frame, [*_built_in(kind, frame), *own])
    if kinds and (read := staging.counts.total() + staging.rejected) >= _MIN_ROWS:
        import pandas as pd

        rows = min(read, _SAMPLE_ROWS)
        frame = pd.DataFrame({"rejected": pd.RangeIndex(rows) < staging.rejected * rows / read})
        mostly_readable = {"column": "rejected", "value_set": [False], "mostly": 0.5}
        expectation = _expect("mostly-rejects", "values_to_be_in_set", mostly_readable)
        checks[:0] = _validate(kinds[0], frame, [expectation])
    return checks


def _built_in(kind: str, frame: Any) -> Iterator[Fields]:
    if len(frame) < _MIN_ROWS:
        return
    if kind == "interactions":
        yield _expect("empty-responses", "values_to_not_be_null", {"column": "answer", "mostly": 0.5})
    if kind == "kpis":
        yield _expect("constant-value", "unique_value_count_to_be_between", {"column": "value", "min_value": 2}, False)
    if kind == "documents":
        distinct = {"column": "text", "min_value": 0.5}
        yield _expect("repeated-text", "proportion_of_unique_values_to_be_between", distinct, False)
    if "score" in frame and len(scored := frame[frame["score"].notna()]) >= _MIN_CONSTANT_SCORES:
        # An export of only thumbs up or only thumbs down is ordinary, and so is one whose rows say more than a score.
        ordinary = scored["score"].isin((0, 1)).all() or scored[list(SIGNALS[1:])].notna().any(axis=1).mean() >= 0.5
        varied = {"column": "score", "min_value": 2}
        yield _expect("constant-score", "unique_value_count_to_be_between", varied, not ordinary)


def _expect(name: str, what: str, arguments: Fields, stops: bool = True) -> Fields:
    severity = "critical" if stops else "warning"
    return {"type": f"expect_column_{what}", "kwargs": arguments, "meta": {"name": name}, "severity": severity}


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


def _sample(staging: Staging, kind: str) -> Any:
    columns = [name for name in FIELDS[kind] if name != "tenant" and (kind, name) != ("interactions", "groups")] + [
        "nullif(tenant, '') as tenant"
    ]
    if kind == "interactions":
        columns = [f"feedback.{name}" if name in (*SIGNALS, "trusted") else name for name in columns]
        columns.append("coalesce(response, metadata ->> 'tool_calls', metadata ->> 'error') as answer")
    stride = -(-staging.counts[kind] // _SAMPLE_ROWS)
    return staging.db.execute(f"select {', '.join(columns)} from staged_{kind} where hash(seq) % ? = 0", [stride]).df()


@cache
def _batches() -> Any:
    os.environ["GX_ANALYTICS_ENABLED"] = "false"
    import great_expectations as gx
    from great_expectations.data_context.types.base import ProgressBarsConfig

    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    return context.data_sources.add_pandas("staging").add_dataframe_asset("rows").add_batch_definition("batch")


def _suite(expectations: Sequence[Fields]) -> Any:
    _batches()
    import great_expectations as gx

    return gx.ExpectationSuite(name="afterword", expectations=list(expectations))


def _validate(kind: str, frame: Any, expectations: Sequence[Fields]) -> list[Check]:
    if not expectations:
        return []
    checks = []
    for result in _batches().get_batch({"dataframe": frame}).validate(_suite(expectations)).results:
        config = result.expectation_config.to_json_dict()
        config["kwargs"].pop("batch_id", None)
        name = config["meta"].get("name") or config["type"]
        stops = not result.success and config.get("severity", "critical") == "critical"
        stored = {"type": config["type"], "kwargs": config["kwargs"]}
        checks.append(Check(kind, name, bool(result.success), stops, _observed(name, result.result, config), stored))
    return checks


def _observed(name: str, result: Fields, config: Fields) -> str:
    """In words, and without any of the rows' text."""
    column, share = config["kwargs"].get("column", "the table"), result.get("unexpected_percent")
    wording = {"mostly-rejects": "of the rows were rejected", "empty-responses": "of the responses are empty"}
    if share is not None:
        return f"{share:.0f}% " + wording.get(name, f"of the values of {column} are not as expected")
    if (value := result.get("observed_value")) is None:
        return f"{column} could not be checked; the columns are the native fields"
    if name in ("constant-score", "constant-value"):
        return f"every {column} is the same" if value == 1 else f"{column} takes {value} values"
    return f"{column} gives {value:g}" if isinstance(value, int | float) else f"{column} gives other values"
