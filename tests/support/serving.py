import shutil
import threading
from contextlib import ExitStack

import pytest

import afterword
from afterword.storage.workspace import Workspace
from tests.support.desk import DESK
from tests.support.servers import eventually, free_port
from tests.support.upstream import scripted_model
from tests.support.workspaces import publish


@pytest.fixture
def load(workspace):
    """Open the test's workspace, or another source, until the test ends."""
    with ExitStack() as stack:
        yield lambda source=workspace.root, **options: stack.enter_context(afterword.load(source, **options))


@pytest.fixture(scope="session")
def desk_artifacts(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("desk"))
    publish(workspace, DESK)
    return workspace.artifacts


@pytest.fixture
def desk(workspace, desk_artifacts):
    """The support desk, published in the test's workspace as v0001."""
    shutil.copytree(desk_artifacts, workspace.artifacts)


@pytest.fixture
def aw(desk, load):
    return load(strict=True)


@pytest.fixture(autouse=True)
def no_keys(monkeypatch):
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "AFTERWORD_API_KEY", "AFTERWORD_TRUSTED_KEY"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def model():
    with scripted_model() as server:
        yield server


@pytest.fixture
def serve(workspace):
    """Start the server in a thread, and return it with its `.url` and `.stop()`."""
    import uvicorn

    from afterword.server.access import Keys
    from afterword.server.app import create_app

    with ExitStack() as stack:

        def start(upstream=None, *, key=None, trusted=None, port=None, moderate=None):
            app, port = create_app(workspace, Keys(key, trusted), upstream, None, moderate), port or free_port()
            server = uvicorn.Server(uvicorn.Config(app, port=port, log_config=None, ws="none"))
            thread = threading.Thread(target=server.run)

            def stop():
                server.should_exit = True
                thread.join()

            server.url, server.stop = f"http://127.0.0.1:{port}", stop
            thread.start()
            stack.callback(stop)
            eventually(lambda: server.started)
            return server

        yield start
