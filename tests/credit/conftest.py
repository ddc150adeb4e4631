import pyarrow as pa
import pytest

from afterword.tasks.credit.stage import assign_credit
from afterword.tasks.warehouse.partitions.tables import writable
from afterword.tasks.warehouse.statements import records
from tests.support.shortcuts import kept_open


@pytest.fixture(scope="session")
def embeddings(tmp_path_factory):
    return tmp_path_factory.mktemp("embeddings")


class Desk:
    """A workspace that takes rows straight into its tables, and runs the credit stage on them."""

    def __init__(self, new_run):
        self._new_run = new_run

    def add(self, **tables):
        with self._new_run().warehouse() as db:
            for name, rows in tables.items():
                columns = {key: [row.get(key) for row in rows] for key in {key for row in rows for key in row}}
                db.register("fresh", pa.table(columns))
                db.execute(f"insert into {writable(name)} by name from fresh")
        return self

    def credit(self, toml=None, judge=None):
        return assign_credit(self._new_run(toml), judge)

    def rows(self, query):
        with self._new_run().warehouse() as db:
            return records(db, query)

    def pairs(self, query):
        return dict(row.values() for row in self.rows(query))

    def credits(self):
        return self.pairs("select interaction_id, credit from credits")

    def rewards(self):
        return self.pairs("select interaction_id, reward from rewards")


@pytest.fixture
def desk(workspace, new_run, embeddings):
    workspace.cache.symlink_to(embeddings)
    with kept_open(workspace):
        yield Desk(new_run)
