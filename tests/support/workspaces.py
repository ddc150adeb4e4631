"""Put rows and versions into a workspace, and read them back."""

import json
from dataclasses import dataclass
from pathlib import Path

import pytest

from afterword.retrieval.index import ContextIndex, Entry
from afterword.retrieval.retriever import Retriever
from afterword.settings.layout import Layout
from afterword.settings.reading import read_settings
from afterword.tasks.models.embedder import Embedder
from afterword.tasks.release.artifacts import add_version
from afterword.tasks.release.versions import serve_version
from afterword.tasks.warehouse.connection import open_warehouse
from afterword.tasks.warehouse.partitions.tables import writable
from tests.support.shortcuts import start_warehouse

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared"
needs_shared = pytest.mark.skipif(not SHARED.exists(), reason="the public data sets are not beside the checkout")


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def insert(workspace, table, rows):
    """Put rows straight into a private table."""
    start_warehouse(workspace)
    with open_warehouse(workspace, holder="test") as db:
        db.begin()
        for row in rows:
            columns = ", ".join(f'"{name}"' for name in row)
            db.execute(
                f"insert into {writable(table)} ({columns}) values ({', '.join('?' * len(row))})", [*row.values()]
            )
        db.commit()


def select(workspace, query, parameters=()):
    start_warehouse(workspace)
    with open_warehouse(workspace, holder="test") as db:
        return db.execute(query, parameters).fetchall()


def publish(workspace, contexts, layout=None):
    """Serve `contexts`, each found by its own text, as the next version."""
    embedder = Embedder(workspace, read_settings(workspace).encoder)
    entries = {}
    for context, vector in zip(contexts, embedder.queries([context.text for context in contexts]), strict=True):
        entries.setdefault(context.kind, []).append(Entry(context, vector[None]))
    indexes = {kind: ContextIndex.build(of_kind) for kind, of_kind in entries.items()}
    version = add_version(workspace, Retriever(indexes, layout or Layout()), embedder, gate="unverified")
    serve_version(workspace, version)
    return version
