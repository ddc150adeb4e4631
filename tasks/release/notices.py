"""Gather what the apps that follow a store must know to keep their own overlays right."""

from afterword.core.contexts import Context, Scope
from afterword.retrieval.artifact import read_manifest
from afterword.serving.journal import lessons_behind
from afterword.serving.notices import Notices
from afterword.sql import sql_step
from afterword.tasks.run import Run

_ERASED = """
    select kind || ' ' || hash as name from store.tombstones
    where kind in ('user', 'interaction', 'document') order by name
"""
_HELD = (
    "select id, kind, response, sources, tenant from store.contexts where id in (select context_id from store.holds)"
)


def notices_for(run: Run, serving: str | None) -> Notices:
    before = read_manifest(run.workspace.artifacts / serving).created_at if serving else None
    with run.warehouse() as db:
        erased = [name for (name,) in db.execute(_ERASED).fetchall()]
        held = {
            lesson
            for name, kind, response, sources, tenant in db.execute(_HELD).fetchall()
            for lesson in lessons_behind(Context(name, kind, "", response, sources, scope=Scope(tenant)))
        }
        loaded = dict(db.execute(sql_step("store_loaded_segments"), {"before": before}).fetchall())
    return Notices(erased, sorted(held), loaded)
