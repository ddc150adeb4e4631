from contextlib import ExitStack

import pytest

import afterword
from tests.serving.support import DESK
from tests.support import publish


@pytest.fixture
def load(workspace):
    """Open the test's workspace, or another source, until the test ends."""
    with ExitStack() as stack:
        yield lambda source=workspace.root, **options: stack.enter_context(afterword.load(source, **options))


@pytest.fixture
def aw(workspace, load):
    publish(workspace, DESK)
    return load(strict=True)
