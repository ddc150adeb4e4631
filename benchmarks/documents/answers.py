"""The error rates of abstention and of citation, on COVID-QA's test half (or with --tuning, on the other).

For abstention, 29 papers are removed, and the rates are from before the model is called. For citation, a statement is a
question's own words and then a quoted answer, so freely worded ones will be flagged more often.
"""

import random
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from sklearn.metrics import roc_auc_score

from afterword.core.contexts import Context
from afterword.retrieval.documents.index import DocumentIndex
from afterword.serving.client import Afterword
from afterword.tasks.grading.intervals import mean_interval
from benchmarks.common import banking77
from benchmarks.documents.arms import searched, serving, untaught
from benchmarks.documents.corpora import Corpus, Passage, Question, covid_qa

REMOVED = 0.3
CITED_QUESTIONS = 300
_ASKING = re.compile(r"^(?:\w+ )?(?:what|which|who|where|when|why|how(?: many| much| long)?)\b ?", re.IGNORECASE)


def abstention(corpus: Corpus, questions: Sequence[Question]) -> None:
    removed = set(random.Random(0).sample(sorted(corpus.documents), int(REMOVED * len(corpus.documents))))
    index = untaught(document for key, document in corpus.documents.items() if key not in removed)
    gone = np.array([question.needs[0].document in removed for question in questions])
    unrelated = [query for query, _ in random.Random(0).sample(banking77("test"), 200)]
    with serving(index) as aw:
        answers = [aw.answer(text, generate=lambda _: "Yes.") for text in [*(q.text for q in questions), *unrelated]]
    abstained = np.array([answer.abstained for answer in answers])
    own = answers[: len(questions)]
    relevance = np.array([max((c.details["relevance"] for c in a.prompt.contexts), default=0) for a in own])
    cosine = np.array([index.collection.vectors.search(v, 1)[0][0] for v in index.embed([q.text for q in questions])])
    print(f"Abstention: {gone.sum()} questions lost their article, {(~gone).sum()} kept it")
    print(f"  AUC {roc_auc_score(~gone, relevance):.3f}; of the best cosine {roc_auc_score(~gone, cosine):.3f}")
    print(f"  abstained, article kept       {mean_interval(abstained[: len(gone)][~gone])}")
    print(f"  answered, article removed     {mean_interval(~abstained[: len(gone)][gone])}")
    print(f"  answered, a banking question  {mean_interval(~abstained[len(gone) :])}")
    for threshold in (0.3, 0.4, 0.45, 0.5, 0.55, 0.6):
        wrongly = (relevance[~gone] < threshold).mean(), (relevance[gone] >= threshold).mean()
        print(f"  answer_relevance = {threshold}: abstained though kept %.3f, answered though removed %.3f" % wrongly)


def statements(corpus: Corpus, question: Question, chance: random.Random) -> Iterator[tuple[str, str]]:
    """The question, which its annotator worded freely, is made a statement with the right answer or a wrong one."""

    def stated(answer: str) -> str:
        return f"{_ASKING.sub('', question.text).rstrip('? ')} {answer.rstrip('. ')}."

    yield "true", stated(question.answer)
    yield "source withheld", stated(question.answer)
    article = question.needs[0].document
    others = [q.answer for q in corpus.questions if q.needs[0].document == article and is_short(q)]
    if others := [answer for answer in others if answer not in question.answer and question.answer not in answer]:
        yield "another answer from the article", stated(chance.choice(others))
    if re.search(r"\b\d", question.answer):
        yield "figure changed", stated(re.sub(r"\b\d+", lambda n: str(int(n[0]) + 3), question.answer, count=1))


def is_short(question: Question) -> bool:
    return len(question.answer.split()) <= 25 and not re.search(r"[.?!]\s|\n|\[", question.answer)


def sources(index: DocumentIndex, question: Question, found: Sequence[Context], withheld: bool) -> list[Context]:
    others = [chunk for chunk in found if question.answer not in chunk.text and not question.met(Passage.of(chunk))]
    own = [] if withheld else [chunk for chunk in index.contexts if question.met(Passage.of(chunk))]
    return random.Random(question.id).sample(chosen := [*own, *others][:3], len(chosen))


def citation(corpus: Corpus, questions: Sequence[Question], index: DocumentIndex, aw: Afterword) -> None:
    questions, chance = [q for q in questions if is_short(q)][:CITED_QUESTIONS], random.Random(0)
    passed, right_chunk, right_span = defaultdict(list), [], []
    for question, found in zip(questions, searched(index, questions, 8), strict=True):
        prompt = aw.compose(question.text)
        for kind, statement in statements(corpus, question, chance):
            given = replace(prompt, contexts=sources(index, question, found, kind == "source withheld"))
            citations = aw.cite(given, statement)
            passed[kind].append(citations.supported)
            for passage in (p for s in citations.sentences for p in s.passages if kind == "true"):
                chunk = given.contexts[passage.source - 1]
                right_chunk.append(bool(question.met(Passage.of(chunk))))
                right_span.append(bool(question.met(Passage(passage.document_id, passage.start, passage.end))))
    print("Citation: the share of statements that pass as supported")
    for kind, results in passed.items():
        print(f"  {kind:34} {mean_interval(results)} of {len(results)}")
    print(f"  precision of the cited source      {mean_interval(right_chunk)}")
    print(f"  precision of the cited offsets     {mean_interval(right_span)}")


def main() -> None:
    corpus = covid_qa()
    questions = corpus.questions[: corpus.tuning] if "--tuning" in sys.argv else corpus.test
    abstention(corpus, questions)
    index = untaught(corpus.documents.values())
    with serving(index) as aw:
        citation(corpus, questions, index, aw)


if __name__ == "__main__":
    main()
