"""Build the lexicon of each audience from the warehouse."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

import polars as pl

from afterword.core.contexts import Context, Scope
from afterword.core.sharing.lexicon import Entity, Lexicon
from afterword.core.steps import Step
from afterword.sql import sql_step
from afterword.tasks.learn.dataset.counting import Counts, Logged, count, terms_in
from afterword.tasks.models.names import find_names
from afterword.tasks.run import Run
from afterword.tasks.warehouse.partitions.slices import slice_named

# Counting fewer interactions only makes fewer words general.
_COUNTED = 50_000
_NEWEST = f"select tenant, id from store.interactions order by rowid desc limit {_COUNTED}"
_SHARED_DOCUMENTS = "select tenant, groups, title, text from store.documents where user_id is null"

Audience = tuple[str, tuple[str, ...]]
"""(tenant or "", groups)"""


def audience_of(step: Step) -> Audience:
    return step.asker.tenant or "", step.visible_to or ()


@dataclass(frozen=True, eq=False)
class _Union:
    """Spares each tenant a copy of the operator's text for all."""

    parts: Sequence[set[str]]

    def __contains__(self, term: object) -> bool:
        return any(term in part for part in self.parts)


@dataclass
class Lexicons:
    counts: dict[str, Counts]
    names: dict[str, Entity]
    published: dict[Audience, set[str]] = field(default_factory=lambda: defaultdict(set))
    _made: dict[Audience, tuple[Lexicon, Lexicon]] = field(default_factory=dict)

    @classmethod
    def gather(cls, run: Run, steps: Sequence[Step], reviewed: Iterable[Context]) -> "Lexicons":
        """`reviewed` are the contexts that a person wrote."""
        with run.warehouse() as db:
            db.register("learned_from", pl.DataFrame([step.key for step in steps], ["tenant", "id"], orient="row"))
            slice_named(db, f"from learned_from union ({_NEWEST})", ("interactions", "outcomes", "rewards"))
            rows = db.execute(sql_step("sharing_texts"), {"limit": max(len(steps), _COUNTED)}).fetchall()
            documents = db.execute(_SHARED_DOCUMENTS).fetchall()
        logs: dict[str, list[Logged]] = defaultdict(list)
        for row in map(Logged._make, rows):
            logs[row.tenant].append(row)
        counts = {tenant: count(logs[tenant]) for tenant in {audience_of(step)[0] for step in steps}}
        corrections = terms_in(step.good.text for step in steps if step.authority == 2)
        candidates = corrections.union(*(counted.askers for counted in counts.values()))
        texts = (
            text for step in steps for text in (step.query, *step.good.values, *step.bad.values, step.complaint) if text
        )
        lexicons = cls(counts, find_names(texts, candidates, run.settings.examples.name_model, run.workspace))
        for tenant, groups, title, text in documents:
            lexicons.publish(Scope(tenant, tuple(groups or ())), [title or "", text])
        for row in (row for row in chain(*logs.values()) if row.public):
            lexicons.publish(Scope(row.tenant), row.texts)
        for context in reviewed:
            lexicons.publish(context.scope, [context.response or "", "" if context.sources else context.text])
        return lexicons

    def publish(self, scope: Scope, texts: Iterable[str]) -> None:
        """Take these texts as the operator's own, for those whom `scope` admits."""
        if not scope.is_private:
            self.published[scope.tenant or "", scope.groups] |= terms_in(texts)
            self._made.clear()

    def of(self, step: Step) -> tuple[Lexicon, Lexicon]:
        """For any text, and for a query that a stranger chose."""
        tenant, groups = audience = audience_of(step)
        if audience not in self._made:
            counts = self.counts[tenant]
            parts = [terms_in(counts.prompts)] + [
                found
                for (owner, limits), found in self.published.items()
                if owner in ("", tenant) and (not limits or (groups and set(groups) <= set(limits)))
            ]
            lexicon = Lexicon(counts.askers, _Union(parts), counts.prompts, self.names)
            self._made[audience] = lexicon, replace(lexicon, askers=counts.lasting)
        return self._made[audience]
