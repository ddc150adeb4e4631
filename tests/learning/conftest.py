import pytest

from tests.fake_endpoint import fake_endpoint
from tests.learning.app import App


@pytest.fixture
def endpoint():
    with fake_endpoint() as server:
        yield server


@pytest.fixture
def app(workspace, endpoint, tmp_path):
    application = App(workspace, endpoint, tmp_path)
    application.configure()
    return application
