"""The time of `compose` over 100,000 chunks, hybrid beside dense alone, taking turns on the same queries."""

import time

import numpy as np

from afterword.core.contexts import Context
from afterword.core.sentences import sentence_spans
from afterword.retrieval.encoder import Vectors, normalise
from afterword.retrieval.index import ContextIndex, Entry
from afterword.settings.documents import DocumentSettings
from afterword.tasks.documents.chunking import Chunked, Document
from afterword.tasks.documents.indexing import build_index
from benchmarks.documents.arms import serving, untaught
from benchmarks.documents.corpora import covid_qa, musique, shared_embedder

CHUNKS = 100_000
PER_DOCUMENT = 20
QUERIES = 600


def spliced() -> tuple[Chunked, Vectors]:
    """Each chunk joins the halves of two real ones, and has their mean vector, which spares embedding them all."""
    real = untaught([*covid_qa().documents.values(), *musique().documents.values()])
    halves = []
    for chunk in real.contexts:
        spans = sentence_spans(chunk.text)
        halves.append((chunk.text[: spans[len(spans) // 2][0]], chunk.text[spans[len(spans) // 2][0] :]))
    pairs = np.random.default_rng(0).integers(len(real), size=(CHUNKS, 2))
    chunked = []
    for number, rows in enumerate(pairs.reshape(-1, PER_DOCUMENT, 2).tolist()):
        document = Document(f"d{number}", "", real.contexts[rows[0][0]].details["title"])
        texts, details = [halves[first][0] + halves[second][1] for first, second in rows], {"title": document.title}
        chunks = [
            Context(f"{document.id}-{place}", "document", text, sources=(document.id,), details=details)
            for place, text in enumerate(texts)
        ]
        chunked.append((document, chunks))
    return chunked, normalise(real.collection.vectors.matrix[pairs].sum(axis=1))


def main() -> None:
    chunked, vectors = spliced()
    started = time.process_time()
    hybrid = build_index(chunked, shared_embedder(), DocumentSettings(), vectors=vectors)
    print(f"Built the hybrid index of {len(hybrid):,} chunks in {time.process_time() - started:.0f} s of CPU")
    dense = ContextIndex.build([Entry(chunk, v[None]) for chunk, v in zip(hybrid.contexts, vectors, strict=True)])
    times: dict[str, list[float]] = {"dense": [], "hybrid": []}
    with serving(dense) as alone, serving(hybrid) as both:
        for question in covid_qa().test[:QUERIES]:
            for name, aw in (("dense", alone), ("hybrid", both)):
                started = time.perf_counter()
                assert aw.compose(question.text).version
                times[name].append(1000 * (time.perf_counter() - started))
    figures = {name: np.percentile(taken, [50, 95]) for name, taken in times.items()}
    for name, (median, slow) in figures.items():
        print(f"{name:8} median {median:.2f} ms, p95 {slow:.2f} ms")
    print("ratio    median {:.2f}, p95 {:.2f}".format(*(figures["hybrid"] / figures["dense"])))


if __name__ == "__main__":
    main()
