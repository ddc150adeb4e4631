"""Keep out of serving what a rollback or a review took out, or the same log would teach it again."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from afterword.core.answer_keys import answer_key
from afterword.core.contexts import Context, Scope
from afterword.core.errors import ArtifactError, InputError
from afterword.core.progress import log
from afterword.core.summary import plural
from afterword.retrieval.artifact import Artifact, Manifest, read_manifest
from afterword.serving.overlay.journal import Journal, lessons_behind, withdraw, withdrawn_ids
from afterword.sql import sql_step
from afterword.tasks.release.artifacts import cut_retriever, replace_version
from afterword.tasks.release.versions import version_contexts
from afterword.tasks.run import Run
from afterword.tasks.warehouse.catalogue import HELD, HELD_PRIVATE, ContextRecord
from afterword.tasks.warehouse.statements import Connection, set_variables, transaction

if TYPE_CHECKING:  # A rollback should not wait for the learning stages to be imported.
    from afterword.tasks.learn.candidate import Candidate

_HOLDS = pl.Schema(dict.fromkeys(("tenant", "context_id", "interaction_id"), pl.String()))


def hold_additions(run: Run, serving: str, rolled_back: str | None) -> None:
    """Release the contexts of `serving`, which a person has chosen, and hold those that only `rolled_back` has."""
    kept, dropped = _learned(run, serving), _learned(run, rolled_back)
    with run.warehouse() as db, transaction(db):
        db.register("released", pl.DataFrame({"id": list(kept)}, schema={"id": pl.String}))
        db.register("new_holds", pl.DataFrame(list(_holds(kept, dropped)), schema=_HOLDS, orient="row"))
        set_variables(db, reason=HELD, private_reason=HELD_PRIVATE, run_id=run.id)
        [(held,)] = db.execute(sql_step("publish_hold")).fetchall()
    if lessons := {lesson for name in dropped.keys() - kept.keys() for lesson in lessons_behind(dropped[name])}:
        Journal(run.workspace).erase(lambda note: note.lesson in lessons)
    if held:
        log.warning(
            "%s that %s added will stay out of later versions. Decide on them in `afterword review`, "
            "or release them all with `afterword promote %s`.",
            plural(held, "context"),
            rolled_back,
            rolled_back,
        )


def held_lessons(db: Connection) -> set[str]:
    """The overlay's lessons that would bring a held context back."""
    held = _contexts_where(db, "id in (select context_id from store.holds)")
    return {lesson for context in held for lesson in lessons_behind(context)}


def renew_withdrawals(run: Run) -> None:
    """Serving knows of rejections only from the overlay, so withdraw again what that has lost.

    The warehouse stays locked, so that no approval is overtaken.
    """
    with run.warehouse() as db:
        rejected = _contexts_where(db, "review = 'rejected'")
        names = {name for context in rejected for name in (context.id, *lessons_behind(context))}
        withdraw(run.workspace, sorted(names.difference(withdrawn_ids(run.workspace))))


def cut_rejected(db: Connection, folder: Path, candidate: "Candidate", before: Mapping[str, ContextRecord]) -> Manifest:
    """Take out of a new version what was rejected since its run read the reviews `before`.

    An example goes too if it gives a rejected one's answer on the word of the same interaction.
    """
    rejected = [c for c in _contexts_where(db, "status = 'rejected'") if not (c.id in before and before[c.id].barred)]
    answers = {(c.scope.tenant, source, answer_key(c.action)) for c in rejected if c.action for source in c.sources}
    names, steps = {context.id for context in rejected}, candidate.data.steps
    for example in candidate.examples if answers else ():
        behind = ((s.key[0], s.mended_by or s.id, answer_key(s.good.written)) for s in (steps[r] for r in example.rows))
        if not example.draft.vouched and not answers.isdisjoint(behind):
            names.add(example.draft.context.id)
    if names:
        artifact = Artifact.load(folder)
        left = cut_retriever(artifact.retriever, lambda context: None if context.id in names else context)
        if left is not artifact.retriever:
            replace_version(artifact, left)
    return read_manifest(folder)


def _contexts_where(db: Connection, condition: str) -> list[Context]:
    """Without their text, and with the tenant as the warehouse has it."""
    rows = db.execute(f"select id, kind, response, sources, tenant from store.contexts where {condition}").fetchall()
    return [
        Context(name, kind, "", response, sources, scope=Scope(tenant))
        for name, kind, response, sources, tenant in rows
    ]


def _holds(kept: Mapping[str, Context], dropped: Mapping[str, Context]) -> Iterator[tuple[str, str, str | None]]:
    """A new example may have absorbed an earlier one, whose interactions are not to blame."""
    sound = {(c.scope.tenant, source, answer_key(c.action)) for c in kept.values() for source in c.sources}
    for context in (context for name, context in dropped.items() if name not in kept):
        tenant, answer = context.scope.tenant, answer_key(context.action)
        sources = [s for s in context.sources if context.kind == "example" and (tenant, s, answer) not in sound]
        yield from ((tenant or "", context.id, source) for source in (None, *sources))


def _learned(run: Run, version: str | None) -> dict[str, Context]:
    """Documents follow their files. Nothing can be told of a version that is damaged or gone."""
    with suppress(ArtifactError, InputError):
        if version:
            return version_contexts(run.workspace, version, ("example", "instruction"))[1]
    return {}
