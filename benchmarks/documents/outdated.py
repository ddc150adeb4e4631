"""Add undated, outdated copies of a tenth of COVID-QA's passages, and count how often one is served first."""

import random
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from afterword.core.contexts import Context
from afterword.retrieval.documents.index import DocumentIndex
from afterword.tasks.documents.chunking import Document
from afterword.tasks.grading.intervals import mean_interval
from benchmarks.documents.arms import interaction, read_out, searched, taught, untaught
from benchmarks.documents.corpora import Corpus, Passage, Question, covid_qa

SHARE = 0.1
OLD = "old-"
SERVED = 3
_OTHER_DIGITS = str.maketrans("0123456789", "3456789012")


def outdated_copies(corpus: Corpus) -> dict[str, tuple[Document, Passage]]:
    """In a copy, each labelled answer has other figures and two other words. Offsets stay as they were."""
    chance, words = random.Random(0), defaultdict(list)
    for word in sorted({word for each in corpus.documents.values() for word in re.findall(r"\b[a-z]+\b", each.text)}):
        words[len(word)].append(word)
    chunks, copies = list(untaught(corpus.documents.values()).contexts), {}
    for number, chunk in enumerate(chance.sample(chunks, int(SHARE * len(chunks)))):
        passage, text = Passage.of(chunk), chunk.text
        needs = sorted({need for question in corpus.questions for need in question.met(passage)})
        for start, end in [(max(n.start - passage.start, 0), n.end - passage.start) for n in needs] or [(0, 80)]:
            answer = text[start:end].translate(_OTHER_DIGITS)
            for word in sorted(re.findall(r"[A-Za-z]{3,15}", answer), key=len)[-2:]:
                answer = answer.replace(word, chance.choice(words[len(word)]))
            text = text[:start] + answer + text[end:]
        copies[f"{OLD}{number}"] = Document(f"{OLD}{number}", text, chunk.details["title"]), passage
    return copies


def misread(question: Question, chunks: Sequence[Context], copies: dict[str, tuple[Document, Passage]]) -> str:
    """The reader believes the first chunk that speaks to the question, outdated or not."""
    for chunk in chunks:
        copy, passage = copies.get(chunk.sources[0], (None, Passage.of(chunk)))
        for need in question.met(passage):
            start, end = max(need.start - passage.start, 0), need.end - passage.start
            return copy.text[start:end] if copy else question.answer
    return read_out(question, chunks)


def outdated_first(index: DocumentIndex, questions: Sequence[Question]) -> np.ndarray:
    return np.array(
        [any(c.sources[0].startswith(OLD) for c in found) for found in searched(index, questions, 1)], float
    )


def main() -> None:
    corpus = covid_qa()
    copies = outdated_copies(corpus)
    documents = [*corpus.documents.values(), *(copy for copy, _ in copies.values())]
    asked, before = corpus.questions[: corpus.tuning], untaught(documents)
    served, arms = searched(before, asked, SERVED), {}
    for name, corrects in (("ratings", False), ("ratings and corrections", True)):
        log = [interaction(q, c, misread(q, c, copies), corrects=corrects) for q, c in zip(asked, served, strict=True)]
        arms[name] = taught(documents, log)
        arms[f"{name}, default weights"] = replace(arms[name], learned={})
    for title, questions in (("new questions", corpus.test), ("the rated questions, asked again", asked)):
        base = outdated_first(before, questions)
        print(f"\n{len(copies)} copies; served first for {len(questions)} {title}\n{'no feedback':42} {base.sum():.0f}")
        for name, index in arms.items():
            first = outdated_first(index, questions)
            print(f"{name:42} {first.sum():.0f}, change in share {mean_interval(first - base):+.3f}")


if __name__ == "__main__":
    main()
