"""How well documents are retrieved for labelled steps, and how faithful the answers are to them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from afterword.core.contexts import Context
from afterword.core.steps import Step
from afterword.retrieval.documents.citing import cite
from afterword.retrieval.encoder import Embed
from afterword.retrieval.query import Query, embed_conversations
from afterword.retrieval.retriever import Retriever
from afterword.tasks.learn.replay import Trial

RELEVANT = "relevant"
"""The key in a step's metadata that lists what should be found: ids of documents or chunks, or quotations."""


@dataclass(frozen=True)
class Retrieval:
    """Means over the `queries` that have labels, each on its first `k` chunks."""

    k: int
    queries: int
    recall: float
    mrr: float
    ndcg: float


def ranking_scores(found: Sequence[Context], relevant: Sequence[str], k: int) -> tuple[float, float, float]:
    """Recall, reciprocal rank and nDCG. A label gains once, at the first chunk that meets it."""
    labels = set(relevant)
    firsts = (next((n for n, chunk in enumerate(found[:k], 1) if _meets(chunk, label)), 0) for label in labels)
    ranks = sorted(filter(None, firsts))
    # Labels that one chunk meets together take the following ranks, so that nDCG stays within 1.
    spread: list[int] = []
    for rank in ranks:
        spread.append(max(rank, spread[-1] + 1 if spread else 0))
    gained, ideal = ([r for r in each if r <= k] for each in (spread, range(1, len(labels) + 1)))
    return len(ranks) / len(labels), 1 / ranks[0] if ranks else 0.0, _discounted(gained) / _discounted(ideal)


def retrieval(retriever: Retriever, embed: Embed, steps: Sequence[Step], k: int) -> Retrieval | None:
    labelled, index = [step for step in steps if step.metadata.get(RELEVANT)], retriever.indexes.get("document")
    if not labelled:
        return None
    scores = []
    for step, vector in zip(labelled, embed_conversations(embed, [c.messages for c in labelled]), strict=True):
        found = index.search(Query(step.query, vector, step.asker, step.messages), k) if index else []
        scores.append(ranking_scores(found, step.metadata[RELEVANT], k))
    return Retrieval(k, len(labelled), *map(fmean, zip(*scores, strict=True)))


def faithfulness(trials: Sequence[Trial], answers: Sequence[str], embed: Embed, min_support: float) -> float | None:
    """The mean share of an answer's statements that its sources support, over those that had sources and made any."""
    shares = []
    for trial, answer in zip(trials, answers, strict=True):
        if sources := [context for context in trial.contexts if context.kind == "document"]:
            citations = cite(sources, trial.step.query, answer, embed, min_support)
            if any(sentence.supported is not None for sentence in citations.sentences):
                shares.append(citations.faithfulness)
    return fmean(shares) if shares else None


def _meets(chunk: Context, label: str) -> bool:
    words = label.casefold().split()
    quoted = len(words) > 2 and " ".join(words) in " ".join(chunk.text.casefold().split())
    return quoted or label in (chunk.id, *chunk.sources, chunk.details.get("source"))


def _discounted(ranks: Sequence[int]) -> float:
    return sum(1 / math.log2(rank + 1) for rank in ranks)
