"""Hold back what a rolled-back version had added, or the next run would learn it again from the same log."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

import polars as pl

from afterword.core.contexts import Context
from afterword.core.errors import ArtifactError, InputError
from afterword.core.progress import log
from afterword.core.summary import plural
from afterword.core.text import canonical
from afterword.serving.journal import Journal, lessons_behind
from afterword.sql import sql_step
from afterword.tasks.release.listing import contents
from afterword.tasks.run import Run
from afterword.tasks.warehouse.catalogue import HELD, HELD_PRIVATE
from afterword.tasks.warehouse.connection import set_variables, transaction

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


def _holds(kept: Mapping[str, Context], dropped: Mapping[str, Context]) -> Iterator[tuple[str, str, str | None]]:
    """A new example may have absorbed an earlier one, whose interactions are not to blame."""
    sound = {(c.scope.tenant, source, canonical(c.response or "")) for c in kept.values() for source in c.sources}
    for context in (context for name, context in dropped.items() if name not in kept):
        tenant, answer = context.scope.tenant, canonical(context.response or "")
        sources = [s for s in context.sources if context.kind == "example" and (tenant, s, answer) not in sound]
        yield from ((tenant or "", context.id, source) for source in (None, *sources))


def _learned(run: Run, version: str | None) -> dict[str, Context]:
    """Documents follow their files. Nothing can be told of a version that is damaged or gone."""
    with suppress(ArtifactError, InputError):
        if version:
            return contents(run.workspace, version, ("example", "instruction"))[1]
    return {}
