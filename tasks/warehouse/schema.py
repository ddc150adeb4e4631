"""Bring a warehouse up to date: apply the missing migrations and rebuild the views."""

import re
from dataclasses import dataclass
from graphlib import TopologicalSorter

from afterword.core.errors import AfterwordError
from afterword.core.hashing import digest
from afterword.sql import sql_files
from afterword.tasks.warehouse.partitions.tables import create_views
from afterword.tasks.warehouse.statements import Connection, literal

_BOOKKEEPING = """
create schema if not exists store;
create table if not exists store.migrations (name varchar not null, applied_at timestamptz not null);
create table if not exists store.models (fingerprint varchar not null);
"""


@dataclass(frozen=True)
class Model:
    """A view. Its file opens with comment lines on its grain, then one `-- @column meaning` per column."""

    name: str
    select: str

    @property
    def description(self) -> str:
        header = re.match(r"(?:-- (?!@).*\n)*", self.select)
        return " ".join(line[3:] for line in header[0].splitlines()) if header else ""

    @property
    def columns(self) -> dict[str, str]:
        return dict(re.findall(r"^-- @(\w+) +(.+)$", self.select, re.MULTILINE))


def models() -> list[Model]:
    return [Model(name, select) for name, select in sql_files("models").items()]


def upgrade(db: Connection) -> None:
    """All in one transaction, so that a crash leaves the earlier format whole."""
    db.begin()
    db.execute(_BOOKKEEPING)
    for name in pending_migrations(db):
        db.execute(sql_files("migrations")[name])
        db.execute("insert into store.migrations values (?, now())", [name])
    fingerprint = digest(sql_files("models"), list(sql_files("migrations")))
    if db.execute("select fingerprint from store.models").fetchall() != [(fingerprint,)]:
        create_views(db)
        _create_models(db)
        db.execute("delete from store.models; insert into store.models values (?)", [fingerprint])
    db.commit()


def pending_migrations(db: Connection) -> list[str]:
    """Refuses a warehouse that has migrations which this release does not know."""
    applied = {name for (name,) in db.execute("select name from store.migrations").fetchall()}
    if unknown := sorted(applied - sql_files("migrations").keys()):
        raise AfterwordError(
            f"The warehouse was written by a newer Afterword (it has migration {unknown[-1]}). It is left unchanged.",
            "Upgrade Afterword to use it.",
        )
    return [name for name in sql_files("migrations") if name not in applied]


def _create_models(db: Connection) -> None:
    """Models read the private tables, and other views as `main.<view>`, which are created first."""
    by_name = {model.name: model for model in models()}
    needs = {name: re.findall(r"\bmain\.(\w+)", model.select) for name, model in by_name.items()}
    for name in TopologicalSorter(needs).static_order():
        model = by_name[name]
        db.execute(f'create or replace view main."{name}" as\n{model.select}')
        db.execute(f'comment on view main."{name}" is {literal(model.description)}')
        for column, meaning in model.columns.items():
            db.execute(f'comment on column main."{name}"."{column}" is {literal(meaning)}')
