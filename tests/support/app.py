"""A support router, its model-written logs, and the steps that a user takes with them."""

import random
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import count, product

import pytest

import afterword
from afterword.settings.ingest import ReadOptions
from afterword.tasks.ingest.stage import ingest_paths
from afterword.tasks.run import recorded_run
from tests.support.fake_endpoint import copycat, fake_endpoint, is_for_writer
from tests.support.fast import is_fast
from tests.support.shortcuts import kept_open
from tests.support.workspaces import select, write_jsonl

TOPICS = {
    "cards": ["my new card has not arrived", "the card I ordered is still not here", "where is the card you posted"],
    "pin": ["I forgot my PIN", "my PIN is blocked after three tries", "how do I choose another PIN"],
    "rates": ["what is the exchange rate for yen", "the currency rate looks wrong", "which rate converts my euros"],
    "loans": ["can I borrow money for a house", "how do I apply for a mortgage", "what interest is on a home loan"],
}
_OPENINGS = ["", "Hello, ", "Quick question: ", "Sorry to bother you, but ", "Urgent: ", "Good morning, "]
_CLOSINGS = ["", ", please help", ", and I travel tomorrow", ", it has been a week", ", my partner asked"]


def queries(topic, number, *, skip=0):
    every = ["".join(parts) for parts in product(_OPENINGS, TOPICS[topic], _CLOSINGS)]
    random.Random(topic).shuffle(every)
    return every[skip : skip + number]


def rated(per_topic, *, skip=0, topics=TOPICS, answer=None, **fields):
    """Rows in a fixed shuffled order, each answered with its topic unless `answer` is given."""
    rows = [
        {"query": query, "response": answer or topic, "score": 1, **fields}
        for topic in topics
        for query in queries(topic, per_topic, skip=skip)
    ]
    random.Random(0).shuffle(rows)
    return rows


def corrected(topic, number, right, *, skip=0, **fields):
    return rated(number, skip=skip, topics=[topic], score=0, correction=right, **fields)


def knows_topics(request, rule='For loans, answer "mortgage desk".'):
    """A target that answers with the topic and heeds guidance but no example, and a writer that writes `rule`."""
    if is_for_writer(request):
        return rule
    last = request["messages"][-1]["content"]
    known = (topic for topic, asked in TOPICS.items() if any(query in last for query in asked))
    return copycat(request) if "<guidance>" in last else next(known, "no idea")


def embeddings(request):
    rows = [{"index": number, "embedding": _embedding(text)} for number, text in enumerate(request["input"])]
    return {"object": "list", "model": "fake", "data": rows}


def encoder_settings(endpoint):
    return f'[encoder]\nmodel = "fake"\nbase_url = "{endpoint.url}"\n'


def _embedding(text):
    chance = random.Random(text)
    topics = [float(any(query in text for query in asked)) for asked in TOPICS.values()]
    return [*topics, *(chance.gauss(0, 0.1) for _ in range(28))]


@pytest.fixture
def app(request, workspace, endpoint, tmp_path, monkeypatch):
    """Mark a test `real_encoder` if it is about what is similar. A `fast` one loads no model, not even for names."""
    if is_fast(request.node):
        monkeypatch.setattr("afterword.tasks.learn.dataset.lexicons.find_names", lambda *_: {})
    with fake_endpoint() as encoder:
        encoder.reply = embeddings
        real = request.node.get_closest_marker("real_encoder") and not is_fast(request.node)
        application = App(workspace, endpoint, tmp_path, None if real else encoder)
        application.configure()
        yield application


class App:
    """`encoder` is a hosted encoder that knows the log's topics. Without one, the app loads the default model."""

    def __init__(self, workspace, endpoint, folder, encoder=None):
        self.workspace = workspace
        self.endpoint = endpoint
        self.encoder = encoder
        self._folder = folder
        self._numbers = count(1)

    def configure(self, toml="", *, target="", real_encoder=False):
        if self.encoder and not real_encoder:
            toml += encoder_settings(self.encoder)
        self.workspace.settings_file.write_text(f"{self.endpoint.settings(target)}[serving]\nint8 = false\n{toml}")

    def log(self, rows, *, public=False):
        """Ingest rows as newer than all before them. Returns their ids."""
        numbered = [(next(self._numbers), row) for row in rows]
        start = datetime(2026, 1, 1, tzinfo=UTC)
        full = [{"id": f"i{n}", "timestamp": (start + timedelta(minutes=n)).isoformat(), **row} for n, row in numbered]
        with kept_open(self.workspace), recorded_run(self.workspace, "ingest") as run:
            path = write_jsonl(self._folder / f"log-{numbered[0][0]}.jsonl", full)
            ingest_paths(run, [str(path)], ReadOptions(public=public))
        return [row["id"] for row in full]

    def optimize(self, budget=0, **options):
        from afterword.flows.optimize import optimize  # Prefect takes seconds to import.

        with kept_open(self.workspace), recorded_run(self.workspace, "optimize") as run:
            return optimize(replace(run, budget=budget), **options)

    def load(self):
        return afterword.load(self.workspace.root, strict=True)

    def contexts(self, query, kind="example", **options):
        with self.load() as aw:
            return [context for context in aw.compose(query, **options).contexts if context.kind == kind]

    def answer(self, query, **options):
        """The best example's answer."""
        return next((context.response for context in self.contexts(query, **options)), None)

    def sql(self, query, *parameters):
        return select(self.workspace, query, parameters)
