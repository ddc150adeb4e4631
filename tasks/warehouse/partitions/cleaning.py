"""Remove the files that others have replaced, once the snapshot no longer names them."""

from collections.abc import Sequence

from afterword.core.progress import log
from afterword.storage.objects import StoreError
from afterword.tasks.warehouse.partitions.roots import list_files, owns, remove_files
from afterword.tasks.warehouse.partitions.summaries import summaries_of
from afterword.tasks.warehouse.partitions.tables import TABLES, Partition, partitions, workspace_of
from afterword.tasks.warehouse.statements import Connection

# An analyst's connection goes on reading the files of the snapshot that it opened.
_GRACE = "interval 1 day"


def retired_files(db: Connection, *, at_once: bool) -> list[Partition]:
    query = f"""
        select kind, month, name, root, rows from store.partitions
        where retired_at is not null and (? or retired_at < now() - {_GRACE})
    """
    return [Partition(*row) for row in db.execute(query, [at_once]).fetchall()]


def remove_retired(db: Connection, retired: Sequence[Partition], *, thoroughly: bool) -> None:
    """`thoroughly` takes every file that does not count, listed or not, and makes a failure an error."""
    workspace, standing = workspace_of(db), partitions(db)
    for root in {None, *(file.root for file in (*retired, *(standing if thoroughly else ())))}:
        own = [file for file in retired if file.root == root]
        names = {file.name for file in own}
        try:
            if owns(workspace, root):
                if thoroughly:
                    names |= set(list_files(workspace, root, TABLES)) - {file.name for file in standing}
                remove_files(workspace, root, sorted(names))
        except StoreError as error:
            if thoroughly:
                raise
            log.warning("Replaced partitions are left for the next run to remove. %s", error)
            continue
        for path in (path for file in own for path in summaries_of(workspace, file)):
            path.unlink(missing_ok=True)
        db.execute("delete from store.partitions where name in (select unnest(?::varchar[]))", [sorted(names)])
