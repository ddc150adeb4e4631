import logging
import os
import ssl
from contextlib import nullcontext
from functools import cache

import pytest
from hypothesis import settings

from afterword.cli.main import main
from afterword.settings.reading import read_settings
from afterword.storage.workspace import Workspace
from afterword.tasks.run import Run
from tests.support.fake_endpoint import fake_endpoint
from tests.support.servers import transformers_server
from tests.support.shortcuts import kept_open_if_any, remember_models
from tests.support.workspaces import Result

pytest_plugins = [
    f"tests.support.{name}" for name in ("fast", "app", "buckets", "prefect_server", "serving", "traffic")
]

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")
os.environ.pop("AFTERWORD_WORKSPACE", None)
# Tests run side by side, and threads that spin while they wait would take the cores from one another.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

# Each starts once, because one worker takes all the tests that use it.
_SERVERS = ("prefect_server", "chat_server")
# Few tests, but long ones: started last, they would leave a worker idle.
_FIRST = (*_SERVERS, "tests/manual/test_docs.py", "tests/test_install.py", "tests/flows/test_crashes.py")
# Not `forget`, which replaces the warehouse's file.
_MANY_OPENINGS = [(command,) for command in ("ingest", "credit", "review", "eval", "rollback", "promote")]


def pytest_addoption(parser):
    parser.addoption("--partitioned", action="store_true", help="give every warehouse partitions from its first row")


@pytest.fixture(autouse=True)
def partitioned_on_request(request):
    if request.config.getoption("--partitioned"):
        request.getfixturevalue("partitioned")


@pytest.fixture
def partitioned(monkeypatch):
    monkeypatch.setattr("afterword.tasks.warehouse.partitions.flushing.HOT_ROWS", 0)


def _group(item):
    return next((name for name in _SERVERS if name in item.fixturenames), item.nodeid.partition("::")[0])


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        item.add_marker(pytest.mark.xdist_group(_group(item)))
    items.sort(key=lambda item: _FIRST.index(_group(item)) if _group(item) in _FIRST else len(_FIRST))


@pytest.fixture(scope="session", autouse=True)
def remembered_work():
    with pytest.MonkeyPatch.context() as patch:
        remember_models(patch)
        # Each new HTTP client would read the machine's certificates again.
        patch.setattr(ssl, "create_default_context", cache(ssl.create_default_context))
        yield


@pytest.fixture
def endpoint():
    with fake_endpoint() as server:
        yield server


@pytest.fixture
def workspace(tmp_path):
    root = tmp_path / "workspace"
    root.mkdir()
    return Workspace(root)


@pytest.fixture
def new_run(workspace):
    """Start an unrecorded run, after writing `toml` as the settings if it is given."""

    def start(toml=None):
        if toml is not None:
            workspace.settings_file.write_text(toml)
        return Run("test-run", "test", workspace, read_settings(workspace))

    return start


@pytest.fixture
def cli(workspace, capsys):
    """Run the command line on the test's workspace, in this process."""

    def call(*arguments):
        capsys.readouterr()
        try:
            with kept_open_if_any(workspace) if arguments[:1] in _MANY_OPENINGS else nullcontext():
                code = main([*map(str, arguments), "--workspace", str(workspace.root)])
        except SystemExit as stop:
            code = stop.code
        return Result(code, *capsys.readouterr())

    yield call
    logging.getLogger("afterword").handlers.clear()


@pytest.fixture(scope="session")
def chat_server(tmp_path_factory):
    """A real OpenAI-compatible server on loopback, with `.base_url` and `.model`."""
    with transformers_server(tmp_path_factory.mktemp("chat-server") / "log") as server:
        yield server
