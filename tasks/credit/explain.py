"""Why one interaction has the reward that it has, from the snapshot."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from afterword.core.errors import InputError
from afterword.core.summary import plural
from afterword.core.text import one_line
from afterword.sql import sql_step
from afterword.storage.workspace import Workspace
from afterword.tasks.credit.summary import RULES
from afterword.tasks.warehouse.connection import open_snapshot
from afterword.tasks.warehouse.statements import Connection, records

_WIDTH = 200
_SIGNALS = """
select source, reward, confidence, trusted, reason
from store.signals
where tenant = $tenant and interaction_id = $id
order by place
"""
_WITHOUT_CREDIT = {
    "pending": "pending, because its window has not closed",
    "excluded": "left out for an incident day",
    None: "no row covers this interaction",
}


@dataclass(frozen=True)
class Explanation:
    """`signals` are in order of precedence; the first is the reward."""

    interaction_id: str
    tenant: str | None
    query: str
    response: str | None
    reward: float | None
    confidence: float | None
    source: str | None
    signals: list[dict[str, Any]]
    kpis: list[dict[str, Any]]
    up_to_date: bool

    def lines(self) -> Iterator[str]:
        yield f"Interaction {self.interaction_id}" + (f" of tenant {self.tenant}" if self.tenant else "")
        yield f"  Query:    {one_line(self.query, _WIDTH)}"
        yield f"  Response: {one_line(self.response or '(none)', _WIDTH)}"
        if not self.signals:
            yield "Its reward is unknown: it has no signal, which does not make it bad."
        for place, signal in enumerate(self.signals):
            yield (
                f"{'Outranked:' if place else 'Reward'} {signal['reward']:.2f} from {signal['source']}, confidence "
                f"{signal['confidence']:.2f}{'' if signal['trusted'] else ', untrusted'}: {signal['reason']}."
            )
        for kpi in self.kpis:
            yield from _kpi_lines(kpi)
        if not self.up_to_date:
            yield "Rows have been loaded since credit was last worked out. Run `afterword credit` to count them."


def explain_reward(workspace: Workspace, interaction_id: str, tenant: str | None = None) -> Explanation:
    with open_snapshot(workspace) as db:
        found = _find(db, interaction_id, tenant)
        key = {"tenant": found["tenant"], "id": interaction_id}
        signals, kpis = records(db, _SIGNALS, key), records(db, sql_step("credit_explain_kpis"), key)
        [(up_to_date,)] = db.execute(sql_step("credit_up_to_date")).fetchall()
    reward, confidence, source = (signals[0][name] if signals else None for name in ("reward", "confidence", "source"))
    texts = found["query"], found["response"]
    return Explanation(
        interaction_id, found["tenant"] or None, *texts, reward, confidence, source, signals, kpis, up_to_date
    )


def _find(db: Connection, interaction_id: str, tenant: str | None) -> dict[str, Any]:
    query = "select tenant, query, response from store.interactions where id = ? and tenant = coalesce(?, tenant)"
    found = sorted(records(db, query, [interaction_id, tenant]), key=lambda row: row["tenant"])
    if not found:
        raise InputError(
            f"There is no interaction {interaction_id!r}" + (f" of tenant {tenant!r}." if tenant else "."),
            'List some with: afterword sql "select id, tenant, query from interactions limit 20"',
        )
    if found[0]["tenant"] and len(found) > 1:
        tenants = ", ".join(row["tenant"] for row in found[:5])
        raise InputError(
            f"Several tenants have an interaction {interaction_id!r}: {tenants}.", "Name one with --tenant."
        )
    return found[0]


def _kpi_lines(kpi: dict[str, Any]) -> Iterator[str]:
    if kpi["credit"] is None:
        why = _WITHOUT_CREDIT[kpi["row_status"]] + "." if kpi["method"] or kpi["row_status"] else kpi["message"]
        yield f"KPI {kpi['kpi']}: {why}"
        return
    how = RULES.get(kpi["method"], kpi["method"]) + (f", mostly for {kpi['driver']}" if kpi["driver"] else "")
    yield f"KPI {kpi['kpi']}: credit {kpi['credit']:+.3g} ± {kpi['standard_error']:.2g} by {how}."
    row = f"The row of {kpi['timestamp']:%Y-%m-%d}" if kpi["grain"] == "system" else f"Its {kpi['grain']}"
    yield (
        f"  {row}, over {plural(kpi['interactions'], 'interaction')}: observed {kpi['observed']:.4g} = baseline "
        f"{kpi['baseline']:.4g} + credits {kpi['credited']:.4g} + unexplained {kpi['unexplained']:.4g}."
    )
    yield f"  As a whole: {kpi['message']}"
