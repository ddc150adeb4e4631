"""Open the warehouse. Writers take turns on a private file; readers get a snapshot of it."""

import shutil
from collections.abc import Iterator, Sequence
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
from afterword.tasks.warehouse.schema import pending_migrations, upgrade

Connection = duckdb.DuckDBPyConnection

# A fixed storage version lets analysts open the snapshot with an older DuckDB.
_CONFIG: dict[str, Any] = {"storage_compatibility_version": "v1.2.0", "autoinstall_known_extensions": False}
_FRESH_SNAPSHOT = "Run `afterword credit` to write a fresh snapshot."


def private_file(workspace: Workspace) -> Path:
    return workspace.state / "private.duckdb"


@contextmanager
def open_warehouse(
    workspace: Workspace, *, holder: str, snapshot: bool = False, rewrite: bool = False
) -> Iterator[Connection]:
    """Hold the write lock and yield an up-to-date connection; with `snapshot`, publish one afterwards.

    A file keeps deleted rows in its free blocks; `rewrite` ends by replacing it with a copy of the live ones.
    Leave the block before model work, so that a long run blocks no ingest.
    """
    path = private_file(workspace)
    with locked(workspace, "warehouse", holder=holder):
        note_origin(workspace)
        if not path.exists():
            _drop_logs(path)
            if workspace.snapshot.exists():
                _copy(workspace.snapshot, path)
        with _connect(path, read_only=False) as db:
            upgrade(db)
            yield db
            if snapshot or rewrite:
                db.execute("checkpoint")
        if rewrite:
            _rewrite(path)
            _drop_scratch(path)
            _drop_scratch(workspace.snapshot)
        if snapshot:
            _copy(path, workspace.snapshot)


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
                db.execute(f"attach {_quoted(workspace.snapshot)} as warehouse (read_only); use warehouse")
            except duckdb.Error as error:
                raise AfterwordError(f"Cannot open {workspace.snapshot}: {error}", _FRESH_SNAPSHOT) from error
            if pending_migrations(db):
                folder = Path(scratch.enter_context(TemporaryDirectory(prefix="afterword-")))
                copy = shutil.copyfile(workspace.snapshot, folder / "upgraded.duckdb")
                db.execute(f"attach {_quoted(copy)} as upgraded; use upgraded; detach warehouse")
                upgrade(db)
        else:
            upgrade(db)
        yield db


@contextmanager
def transaction(db: Connection, *, keep: bool = True) -> Iterator[None]:
    """Without `keep`, the block's writes are undone even if it succeeds."""
    db.begin()
    try:
        yield
    except BaseException:
        db.rollback()
        raise
    db.execute("commit" if keep else "rollback")


def records(db: Connection, query: str, parameters: Sequence[Any] | dict[str, Any] = ()) -> list[dict[str, Any]]:
    result = db.execute(query, parameters)
    columns = [column[0] for column in result.description]
    return [dict(zip(columns, row, strict=True)) for row in result.fetchall()]


def count(db: Connection, query: str, *parameters: Any) -> int:
    [(number,)] = db.execute(query, parameters or None).fetchall()
    return int(number)


def set_variables(db: Connection, **values: Any) -> None:
    """Steps with several statements cannot take parameters, so they read variables."""
    for name, value in values.items():
        db.execute(f"set variable {name} = ?", [value])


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


def _rewrite(path: Path) -> None:
    with replacing(path) as scratch, _connect(scratch, read_only=False) as db:
        upgrade(db)
        db.execute(f"attach {_quoted(path)} as old (read_only)")
        tables = "select table_name from duckdb_tables() where database_name = 'old' and schema_name = 'store'"
        with transaction(db):
            for (table,) in db.execute(tables).fetchall():
                db.execute(f'delete from store."{table}"; insert into store."{table}" by name from old.store."{table}"')
        db.execute("detach old; checkpoint")


def _quoted(path: Path) -> str:
    """ATTACH takes no parameters."""
    return "'" + str(path).replace("'", "''") + "'"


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
