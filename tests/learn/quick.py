"""An app whose hosted encoder knows the test log's topics. Its artifacts hold no model, so they are quick to write."""

import random

import pytest

from tests.fake_endpoint import fake_endpoint
from tests.learn.app import TOPICS, App


class QuickApp(App):
    def configure(self, toml="", *, real_encoder=False):
        super().configure(toml + ("" if real_encoder else encoder_settings(self.encoder)))


@pytest.fixture(name="app")
def quick_app(workspace, tmp_path):
    """Import it to make it `app`, in tests that are about keeping records and not about what is similar."""
    with fake_endpoint() as endpoint, fake_endpoint() as encoder:
        application = QuickApp(workspace, endpoint, tmp_path)
        application.encoder, encoder.reply = encoder, embeddings
        application.configure()
        yield application


def embeddings(request):
    rows = [{"index": number, "embedding": _embedding(text)} for number, text in enumerate(request["input"])]
    return {"object": "list", "model": "fake", "data": rows}


def encoder_settings(endpoint):
    return f'[encoder]\nmodel = "fake"\nbase_url = "{endpoint.url}"\n'


def _embedding(text):
    chance = random.Random(text)
    topics = [float(any(query in text for query in asked)) for asked in TOPICS.values()]
    return [*topics, *(chance.gauss(0, 0.1) for _ in range(28))]
