"""Text to SQL, judged by execution: utility against similarity, and what instructions add."""

import sys
from typing import Any

import numpy as np

import afterword
from afterword.tasks.warehouse.connection import open_warehouse
from afterword.tasks.warehouse.statements import records
from benchmarks.learning.harness import (
    LARGE,
    MEDIUM,
    answers,
    cached,
    learn,
    nearest,
    new_workspace,
    print_comparison,
    with_examples,
)
from benchmarks.learning.sql_logs import split

QUESTIONS = 100
_ANSWER_TOKENS = 80
_SETTINGS = f"""
[models.target]
model = "{MEDIUM}"
max_tokens = {_ANSWER_TOKENS}
[models.writer]
model = "{LARGE}"
[examples]
protect_personal = false
[gate]
max_interactions = 5
[tuning]
layout = false
[instructions]
repair_rounds = 0
"""
ARMS = {
    "budget 0": (0, "clusters = 0"),
    "likelihood": (400, "clusters = 0"),
    "instructions": (400, 'clusters = 2\ncandidates = 4\n[utility]\njudge = "sql"'),
}


def tuned(arm: str) -> dict[str, Any]:
    rows, test = split(QUESTIONS)
    budget, settings = ARMS[arm]
    workspace = new_workspace(f"sql-{arm}", _SETTINGS + settings)
    summary = learn(workspace, rows, budget)
    with afterword.load(workspace.root, strict=True) as aw:
        prompts = [aw.compose(question.chat, task=question.db).messages for question in test]
    with open_warehouse(workspace, holder="benchmark") as db:
        written = records(db, "select text, status, reason from contexts where kind = 'instruction'")
    return {"summary": summary, "prompts": prompts, "instructions": written}


def main(arms: list[str]) -> None:
    rows, test = split(QUESTIONS)
    found = [nearest([row for row in rows if row["task"] == q.db], [q.question])[0] for q in test]
    prompts = {"similarity": [with_examples(q.question, shown, q.system) for q, shown in zip(test, found, strict=True)]}
    for arm in arms:
        result = cached(f"sql-{arm}", lambda arm=arm: tuned(arm))
        prompts[arm] = result["prompts"]
        for cluster in result["summary"]["clusters"]:
            print(cluster["task"], len(cluster["interactions"]), cluster["instruction"], cluster["outcome"])
    marks = {
        arm: np.array(
            [q.is_answered_by(a) for q, a in zip(test, answers(MEDIUM, asked, _ANSWER_TOKENS), strict=True)], float
        )
        for arm, asked in prompts.items()
    }
    print(f"{len(rows)} logged, {len(test)} test questions")
    print_comparison(marks, ["similarity"])


if __name__ == "__main__":
    main(sys.argv[1:] or list(ARMS))
