"""A hosted encoder that knows the test log's topics. Its artifacts hold no model, so they are quick to write."""

import random

from tests.learning.app import TOPICS


def embeddings(request):
    rows = [{"index": number, "embedding": _embedding(text)} for number, text in enumerate(request["input"])]
    return {"object": "list", "model": "fake", "data": rows}


def encoder_settings(endpoint):
    return f'[encoder]\nmodel = "fake"\nbase_url = "{endpoint.url}"\n'


def _embedding(text):
    chance = random.Random(text)
    topics = [float(any(query in text for query in asked)) for asked in TOPICS.values()]
    return [*topics, *(chance.gauss(0, 0.1) for _ in range(28))]
