"""What the cross-encoder and the resolving of follow-ups are worth."""

import json
import re
import time
from dataclasses import replace

import numpy as np

from afterword.retrieval.query import Query, embed_conversations
from afterword.tasks.grading.intervals import mean_interval
from benchmarks.common import DATA
from benchmarks.documents.arms import rankings, untaught
from benchmarks.documents.corpora import covid_qa, musique

RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
RERANKED_QUESTIONS = 100


def reranking() -> None:
    for corpus in (covid_qa(), musique()):
        corpus = replace(corpus, questions=corpus.test[:RERANKED_QUESTIONS])
        index = untaught(corpus.documents.values(), reranker=RERANKER)
        plain, started = corpus.recalls(rankings(replace(index, reranker=None), corpus.questions)), time.process_time()
        reranked = corpus.recalls(rankings(index, corpus.questions))
        each = 1000 * (time.process_time() - started) / len(plain)
        print(f"{corpus.name}, {len(plain)} test questions: {plain.mean():.3f}; reranked {reranked.mean():.3f}", end="")
        print(f", {mean_interval(reranked - plain):+.3f}, at {each:.0f} ms a query")


def follow_ups() -> None:
    """MuSiQue's second steps refer to the first step's answer as #1, which becomes "it"."""
    corpus, chats, wanted, first_wanted = musique(), [], [], []
    for row in json.loads((DATA / "musique_sample" / "musique_train.json").read_bytes()):
        first, second = row["question_decomposition"][:2]
        if "#1" in second["question"]:
            turns = first["question"], first["answer"], re.sub("#1", "it", second["question"])
            roles = "user", "assistant", "user"
            chats.append([{"role": r, "content": t.replace(">>", "")} for r, t in zip(roles, turns, strict=True)])
            wanted.append(row["paragraphs"][second["paragraph_support_idx"]]["paragraph_text"])
            first_wanted.append(row["paragraphs"][first["paragraph_support_idx"]]["paragraph_text"])
    index = untaught(corpus.documents.values())
    arms = {
        "follow-ups alone": ([chat[-1:] for chat in chats], wanted),
        "follow-ups with their history": (chats, wanted),
        "opening questions alone": ([chat[:1] for chat in chats], first_wanted),
        "opening questions after another topic": (
            [[*chats[n - 1][:2], c[0]] for n, c in enumerate(chats)],
            first_wanted,
        ),
    }
    for name, (given, texts) in arms.items():
        vectors = embed_conversations(index.embed, given)
        found = [index.search(Query(c[-1]["content"], v, messages=c), 5) for c, v in zip(given, vectors, strict=True)]
        hits = [any(chunk.text in text for chunk in chunks) for chunks, text in zip(found, texts, strict=True)]
        print(f"{len(chats)} {name}: hit@5 {np.mean(hits):.3f}")


if __name__ == "__main__":
    follow_ups()
    reranking()
