"""Open the warehouse. Writers take turns on a private file; readers get a snapshot of it."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb

from afterword.core.errors import AfterwordError, InputError
from afterword.storage.files import replacing
from afterword.storage.workspace import Workspace
from afterword.tasks.warehouse.locks import locked
from afterword.tasks.warehouse.origin import note_origin
from afterword.tasks.warehouse.partitions.cleaning import remove_retired, retired_files
from afterword.tasks.warehouse.partitions.flushing import flush, flush_if_due
from afterword.tasks.warehouse.partitions.tables import create_views, follow_move, locate_files
from afterword.tasks.warehouse.schema import pending_migrations, upgrade
from afterword.tasks.warehouse.statements import Connection, count, literal, records, transaction

# A fixed storage version lets analysts open the snapshot with an older DuckDB.
_CONFIG: dict[str, Any] = {"storage_compatibility_version": "v1.2.0", "autoinstall_known_extensions": False}
_SPARE_BYTES = 32 << 20
_FRESH_SNAPSHOT = "Run `afterword credit` to write a fresh snapshot."


def private_file(workspace: Workspace) -> Path:
    return workspace.state / "private.duckdb"


@contextmanager
def open_warehouse(
    workspace: Workspace, *, holder: str, snapshot: bool = False, rewrite: bool = False, grace: bool = False
) -> Iterator[Connection]:
    """Hold the write lock and yield an up-to-date connection; with `snapshot`, publish one afterwards.

    Files keep deleted rows in their free blocks and in partitions that were replaced; `rewrite` ends by removing both.
    With `grace`, such partitions stay for the usual day, since an analyst may be reading them.
    Leave the block before model work, so that a long run blocks no ingest.
    """
    path, purge = private_file(workspace), rewrite and not grace
    with locked(workspace, "warehouse", holder=holder):
        note_origin(workspace)
        if not path.exists():
            _drop_logs(path)
            if workspace.snapshot.exists():
                _copy(workspace.snapshot, path)
        with _connect(path, read_only=False) as db:
            locate_files(db, workspace)
            upgrade(db)
            yield db
            if not (snapshot or rewrite):
                return
            flush(db) if rewrite else flush_if_due(db)
            follow_move(db)
            db.execute("checkpoint")
            retired, is_sparse = retired_files(db, at_once=purge), _is_sparse(db)
        if rewrite or is_sparse:
            _rewrite(path, workspace)
            _drop_scratch(path)
            _drop_scratch(workspace.snapshot)
        if snapshot:
            _copy(path, workspace.snapshot)
        if snapshot and (retired or purge):
            with _connect(path, read_only=False) as db:
                locate_files(db, workspace)
                remove_retired(db, retired, thoroughly=purge)


@contextmanager
def empty_warehouse(folder: Path) -> Iterator[Connection]:
    """A warehouse of no workspace, for trying things out."""
    with _connect(folder / "empty.duckdb", read_only=False) as db:
        upgrade(db)
        yield db


@contextmanager
def open_snapshot(workspace: Workspace) -> Iterator[Connection]:
    if not workspace.snapshot.exists():
        raise InputError(
            f"{workspace.root} has no warehouse yet.",
            "Run `afterword ingest`, or name another folder with --workspace.",
        )
    with suppress(OSError):  # An analyst may be allowed only to read.
        _drop_logs(workspace.snapshot)
    with _connect(workspace.snapshot, read_only=True) as db:
        pending_migrations(db)
        locate_files(db, workspace)
        yield db


@contextmanager
def open_latest_snapshot(workspace: Workspace) -> Iterator[Connection]:
    """With today's tables: an empty warehouse where there is none, and an upgraded copy of an earlier release's.

    Attached, as `connect` would share a replaced file that is still open.
    """
    with ExitStack() as scratch, duckdb.connect(config={"autoinstall_known_extensions": False}) as db:
        db.execute("set timezone = 'UTC'; set enable_progress_bar = false; set temp_directory = ''")
        if workspace.snapshot.exists():
            with suppress(OSError):
                _drop_logs(workspace.snapshot)
            try:
                db.execute(f"attach {literal(workspace.snapshot)} as warehouse (read_only); use warehouse")
            except duckdb.Error as error:
                raise AfterwordError(f"Cannot open {workspace.snapshot}: {error}", _FRESH_SNAPSHOT) from error
            locate_files(db, workspace)
            if pending_migrations(db):
                folder = Path(scratch.enter_context(TemporaryDirectory(prefix="afterword-")))
                copy = shutil.copyfile(workspace.snapshot, folder / "upgraded.duckdb")
                db.execute(f"attach {literal(copy)} as upgraded; use upgraded; detach warehouse")
                upgrade(db)
        else:
            upgrade(db)
        yield db


def _copy(source: Path, target: Path) -> None:
    with replacing(target) as scratch:
        shutil.copyfile(source, scratch)
        _drop_logs(target)


def _drop_logs(path: Path) -> None:
    """DuckDB replays a write-ahead log into whichever file has its name. The snapshot's can only be an analyst's."""
    for log in path.parent.glob(f"{path.name}.wal*"):
        log.unlink(missing_ok=True)


def _drop_scratch(path: Path) -> None:
    """Killed processes leave rows in half-written copies, and in the folder that DuckDB spills to."""
    shutil.rmtree(path.with_name(f"{path.name}.tmp"), ignore_errors=True)
    for copy in path.parent.glob(f".{path.name}.*.tmp*"):
        shutil.rmtree(copy) if copy.is_dir() else copy.unlink(missing_ok=True)


def _is_sparse(db: Connection) -> bool:
    """The file does not shrink by itself once its rows have gone to the partitions."""
    [size] = records(db, "from pragma_database_size() where database_name = current_database()")
    return bool(size["free_blocks"] > size["used_blocks"] + _SPARE_BYTES // size["block_size"])


def _rewrite(path: Path, workspace: Workspace) -> None:
    with replacing(path) as scratch, _connect(scratch, read_only=False) as db:
        db.execute(f"attach {literal(path)} as old (read_only)")
        last = count(db, "select coalesce(last_value, start_value) from duckdb_sequences() where database_name = 'old'")
        db.execute(f"create schema store; create sequence store.rowids start {last + 1}")
        upgrade(db)
        tables = "select table_name from duckdb_tables() where database_name = 'old' and schema_name = 'store'"
        with transaction(db):
            for (table,) in db.execute(tables).fetchall():
                db.execute(f'delete from store."{table}"; insert into store."{table}" by name from old.store."{table}"')
            locate_files(db, workspace)
            create_views(db)
        db.execute("detach old; checkpoint")


def _connect(path: Path, *, read_only: bool) -> Connection:
    try:
        db = duckdb.connect(path, read_only=read_only, config=_CONFIG)
    except duckdb.Error as error:
        remedy = (
            _FRESH_SNAPSHOT
            if read_only
            else "Close any program that has it open. If it is damaged, move it away: the snapshot takes its place."
        )
        raise AfterwordError(f"Cannot open {path}: {error}", remedy) from error
    db.execute("set timezone = 'UTC'; set enable_progress_bar = false")
    return db
