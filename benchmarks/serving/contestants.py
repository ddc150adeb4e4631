"""One contestant in a process of its own: `contestants.py NAME PATH` loads it, then times the queries it is sent.

Each function imports what it needs, so that importing is timed, and so that DSPy can run in another environment.
"""

import json
import re
import sys
import time
from pathlib import Path

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
EXAMPLES = 4


def afterword(path):
    import afterword

    aw = afterword.load(path, strict=True)
    return lambda query: aw.compose(query).messages


def faiss(path):
    import faiss

    model, index = _model(), faiss.read_index(str(path / "index.faiss"))
    rows = json.loads((path / "rows.json").read_bytes())

    def compose(query):
        found = index.search(model.encode([query], normalize_embeddings=True), EXAMPLES)[1][0]
        return _messages([rows[row] for row in found], query)

    return compose


def dspy(path):
    import numpy as np

    import dspy  # isort: skip

    model, stored = _model(), np.load(path / "vectors.npy")
    rows = json.loads((path / "rows.json").read_bytes())
    examples = [dspy.Example(query=query, answer=answer).with_inputs("query") for query, answer in rows]
    # KNN embeds its whole training set whenever it starts. It is handed the stored vectors instead.
    knn = dspy.KNN(EXAMPLES, examples, vectorizer=lambda _: stored)
    knn.embedding = dspy.Embedder(model.encode, caching=False)
    return lambda query: _messages([(example.query, example.answer) for example in knn(query=query)], query)


def _model():
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(ENCODER, device="cpu", local_files_only=True)


def _messages(pairs, query):
    turns = [turn for pair in pairs for turn in zip(("user", "assistant"), pair, strict=True)]
    return [{"role": role, "content": content} for role, content in [*turns, ("user", query)]]


def clocks():
    """Processor time is there too because other work on the machine stretches it less than it does the wall clock."""
    return time.perf_counter(), time.process_time()


def since(started):
    return [now - then for now, then in zip(clocks(), started, strict=True)]


def main():
    started = clocks()
    compose = {"afterword": afterword, "faiss": faiss, "dspy": dspy}[sys.argv[1]](Path(sys.argv[2]))
    compose("A first query, which counts as loading.")
    print(json.dumps(since(started)), flush=True)
    for line in sys.stdin:
        seconds, full = [], 0
        for query in json.loads(line):
            started = clocks()
            messages = compose(query)
            seconds.append(since(started))
            full += len(messages) == 2 * EXAMPLES + 1
        assert full >= 0.8 * len(seconds), "A learned index abstains, but seldom."
        peak = int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6
        print(json.dumps({"seconds": seconds, "peak_mb": peak}), flush=True)


if __name__ == "__main__":
    main()
