import pytest

from tests.fake_endpoint import fake_endpoint
from tests.learning.app import App
from tests.operations.encoder import embeddings, encoder_settings


class QuickApp(App):
    def configure(self, toml="", *, real_encoder=False):
        super().configure(toml + ("" if real_encoder else encoder_settings(self.encoder)))


@pytest.fixture
def app(workspace, tmp_path):
    with fake_endpoint() as endpoint, fake_endpoint() as encoder:
        application = QuickApp(workspace, endpoint, tmp_path)
        application.encoder, encoder.reply = encoder, embeddings
        application.configure()
        yield application
