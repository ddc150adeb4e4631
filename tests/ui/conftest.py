import shutil

import pytest
from bs4 import BeautifulSoup
from fastapi.testclient import TestClient

from afterword.storage.workspace import Workspace
from afterword.tasks.ops.review.storing import review_run
from afterword.tasks.warehouse.connection import open_warehouse
from afterword.ui.access import Access
from afterword.ui.app import create_app
from tests.support.app import App, embeddings
from tests.support.fake_endpoint import fake_endpoint
from tests.ui.sample import learn_sample


class Page(TestClient):
    """Nothing is stored in the background, so a test sees decisions while they wait, and says when they are stored."""

    def __init__(self, workspace, access=None):
        super().__init__(create_app(workspace, access or Access(), "Robin"), "http://127.0.0.1:8800")
        self.site = self.app.state.site

    def read(self, path, **parameters):
        """Once what it counts in the background is ready."""
        while (html := self.parsed(self.get(path, params=parameters or None))).select("[data-counting]"):
            self.site.figures.wait()
            self.site.comparison.wait()
        return html

    def send_form(self, path, status=200, back="/review", **fields):
        return self.parsed(self.post(path, data={"back": back, **fields}), status)

    def ids(self, path, **parameters):
        return [item["data-id"] for item in self.read(path, **parameters).select("[data-id]")]

    def undo(self, html, **options):
        return self.send_form("/undo", id=html.select_one("[data-decided] button")["value"], **options)

    def store(self):
        with review_run(self.site.workspace):
            pass

    def change(self, statement, *parameters):
        with open_warehouse(self.site.workspace, holder="test", snapshot=True) as db:
            db.execute(statement, parameters)

    def parsed(self, response, status=200):
        html = BeautifulSoup(response.text, "lxml")
        assert response.status_code == status, html.select("[role=alert]")
        return html


def skip_name_model(patch):
    patch.setattr("afterword.tasks.learn.dataset.lexicons.find_names", lambda *_: {})


@pytest.fixture(autouse=True)
def no_name_model(monkeypatch):
    skip_name_model(monkeypatch)


@pytest.fixture(scope="session")
def sample(tmp_path_factory):
    """The app whose workspace the tests copy, and the ids of its contexts by name."""
    folder = tmp_path_factory.mktemp("sample")
    (folder / "workspace").mkdir()
    with fake_endpoint() as endpoint, fake_endpoint() as encoder:
        encoder.reply = embeddings
        app = App(Workspace(folder / "workspace"), endpoint, folder, encoder)
        with pytest.MonkeyPatch.context() as patch:
            skip_name_model(patch)
            named = learn_sample(app)
        yield app, named


@pytest.fixture
def app(sample, workspace, tmp_path):
    original = sample[0]
    shutil.copytree(original.workspace.root, workspace.root, dirs_exist_ok=True)
    return App(workspace, original.endpoint, tmp_path, original.encoder)


@pytest.fixture
def named(sample):
    return sample[1]


@pytest.fixture
def open_page(workspace):
    pages = []
    yield lambda access=None: pages.append(Page(workspace, access)) or pages[-1]
    for page in pages:
        page.site.close()


@pytest.fixture
def page(app, open_page):
    return open_page()
