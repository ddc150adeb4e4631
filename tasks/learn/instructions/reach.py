"""Which queries an instruction is served to: those nearer to one it helped than to any it is withheld from."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from afterword.core.answer_keys import answer_key
from afterword.core.text import canonical
from afterword.retrieval.encoder import Vectors
from afterword.retrieval.index import NO_FLOOR, Entry
from afterword.retrieval.shapes import words_of
from afterword.tasks.learn.dataset.embedded import EmbeddedSteps
from afterword.tasks.models.embedder import Embedder
from afterword.tasks.warehouse.catalogue import ContextRecord

LEAST_FLOOR = 0.35
_FLOOR_MARGIN = 0.1
_AUTHORED_FLOOR = 0.5
_FOLDS, _TOLD_APART = 4, 0.85


@dataclass(frozen=True)
class Reach:
    """Rows of a dataset."""

    keys: Sequence[int]
    withheld: Sequence[int]
    floor: float

    def covers(self, row: int, data: EmbeddedSteps) -> bool:
        """Whether a step would be served the instruction if it were not itself among the rows."""
        nearest_key, nearest_withheld = (
            (data.vectors[[other for other in rows if other != row]] @ data.vectors[row]).max(initial=-1)
            for rows in (self.keys, self.withheld)
        )
        return bool(nearest_key >= max(self.floor, nearest_withheld))


def floor_for(keys: Vectors) -> float:
    """A little under the similarity at which nearly every key finds another."""
    nearest = np.sort(keys @ keys.T, axis=1)[:, -2]
    return max(LEAST_FLOOR, float(np.quantile(nearest, 0.1)) - _FLOOR_MARGIN)


def differ_in_wording(data: EmbeddedSteps, some: Sequence[int], others: Sequence[int]) -> bool:
    """Whether words tell two groups of queries apart, as "on Friday" from "every Friday", which embed alike."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_score

    if min(len(some), len(others)) < _FOLDS:
        return False
    words = TfidfVectorizer(tokenizer=words_of, token_pattern=None, binary=True, use_idf=False)
    queries = words.fit_transform([data.steps[row].query for row in (*some, *others)])
    groups = np.repeat([1, 0], [len(some), len(others)])
    areas = cross_val_score(LogisticRegression(C=10), queries, groups, cv=_FOLDS, scoring="roc_auc")
    return bool(areas.mean() >= _TOLD_APART)


def instruction_entries(records: Sequence[ContextRecord], data: EmbeddedSteps, embedder: Embedder) -> list[Entry]:
    """One that dictates an answer is also withheld from the queries of those that dictate another."""
    active = [record for record in records if record.status == "active"]
    entries = []
    for record in active:
        details, context = record.details, record.context
        if "helps" not in details:
            # Written or approved by hand: it goes to the given queries, else to its own failures, else to all.
            queries = details.get("queries") or [data.steps[r].query for r in rows_of(record, context.sources, data)]
            keys = embedder.queries(queries or [context.text])
            entries.append(Entry(context, keys, floor=_AUTHORED_FLOOR if queries else NO_FLOOR))
        elif helped := rows_of(record, details["helps"], data):
            rivals = [name for other in active if conflict(record, other) for name in other.details["helps"]]
            withheld = [row for row in rows_of(record, [*details["withheld"], *rivals], data) if row not in helped]
            corrected = _corrected_since(record, helped, data)
            withheld += corrected
            helped = _not_among(helped, corrected, data)
            barred = data.vectors[withheld] if withheld else None
            if helped:
                entries.append(Entry(context, data.vectors[helped], floor=details["floor"], withheld=barred))
    return entries


def _corrected_since(record: ContextRecord, helped: Sequence[int], data: EmbeddedSteps) -> list[int]:
    """Trusted corrections within its reach, newer than its evidence, to another answer than the one it dictates."""
    if not (answer := record.details.get("answer")):
        return []
    rows = np.flatnonzero((data.authority == 2) & (data.partitions == data.partitions[helped[0]]))
    rows = rows[rows > max(helped)]
    near = rows[(data.vectors[rows] @ data.vectors[list(helped)].T).max(axis=1) >= record.details["floor"]]
    return [row for row in near.tolist() if answer_key(data.steps[row].good.text) != answer_key(answer)]


def _not_among(rows: Sequence[int], others: Sequence[int], data: EmbeddedSteps) -> list[int]:
    """A key and a withheld vector of the same query would tie."""
    asked = {canonical(data.steps[row].situation) for row in others}
    return [row for row in rows if canonical(data.steps[row].situation) not in asked]


def rows_of(record: ContextRecord, interaction_ids: Iterable[str], data: EmbeddedSteps) -> list[int]:
    keys = ((record.context.scope.tenant or "", name) for name in interaction_ids)
    return [data.row_of[key] for key in keys if key in data.row_of]


def conflict(one: ContextRecord, other: ContextRecord) -> bool:
    answers = {one.details.get("answer"), other.details.get("answer")}
    return one.context.scope == other.context.scope and None not in answers and len(answers) == 2
