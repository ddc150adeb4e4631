"""The report's plots. Each is None where there is nothing to draw."""

from collections.abc import Sequence
from datetime import UTC, datetime
from textwrap import shorten

import numpy as np

from afterword.tasks.models.embedder import Embedder
from afterword.tasks.release.report.charts import Chart, Mark, chart
from afterword.tasks.release.report.facts import Row

_DAY = 86_400


def version_gains(versions: Sequence[Row]) -> Chart | None:
    names = [row["version"] or "refused" for row in versions]
    marks = [
        Mark(x, row["gain"], row["verdict"], f"{names[x]}: {row['reason']}", row["gain_low"], row["gain_high"])
        for x, row in enumerate(versions)
        if row["gain"] is not None
    ]
    return chart("candidate", "gain in grade", marks=marks, categories=names) if marks else None


def kpi_lines(points: Sequence[Row]) -> Chart | None:
    if len(points) < 2:
        return None
    pattern = "%d %b %Y" if points[-1]["time"] - points[0]["time"] > 5 * _DAY else "%d %b %H:%M"
    return chart(
        "UTC",
        "mean per row",
        lines={name: [(row["time"], row[name]) for row in points] for name in ("baseline", "explained", "observed")},
        x_format=lambda time: datetime.fromtimestamp(time, UTC).strftime(pattern),
        from_zero=False,
    )


def utility_scatter(pairs: Sequence[Row], embedder: Embedder) -> Chart | None:
    if not pairs:
        return None
    examples, queries = (embedder.queries([pair[side] for pair in pairs]) for side in ("example", "query"))
    marks = [
        Mark(
            similarity,
            pair["utility"],
            "pair " + ("pass" if pair["utility"] > 0 else "fail" if pair["utility"] < 0 else ""),
            "\n".join(f"{side}: {shorten(pair[side] or '', 120)}" for side in ("query", "example", "response")),
        )
        for pair, similarity in zip(pairs, np.sum(examples * queries, axis=1).tolist(), strict=True)
    ]
    return chart("similarity of the example to the query", f"utility by {pairs[0]['scorer']}", marks=marks)


def calls_per_run(runs: Sequence[Row]) -> Chart | None:
    calls = [row["summary"].get("calls", 0) for row in runs]
    if len(runs) < 2 or not any(calls):
        return None
    marks = [Mark(x, n, "bar", f"{runs[x]['id']}: {n:,} calls", 0, n) for x, n in enumerate(calls)]
    return chart("run", "LLM calls", marks=marks, categories=[f"{started(row['id']):%d %b}" for row in runs])


def started(run_id: str) -> datetime:
    """A run's id begins with its start time."""
    return datetime.strptime(run_id[:15], "%Y%m%dT%H%M%S").replace(tzinfo=UTC)
