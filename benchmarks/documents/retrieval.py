"""Recall in five passages and 750 words: with no feedback, with each technique, and after learning from outcomes.

Defaults were chosen on the first half of the questions. On COVID-QA a hit covers the middle of the answer; on MuSiQue
recall is the share of the supporting paragraphs. Outcomes come from a simulated reader, who answers rightly when a
served chunk holds the answer. LlamaIndex's default chunks are longer than the encoder reads, so its arm with 256-token
chunks is the fairer one.
"""

import argparse
import json
import subprocess
from collections.abc import Mapping
from dataclasses import replace

from afterword.retrieval.documents.ranking import SIGNALS
from afterword.tasks.grading.intervals import mean_interval
from benchmarks.common import CACHE
from benchmarks.documents.arms import interaction, rankings, read_out, searched, taught, untaught
from benchmarks.documents.baselines import baseline_rankings
from benchmarks.documents.corpora import Corpus, Passage, Rankings, covid_qa, musique

TECHNIQUES = {
    "BM25 on Afterword's chunks and terms": {"weights": dict.fromkeys(SIGNALS, 0) | {"bm25": 1}, "diversity": 0},
    "Afterword, default": {},
    "Afterword, hops = 1": {"hops": 1},
    "Afterword, diversity = 0": {"diversity": 0},
    'Afterword, expansion = "parts"': {"expansion": "parts"},
}
SERVED = 3


def llama_index(python: str | None) -> dict[str, dict[str, Rankings]]:
    """Kept between runs, since its search is slow."""
    path = CACHE / "documents" / "llama-index.json"
    if python:
        path.write_bytes(subprocess.check_output([python, "-m", "benchmarks.documents.llama"]))
    return {
        corpus: {name: [[Passage(*each) for each in found] for found in ranked] for name, ranked in arms.items()}
        for corpus, arms in json.loads(path.read_bytes() if path.exists() else "{}").items()
    }


def after_feedback(corpus: Corpus) -> dict[str, Rankings]:
    """The tuning half is logged and rated, so only the test half's figures mean anything."""
    asked, arms = corpus.questions[: corpus.tuning], {}
    served = searched(untaught(corpus.documents.values()), asked, SERVED)
    for name, corrects in (("ratings", False), ("ratings and corrections", True)):
        log = [interaction(q, c, read_out(q, c), corrects=corrects) for q, c in zip(asked, served, strict=True)]
        index = taught(corpus.documents.values(), log)
        arms[f"Afterword, after {name}"] = rankings(index, corpus.questions)
    arms["  the learned weights alone"] = rankings(replace(index, experience=None), corpus.questions)
    return arms


def report(corpus: Corpus, arms: Mapping[str, Rankings], against: str) -> None:
    test = slice(corpus.tuning, None)
    base = corpus.recalls(arms[against])[test]
    print(f"\n{corpus.name}: all {len(corpus.questions)} questions | the test half | its lead over {against}")
    for name, ranked in arms.items():
        recalls = corpus.recalls(ranked)
        whole = "     " if "after" in name or "learned" in name else f"{recalls.mean():.3f}"
        print(f"{name:42} {whole} | {recalls[test].mean():.3f} | {mean_interval(recalls[test] - base):+.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llama-index", metavar="PYTHON", help="a Python with Afterword and llama-index-core")
    parser.add_argument("--no-feedback", action="store_true", help="leave out the arms that learn")
    arguments = parser.parse_args()
    llama = llama_index(arguments.llama_index)
    for corpus, against in ((covid_qa(), "BM25"), (musique(), "dense")):
        arms = baseline_rankings(corpus) | llama.get(corpus.name, {})
        for name, settings in TECHNIQUES.items():
            arms[name] = rankings(untaught(corpus.documents.values(), **settings), corpus.questions)
        if against == "BM25" and not arguments.no_feedback:
            arms |= after_feedback(corpus)
        report(corpus, arms, against)


if __name__ == "__main__":
    main()
