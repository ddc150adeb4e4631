"""Read the outcomes that only documents learn from, and keep what was found in the warehouse."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from afterword.core.contexts import Scope
from afterword.core.steps import Key, Step
from afterword.retrieval.documents.index import DocumentIndex
from afterword.retrieval.documents.signals import SIGNALS
from afterword.sql import sql_step
from afterword.tasks.documents.study import Examined, Measured
from afterword.tasks.warehouse.connection import Connection, transaction

_TEXT, _NUMBER = pl.String(), pl.Float64()
_INTERACTION = {"tenant": _TEXT, "interaction_id": _TEXT}
_VERDICTS = pl.Schema({**_INTERACTION, "context_id": _TEXT, "gain": _NUMBER, "traced": pl.Boolean()})
_GAPS = pl.Schema(
    {**_INTERACTION, "gap_id": _TEXT, "centrality": _NUMBER, "nearest_document": _TEXT, "relevance": _NUMBER}
)
_BIASES = pl.Schema({"id": _TEXT, "bias": _NUMBER})


def read_abstentions(db: Connection, limit: int) -> list[Step]:
    """Oldest first. They have neither a good response nor a bad one."""
    rows = db.execute(sql_step("documents_abstentions"), {"limit": limit}).fetchall()
    return [Step(name, query, asker=Scope(tenant or None, (), *asker)) for tenant, name, query, *asker in rows[::-1]]


def read_measured(db: Connection) -> Measured:
    measured: dict[Key, dict[str, float]] = defaultdict(dict)
    for tenant, interaction_id, context_id, gain in db.execute(sql_step("documents_measured")).fetchall():
        measured[tenant, interaction_id][context_id] = gain
    return measured


def keep_findings(
    db: Connection, index: DocumentIndex | None, examined: Sequence[Examined], gaps: Sequence[Mapping[str, Any]]
) -> None:
    verdicts, biases = [], []
    if index:
        verdicts = [
            (*step.key, index.contexts[row].id, gain, finding.traced)
            for step, _, finding in examined
            for row, gain in finding.gains.items()
        ]
    if index and index.experience:
        shifts = index.experience.record.utility * index.weights[SIGNALS.index("utility")]
        biases = [(index.contexts[row].id, float(shifts[row])) for row in np.flatnonzero(shifts).tolist()]
    db.register("verdicts", pl.DataFrame(verdicts, schema=_VERDICTS, orient="row"))
    db.register("gaps", pl.DataFrame(gaps, schema=_GAPS))
    db.register("biases", pl.DataFrame(biases, schema=_BIASES, orient="row"))
    with transaction(db):
        db.execute(sql_step("documents_keep_findings"))
