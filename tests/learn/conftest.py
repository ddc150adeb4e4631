import pytest

from tests.learn.app import App


@pytest.fixture
def app(workspace, endpoint, tmp_path):
    application = App(workspace, endpoint, tmp_path)
    application.configure()
    return application
