"""The credit stage: turn outcomes and KPIs into one reward per interaction."""

from collections.abc import Iterator
from dataclasses import dataclass

from afterword.sql import step
from afterword.summary import plural
from afterword.tasks.warehouse.connection import transaction
from afterword.tasks.warehouse.runs import Run


@dataclass(frozen=True)
class CreditSummary:
    interactions: int
    rewarded: int
    by_source: dict[str, int]

    def lines(self) -> Iterator[str]:
        sources = ", ".join(f"{count:,} from {source}" for source, count in self.by_source.items())
        yield f"Rewards for {self.rewarded:,} of {plural(self.interactions, 'interaction')}" + (
            f": {sources}." if sources else "."
        )


def assign_credit(run: Run, judge: object = None) -> CreditSummary:
    """Rebuild every reward from what the warehouse holds now."""
    with run.warehouse() as db, transaction(db):
        db.execute("delete from store.rewards")
        db.execute(step("credit_rewards"))
        by_source = dict(db.execute("select source, count(*) from store.rewards group by all order by all").fetchall())
        [(interactions,)] = db.execute("select count(*) from store.interactions").fetchall()
    return CreditSummary(interactions, sum(by_source.values()), by_source)
