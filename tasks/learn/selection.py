"""Choose the steps that a run learns from, where the log has more than `optimize.max_interactions`.

Every rated interaction is looked at once, in blocks that are thinned apart and then together. What is left is kept
between runs, so a run reads only that and what has been credited since.
"""

from collections.abc import Iterator
from functools import partial
from itertools import islice

import polars as pl

from afterword.core.hashing import digest
from afterword.core.progress import log
from afterword.core.steps import Step
from afterword.sql import sql_step
from afterword.tasks.learn.thinning import Candidates
from afterword.tasks.models.workers import IN_PROCESS
from afterword.tasks.run import Run
from afterword.tasks.warehouse.partitions.tables import count_rows, is_partitioned
from afterword.tasks.warehouse.progress import START, keep_progress, last_rowid, read_progress
from afterword.tasks.warehouse.statements import count, transaction
from afterword.tasks.warehouse.steps import load_steps, read_steps

_STAGE = "learning"
_KEPT = "select tenant, interaction_id from store.kept_steps"
_MOST_BLOCKS_AT_ONCE = 8


def select_steps(run: Run) -> list[Step]:
    """Oldest first. The steps behind reviews and instructions come on top."""
    limit = run.settings.optimize.max_interactions
    setup = digest(limit, run.settings.encoder.model_dump_json())
    with run.warehouse() as db:
        if count_rows(db, "rewards") <= limit:
            return load_steps(db, limit)
        # A small warehouse has all its rewards anew after each run of credit.
        since, until = read_progress(db, _STAGE, setup) if is_partitioned(db) else START, last_rowid(db)
        is_behind = count(db, f"select count(*) from (from store.rewards where rowid > {since} limit 1)")
        earlier = read_steps(db, _KEPT) if is_behind and since != START else []
    kept = _thinned(run, Candidates.of(earlier, run.embedder.queries), since, until) if is_behind else None
    del earlier
    with run.warehouse() as db:
        if kept is not None:
            columns = {"tenant": kept.tenants.tolist(), "interaction_id": kept.ids.tolist()}
            db.register("chosen", pl.DataFrame(columns, schema=dict.fromkeys(columns, pl.String)))
            with transaction(db):
                db.execute("delete from store.kept_steps; insert into store.kept_steps from chosen")
                keep_progress(db, _STAGE, setup, until)
        return read_steps(db, f"{_KEPT} union ({sql_step('learning_decided')})")


def _thinned(run: Run, kept: Candidates, since: int, until: int) -> Candidates:
    limit, blocks = run.settings.optimize.max_interactions, _blocks(run, since, until)
    log.info("Choosing %s of the rated interactions to learn from", f"{limit:,}")
    # The first block may be the only one.
    width, least = 1, limit
    while some := list(islice(blocks, width)):
        sizes = [min(max(least, int(block.corrections.sum())), limit) for block in some]
        workers = run.workers if run.workers.remote and len(some[0]) > limit else IN_PROCESS
        results: dict[int, Candidates] = {}
        jobs = [partial(_thin, number, *pair) for number, pair in enumerate(zip(some, sizes, strict=True))]
        workers.map("thin steps", jobs, results.update)
        for _, block in sorted(results.items()):
            kept = (kept.thinned(limit) if len(kept) >= 2 * limit else kept) + block
        width, least = min(workers.slots(), _MOST_BLOCKS_AT_ONCE), limit // 2
    return kept.thinned(limit)


def _thin(number: int, block: Candidates, size: int) -> Iterator[dict[int, Candidates]]:
    yield {number: block.thinned(size)}


def _blocks(run: Run, since: int, until: int) -> Iterator[Candidates]:
    size = 2 * run.settings.optimize.max_interactions
    while True:
        with run.warehouse() as db:
            rewards = (
                f"select tenant, interaction_id, rowid from store.rewards where rowid > {since} and rowid <= {until}"
            )
            db.execute(f"create or replace temp table block as {rewards} order by rowid limit {size}")
            if (last := count(db, f"select coalesce(max(rowid), {since}) from block")) == since:
                return
            since, steps = last, read_steps(db, "select tenant, interaction_id from block")
        block = Candidates.of(steps, run.embedder.queries)
        del steps
        yield block
