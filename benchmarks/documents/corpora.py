"""COVID-QA and the MuSiQue sample as documents and questions, and how a ranking is scored on them."""

import json
import random
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from afterword.core.contexts import Context
from afterword.settings.models import EncoderSettings
from afterword.storage.workspace import Workspace
from afterword.tasks.documents.chunking import Document
from afterword.tasks.models.embedder import Embedder
from benchmarks.common import CACHE, DATA

PASSAGES = 5
WORDS_PER_PASSAGE = 150


class Passage(NamedTuple):
    document: str
    start: int
    end: int

    @classmethod
    def of(cls, chunk: Context) -> "Passage":
        return cls(chunk.sources[0], chunk.details["start"], chunk.details["end"])


Rankings = Sequence[Sequence[Passage]]
"""For each question, its passages, best first."""


@dataclass(frozen=True)
class Question:
    id: str
    text: str
    answer: str
    needs: tuple[Passage, ...]
    """A retrieved passage meets a need if it covers the need's middle, or with `end` 0 if it is of that document."""

    def met(self, passage: Passage) -> set[Passage]:
        return {
            need
            for need in self.needs
            if need.document == passage.document
            and (not need.end or passage.start <= (need.start + need.end) // 2 < passage.end)
        }


@dataclass(frozen=True)
class Corpus:
    name: str
    documents: dict[str, Document]
    questions: list[Question]
    """Shuffled. Defaults were chosen on the first `tuning` of them; the rest are for reporting."""
    tuning: int

    @property
    def test(self) -> list[Question]:
        return self.questions[self.tuning :]

    def text(self, passage: Passage) -> str:
        return self.documents[passage.document].text[passage.start : passage.end]

    def recall(self, question: Question, ranking: Sequence[Passage]) -> float:
        """The share of the needs that the first five passages meet within 750 words: hit@5 where there is one."""
        met = {need for passage in self.within_budget(ranking) for need in question.met(passage)}
        return len(met) / len(question.needs)

    def recalls(self, rankings: Rankings) -> NDArray[np.float64]:
        return np.array([self.recall(*pair) for pair in zip(self.questions, rankings, strict=True)])

    def within_budget(self, ranking: Sequence[Passage]) -> Iterator[Passage]:
        left = PASSAGES * WORDS_PER_PASSAGE
        for passage in ranking[:PASSAGES]:
            ends = [word.end() for word in re.finditer(r"\S+", self.text(passage))][:left]
            if ends:
                yield passage._replace(end=passage.start + ends[-1])
            left -= len(ends)


def shared_embedder() -> Embedder:
    """One cache for every arm."""
    return Embedder(Workspace(CACHE / "documents"), EncoderSettings())


def covid_qa() -> Corpus:
    articles = json.loads((DATA / "covid_qa" / "200423_covidQA.json").read_bytes())["data"]
    documents, questions = {}, []
    for article in (paragraph for entry in articles for paragraph in entry["paragraphs"]):
        key, text = str(article["document_id"]), article["context"]
        documents[key] = Document(key, text, text.strip().partition("\n")[0].strip())
        for asked in article["qas"]:
            answer, stated = asked["answers"][0]["text"].strip(), asked["answers"][0]["answer_start"]
            start = min(
                (found.start() for found in re.finditer(re.escape(answer), text)), key=lambda at: abs(at - stated)
            )
            need = Passage(key, start, start + len(answer))
            questions.append(Question(str(asked["id"]), asked["question"].strip(), answer, (need,)))
    random.Random(0).shuffle(questions)
    return Corpus("COVID-QA", documents, questions, len(questions) // 2)


def musique() -> Corpus:
    folder = DATA / "musique_sample"
    paragraphs = json.loads((folder / "musique_train_corpus.json").read_bytes())
    documents = {f"p{n:04}": Document(f"p{n:04}", row["text"], row["title"]) for n, row in enumerate(paragraphs)}
    keys = {(document.title, document.text): key for key, document in documents.items()}
    questions = []
    for row in json.loads((folder / "musique_train.json").read_bytes()):
        support = [keys[each["title"], each["paragraph_text"]] for each in row["paragraphs"] if each["is_supporting"]]
        questions.append(Question(row["id"], row["question"], row["answer"], tuple(Passage(k, 0, 0) for k in support)))
    random.Random(0).shuffle(questions)
    return Corpus("MuSiQue", documents, questions, len(questions) // 2)
