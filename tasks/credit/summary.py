"""What the credit stage says about its work, and what would help where a KPI gave no rewards."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Self

import polars as pl

from afterword.core.summary import plural
from afterword.tasks.credit.kpi.attribution import FEWEST_FOR_A_RULE, FEWEST_TO_DECOMPOSE, Verdict
from afterword.tasks.credit.kpi.linking import Kpi
from afterword.tasks.credit.kpi.panel import Grain

RULES = {"equal": "equal split", "last_touch": "last touch", "time_decay": "time decay"}
SHOWN = 3
_SUBJECTS = {"session": "session", "user": "user and time", "system": "time"}
_FINER = {
    "session": "Scores or follow-ups on single interactions would say more.",
    "user": "An export with a row per session (`session_id`) would say more.",
    "system": "An export with a row per session or user, or broken down by a metadata field (`by`), would say more.",
}
_KEYS = {"session": "session_id and tenant", "user": "user_id, tenant and timestamp", "system": "timestamp and `by`"}


@dataclass(frozen=True)
class KpiSummary:
    name: str
    grain: str | None
    status: str
    method: str | None
    timing: str | None
    p_value: float | None
    used: int
    pending: int
    unmatched: int
    excluded: int
    message: str
    notes: list[str]


@dataclass(frozen=True)
class CreditSummary:
    interactions: int
    rewarded: int
    by_source: dict[str, int]
    kpis: list[KpiSummary] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def lines(self) -> Iterator[str]:
        sources = ", ".join(f"{count:,} from {source}" for source, count in self.by_source.items())
        yield f"Rewards for {self.rewarded:,} of {plural(self.interactions, 'interaction')}" + (
            f": {sources}." if sources else "."
        )
        for kpi in self.kpis:
            yield f"KPI {kpi.name}: {kpi.message}"
            yield from (f"  {note}" for note in kpi.notes)
        yield from self.warnings


@dataclass(frozen=True)
class Tally:
    """A KPI's rows by status, and the first that matched no interaction."""

    counts: Counter[str]
    unmatched: pl.DataFrame | None
    observations: int

    @classmethod
    def of(cls, kpi: Kpi) -> Self:
        """For one that is linked with all its rows."""
        if kpi.rows is None:
            return cls(Counter(), None, 0)
        counts = Counter(dict(kpi.rows["status"].value_counts().iter_rows()))
        return cls(counts, kpi.rows.filter(status="unmatched").head(SHOWN), kpi.panel.observations if kpi.panel else 0)


def summarise(kpi: Kpi, verdict: Verdict, tally: Tally) -> KpiSummary:
    notes = [*_left_out(kpi, tally)]
    if kpi.grain and kpi.restated:
        notes.append(_restated_note(kpi.grain, kpi.restated, is_total=kpi.parameters["is_total"]))
    return KpiSummary(
        kpi.name,
        kpi.grain,
        verdict.status,
        verdict.method,
        verdict.profile,
        verdict.significance.p_value if verdict.significance else None,
        used=tally.counts["used"],
        pending=tally.counts["pending"],
        unmatched=tally.counts["unmatched"],
        excluded=tally.counts["excluded"],
        message=_message(kpi, verdict, tally.observations),
        notes=[*notes, *kpi.notes],
    )


def _restated_note(grain: Grain, count: int, *, is_total: bool) -> str:
    if not is_total:
        return f"Restated by a later row for the same {_SUBJECTS[grain]}: {plural(count, 'row')}."
    return (
        f"Restated by a later file for the same {'session and time' if grain == 'session' else _SUBJECTS[grain]}: "
        f"{plural(count, 'row')}. If they are separate amounts, give each an `id`."
    )


def _message(kpi: Kpi, result: Verdict, count: int) -> str:
    if kpi.settings is None:
        key = kpi.name if re.fullmatch(r"[A-Za-z0-9_-]+", kpi.name) else json.dumps(kpi.name, ensure_ascii=False)
        return (
            f"not declared, so it gives no credit. Add [kpis.{key}] to afterword.toml, "
            'with direction = "up" or "down" and kind = "rate" or "total".'
        )
    if kpi.grain is None:
        return "declared, but it has no rows. Ingest its table; if you have, check its name and the `rejects` view."
    data, needed = plural(count, kpi.unit), FEWEST_TO_DECOMPOSE[kpi.grain]
    match result.status:
        case "too_few":
            has_rule = kpi.settings.method in RULES or (kpi.grain != "system" and kpi.settings.fallback != "none")
            least = FEWEST_FOR_A_RULE if has_rule else needed
            return f"too few usable rows ({data}), so it gives no credit. It needs {_more(least - count, kpi)}."
        case "constant":
            return f"constant over {data}, so it gives no credit. If only successes have a row, set `when_absent`."
        case "fixed_rule":
            return f"shared out over {data} by {RULES[str(result.method)]}, as the settings ask. It is not tested."
        case "fallback":
            return (
                f"too few rows to decompose ({data}), so it falls back to {RULES[str(result.method)]}, untested "
                f"and with low confidence. Decomposition needs {_more(needed - count, kpi)}."
            )
    return _tested(kpi, result, count)


def _tested(kpi: Kpi, result: Verdict, count: int) -> str:
    assert result.significance and result.profile and kpi.grain
    evidence = f"{plural(count, kpi.unit)}, permutation test p = {result.significance.p_value:.3f}"
    if result.significance.passed:
        _, is_delayed, delay = result.profile.partition("delay_")
        late = f", {plural(int(delay), kpi.unit)} later" if is_delayed else ""
        level = "cohort-level association" if kpi.grain == "system" else "association"
        return f"explained by the responses{late} ({evidence}). Its credit is {level}, not proof of cause."
    growth = result.significance.growth_needed
    advice = (
        f"If the weak pattern seen is real, about {_more(math.ceil(count * (growth - 1)), kpi)} would show it."
        if growth
        else f"There is no pattern yet; look again after at least {_more(count, kpi)}."
    )
    return f"not explained by the responses ({evidence}), so it gives no rewards. {advice} {_FINER[kpi.grain]}"


def _more(count: int, kpi: Kpi) -> str:
    return plural(count, f"more {kpi.unit}")


def _left_out(kpi: Kpi, tally: Tally) -> Iterator[str]:
    counts = tally.counts
    if counts["pending"]:
        yield f"Pending until the window closes or the export catches up: {plural(counts['pending'], kpi.unit)}."
    if counts["excluded"]:
        yield f"Left out for incident days: {plural(counts['excluded'], 'row')}."
    if counts["unmatched"] and tally.unmatched is not None and kpi.grain:
        first = tally.unmatched.select("session_id", "user_id", "part", "local_time")
        shown = ", ".join(
            session or user or " ".join(filter(None, [part, f"{time:%Y-%m-%d %H:%M}" if time else "no timestamp"]))
            for session, user, part, time in first.iter_rows()
        )
        yield (
            f"Matched no interaction: {plural(counts['unmatched'], 'row')}, such as {shown}. "
            f"Compare {_KEYS[kpi.grain]} with the log; the view `kpi_breakdown` lists them."
        )
