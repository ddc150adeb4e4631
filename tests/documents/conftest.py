from contextlib import ExitStack

import pytest

import afterword
from tests.support.handbook import HANDBOOK, add_documents, publish_documents, update
from tests.support.shortcuts import kept_open


@pytest.fixture
def workspace(workspace):
    with kept_open(workspace):
        yield workspace


@pytest.fixture
def indexed(workspace, new_run):
    """Index documents under the given lines of the [documents] table."""

    def index(texts=HANDBOOK, toml="", **fields):
        add_documents(workspace, texts, **fields)
        return update(new_run(f"[documents]\n{toml}")).index

    return index


@pytest.fixture
def served(workspace, new_run):
    """Publish documents, and load the workspace until the test ends."""
    with ExitStack() as stack:

        def serve(texts=HANDBOOK, toml="", **options):
            add_documents(workspace, texts)
            publish_documents(new_run(toml))
            return stack.enter_context(afterword.load(workspace.root, strict=True, **options))

        yield serve
