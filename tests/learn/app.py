"""A support router, its model-written logs, and the steps that a user takes with them."""

import random
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import count, product

import afterword
from afterword.flows.optimize import optimize
from afterword.settings.ingest import ReadOptions
from afterword.tasks.ingest.stage import ingest_paths
from afterword.tasks.run import recorded_run
from tests.shortcuts import kept_open
from tests.support import select, write_jsonl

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


class App:
    def __init__(self, workspace, endpoint, folder):
        self.workspace = workspace
        self.endpoint = endpoint
        self._folder = folder
        self._numbers = count(1)

    def configure(self, toml=""):
        self.workspace.settings_file.write_text(f"{self.endpoint.settings()}[serving]\nint8 = false\n{toml}")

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
