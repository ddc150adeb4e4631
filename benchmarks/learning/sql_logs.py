"""GPT-4's InterCode episodes as a log, with test questions that it holds in no wording.

An episode's first try is the response, and a later rewarded one its correction.
"""

import json
import random
import re
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from afterword.checks.sql import check
from afterword.core.messages import Message
from benchmarks.common import DATA
from benchmarks.learning.harness import chat, embedder
from benchmarks.learning.logs import Row, row

_PARAPHRASE = 0.93


@dataclass(frozen=True)
class Question:
    id: int
    db: str
    question: str
    gold: str

    @property
    def database(self) -> Path:
        return DATA / "spider_dev" / "databases" / f"{self.db}.sqlite"

    @property
    def system(self) -> str:
        return f"Answer with one SQLite query and nothing else. The tables are:\n{_schema(self.database)}"

    @property
    def chat(self) -> list[Message]:
        return chat(self.question, self.system)

    @property
    def meaning(self) -> tuple[str, str]:
        """Spider's paraphrases share their gold query."""
        return self.db, re.sub(r"\s+", "", self.gold.lower())

    def is_answered_by(self, answer: str) -> bool:
        return check(answer, {"id": self.id, "expected": self.gold, "metadata": {"database": self.database}})[0]


@cache
def _schema(database: Path) -> str:
    with closing(sqlite3.connect(f"{database.as_uri()}?mode=ro", uri=True)) as db:
        query = "select m.name, group_concat(c.name, ', ') from sqlite_master as m, pragma_table_info(m.name) as c"
        tables = db.execute(f"{query} where m.type = 'table' group by m.name").fetchall()
    return "\n".join(f"{name}({columns})" for name, columns in tables)


def questions(size: int) -> tuple[list[Question], list[Question]]:
    """Those to log, and `size` to test with."""
    lines = (DATA / "spider_dev" / "questions.jsonl").read_text(encoding="utf-8").splitlines()
    every = [Question(q["id"], q["db"], q["question"], q["gold"]) for q in map(json.loads, lines)]
    random.Random(0).shuffle(every)
    test = list({question.meaning: question for question in every}.values())[:size]
    meanings = {question.meaning for question in test}
    vectors = [embedder.queries([question.question for question in part]) for part in (every, test)]
    near = np.max(vectors[0] @ vectors[1].T, axis=1) >= _PARAPHRASE
    logged = [q for q, close in zip(every, near, strict=True) if not close and q.meaning not in meanings]
    return logged, test


def split(size: int) -> tuple[list[Row], list[Question]]:
    logged, test = questions(size)
    episodes = json.loads((DATA / "intercode_sql_logs" / "ic_sql_multiturn_gpt-4_10_turns.json").read_bytes())
    turns = {episode["task_id"]: episode["turn_history"] for episode in episodes.values()}
    return [_row(number, q, turns[q.id]) for number, q in enumerate(logged)], sorted(test, key=lambda q: q.db)


def _row(number: int, question: Question, turns: dict[str, list]) -> Row:
    """The first try is the response, and a later one that the environment rewarded in full is its correction."""
    right = next(
        (action for action, reward in zip(turns["actions"], turns["rewards"], strict=True) if reward == 1), None
    )
    outcome = {"score": 1} if turns["rewards"][0] == 1 else {"score": 0, "correction": right}
    if not turns["valid_action"][0]:
        outcome["tool_output"] = turns["observations"][0]
    logged = row(number, question.question, turns["actions"][0], **outcome)
    return logged | {"system": question.system, "task": question.db, "metadata": {"database": str(question.database)}}
