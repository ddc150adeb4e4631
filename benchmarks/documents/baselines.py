"""Dense search, BM25 and their fixed fusions, over windows of 150 words. They share no ranking code with Afterword."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer

from afterword.retrieval.encoder import Vectors
from benchmarks.documents.corpora import PASSAGES, WORDS_PER_PASSAGE, Corpus, Passage, Rankings, shared_embedder


def baseline_rankings(corpus: Corpus) -> dict[str, Rankings]:
    passages, texts = zip(*_windows(corpus), strict=True)
    questions, embedder = [question.text for question in corpus.questions], shared_embedder()
    dense, lexical = embedder.queries(questions) @ embedder.passages(texts).T, bm25(texts, questions)
    arms = {
        "dense": dense,
        "BM25": lexical,
        "rank fusion": sum(1 / (61 + (-scores).argsort().argsort()) for scores in (dense, lexical)),
        "sum of standardised scores": sum(map(_standardised, (dense, lexical))),
    }
    return {
        name: [[passages[row] for row in best] for best in (-scores).argsort()[:, :PASSAGES]]
        for name, scores in arms.items()
    }


def _windows(corpus: Corpus) -> Iterator[tuple[Passage, str]]:
    """A corpus that comes as paragraphs keeps them whole, each under its title."""
    for key, document in corpus.documents.items():
        if not corpus.questions[0].needs[0].end:
            yield Passage(key, 0, len(document.text)), f"{document.title}\n{document.text}"
            continue
        starts = [word.start() for word in re.finditer(r"\S+", document.text)][::WORDS_PER_PASSAGE]
        for start, end in zip(starts, [*starts[1:], len(document.text)], strict=True):
            yield Passage(key, start, end), document.text[start:end]


def bm25(texts: Sequence[str], questions: list[str], k1: float = 1.5, b: float = 0.75) -> Vectors:
    words = CountVectorizer(token_pattern=r"\w+")
    counts = words.fit_transform(texts).tocoo().astype(np.float32)
    lengths, having = np.bincount(counts.row, counts.data, len(texts)), np.bincount(counts.col)
    idf = np.log(1 + (len(texts) - having + 0.5) / (having + 0.5))
    counts.data *= idf[counts.col] * (k1 + 1) / (counts.data + k1 * (1 - b + b * lengths[counts.row] / lengths.mean()))
    return (words.transform(questions) @ counts.T).toarray()


def _standardised(scores: Vectors) -> Vectors:
    return (scores - scores.mean(axis=1, keepdims=True)) / (scores.std(axis=1, keepdims=True) + 1e-9)
