from math import log2

import pytest

from afterword.core.contexts import Context
from afterword.core.steps import Step
from afterword.serving.overlay.search import LexicalEncoder
from afterword.settings.layout import Layout
from afterword.tasks.learn.replay import Trial
from afterword.tasks.release.evaluation import faithfulness, ranking_scores

FOUND = [Context(f"c{n}", "document", "Refunds take 5 days.", sources=(name,)) for n, name in enumerate("xaab")]


@pytest.mark.parametrize(
    ("relevant", "k", "expected"),
    [
        (["a", "b"], 5, (1, 1 / 2, (1 / log2(3) + 1 / log2(5)) / (1 + 1 / log2(3)))),
        (["a", "b"], 3, (1 / 2, 1 / 2, (1 / log2(3)) / (1 + 1 / log2(3)))),
        (["c2"], 5, (1, 1 / 3, 1 / 2)),
        (["x", "refunds  take 5"], 5, (1, 1, 1)),
        (["z"], 5, (0, 0, 0)),
    ],
)
def test_each_label_counts_once_at_its_first_chunk(relevant, k, expected):
    assert ranking_scores(FOUND, relevant, k) == pytest.approx(expected)


def test_faithfulness_leaves_out_answers_without_sources_or_statements():
    sourced, bare = (Trial(Step("i", "When?"), contexts, Layout()) for contexts in (FOUND, []))
    answers = ["Refunds take 5 days.", "Refunds take 5 days. Pigs fly.", "I don't know.", "Pigs fly."]
    assert faithfulness([sourced, sourced, sourced, bare], answers, LexicalEncoder().encode, 0.6) == 0.75
