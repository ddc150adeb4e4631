"""Work a query out once for each file, which never changes, and keep the result in the cache."""

import glob
from collections.abc import Iterator
from pathlib import Path

from afterword.core.hashing import digest
from afterword.storage.files import replacing
from afterword.storage.workspace import Workspace
from afterword.tasks.warehouse.partitions.tables import Partition, partitions, rows_in, workspace_of
from afterword.tasks.warehouse.statements import Connection, literal

FOLDER = "partitions"
"""In the cache. An entry goes with its file, so `forget` can leave the others."""


def by_file(db: Connection, kind: str, query: str) -> str:
    """A query for the results of `query`, which reads `{rows}`, on each file and on the hot table.

    They gain the column `partition`, with the file's name or NULL. A recalled row is in both, so flush before counting.
    """

    def on(rows: str, name: str) -> str:
        return f"select *, {name}::varchar as partition from ({query.replace('{rows}', f'({rows})')})"

    folder, paths = Path(FOLDER, digest(kind, query, length=12)), []
    for file in partitions(db, kind):
        if not (path := workspace_of(db).cache / folder / Path(file.name).name).exists():
            with replacing(path) as scratch:
                summary = on(rows_in(db, [file]), literal(file.name))
                db.execute(f"copy ({summary}) to {literal(scratch)} (format parquet)")
        paths.append(literal(glob.escape(str(path))))
    hot = on(f"from store.hot_{kind}", "null")
    return f"{hot} union all from read_parquet([{', '.join(paths)}], hive_partitioning = false)" if paths else hot


def summaries_of(workspace: Workspace, file: Partition) -> Iterator[Path]:
    """With those that a killed run left half written."""
    return (workspace.cache / FOLDER).glob(f"*/*{Path(file.name).name}*")
