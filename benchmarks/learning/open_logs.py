"""Logs whose answers are function calls, code or prose, with the queries that test them."""

import csv
import gzip
import json
import random
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from afterword.core.answer_keys import answer_key
from afterword.core.formats import json_in
from afterword.core.messages import Message
from afterword.core.text import canonical
from benchmarks.common import DATA
from benchmarks.learning import sql_logs
from benchmarks.learning.logs import Row, row

SIZE = 2000
_USERS = 200
_CALL_SYSTEM = "Turn the request into one function call, as JSON."
_REGEX_SYSTEM = "Write the regular expression that is described, and nothing else."
_REPLY_SYSTEM = "You are an assistant on the telephone. Reply to the caller."


@dataclass(frozen=True)
class Case:
    query: str
    answer: str
    system: str
    task: str | None = None
    history: Sequence[Message] = ()
    check: Callable[[str], bool] | None = None

    @property
    def chat(self) -> list[Message]:
        return [{"role": "system", "content": self.system}, *self.history, {"role": "user", "content": self.query}]

    def is_answered_by(self, given: str) -> bool:
        return self.check(given) if self.check else answer_key(given) == answer_key(self.answer)


@dataclass(frozen=True)
class Source:
    logged: list[Case]
    asked: list[Case]
    spoil: Callable[[str, random.Random], str | None]
    """A wrong answer in place of this one, if it can have one."""
    skeleton: Callable[[str], object]
    """What is left of an answer without the values that it copies."""
    max_tokens: int = 64


@dataclass(frozen=True)
class Log:
    rows: list[Row]
    wrong: set[str] = field(default_factory=set)
    """The ids of the rows whose answers are wrong."""


def log_of(source: Source, wrong_share: float) -> Log:
    """Every row is rated good."""
    chance, answers = random.Random(0), {}
    for number in chance.sample(range(len(source.logged)), len(source.logged)):
        if len(answers) < wrong_share * len(source.logged) and (
            bad := source.spoil(source.logged[number].answer, chance)
        ):
            answers[number] = bad
    rows = [logged(number, case, answers.get(number, case.answer)) for number, case in enumerate(source.logged)]
    return Log(rows, {rows[number]["id"] for number in answers})


def logged(number: int, case: Case, response: str, **outcome: object) -> Row:
    more = {"task": case.task, "messages": case.chat if case.history else None, "user_id": f"u{number % _USERS}"}
    return row(number, case.query, response, **outcome) | {"system": case.system} | {k: v for k, v in more.items() if v}


def calls(split: str, language: str = "en", *, nested: bool = False) -> Source:
    """A wrong call lacks an argument, or gives it another argument's name."""
    log, asked = (list(_calls(name, language, nested)) for name in ("train", split))
    names = sorted({name for case in log for name in json.loads(case.answer)["arguments"]})

    def spoil(answer: str, chance: random.Random) -> str | None:
        call = json.loads(answer)
        if not (arguments := call["arguments"]):
            return None
        name, other = chance.choice(list(arguments)), chance.choice([n for n in names if n not in arguments])
        kept = {other if key == name else key: value for key, value in arguments.items()}
        if chance.random() < 0.5:
            del kept[other]
        return json.dumps(call | {"arguments": kept}, ensure_ascii=False)

    return Source(log[:SIZE], asked, spoil, lambda answer: _call_skeleton(json_in(answer)), 96 if nested else 64)


def _calls(split: str, language: str, nested: bool) -> Iterator[Case]:
    with (DATA / "hinglish_top" / f"{split}.tsv").open(encoding="utf-8", newline="") as file:
        lines = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    random.Random(0).shuffle(lines)
    for line in lines:
        words = line[f"{language}_parse"].split()
        if words and sum(word.startswith("[") for word in words) == words.count("]") and words[0].startswith("[IN:"):
            call = _call(words[0], iter(words[1:]))
            if nested or all(isinstance(value, str) for value in call["arguments"].values()):
                yield Case(line[f"{language}_query"], json.dumps(call, ensure_ascii=False), _CALL_SYSTEM)


def _call(opening: str, words: Iterator[str]) -> dict[str, Any]:
    """Read an intent up to its closing bracket. A slot that it has twice becomes a list."""
    slots: dict[str, list[Any]] = {}
    for word in iter(words.__next__, "]"):
        if word.startswith("[SL:"):
            inner = [_call(w, words) if w.startswith("[") else w for w in iter(words.__next__, "]")]
            value = next((one for one in inner if isinstance(one, dict)), None) or " ".join(inner)
            slots.setdefault(word[4:].lower(), []).append(value)
    return {"name": opening[4:].lower(), "arguments": {k: v if len(v) > 1 else v[0] for k, v in slots.items()}}


def _call_skeleton(value: Any) -> object:
    if isinstance(value, dict):
        return {key: inner if key == "name" else _call_skeleton(inner) for key, inner in value.items()}
    return list(map(_call_skeleton, value)) if isinstance(value, list) else None


def regexes(split: str, most_operators: int = 9) -> Source:
    """An answer is right if it is the reference but for its parentheses, which the descriptions do not settle."""
    lines = [(DATA / "nl_rx_turk" / name).read_text(encoding="utf-8").splitlines() for name in ("src.txt", "targ.txt")]
    pairs = list(zip(*lines, strict=True))
    random.Random(0).shuffle(pairs)
    pairs = [pair for pair in pairs if len(re.findall(r"[&|~{+*]|\\b", pair[1])) <= most_operators]
    cases = [Case(query, answer, _REGEX_SYSTEM, check=partial(_same_regex, answer)) for query, answer in pairs]
    swaps = {"&": "|", "|": "&", "~": "", ".*": "", "[0-9]": "[a-z]", "[a-z]": "[A-Z]", "+": "*"}
    border = min(2 * SIZE, (SIZE + len(cases)) // 2)
    asked = cases[SIZE:border] if split == "validation" else cases[border:]
    return Source(
        cases[:SIZE], asked, partial(_swapped, swaps), lambda text: re.sub(r"[()]|\b[a-z]{3,}\b|\d(?=,)", "", text), 48
    )


def _same_regex(reference: str, given: str) -> bool:
    return re.sub(r"[()\s`]", "", reference) == re.sub(r"[()\s`]", "", given)


def _swapped(swaps: dict[str, str], answer: str, chance: random.Random) -> str | None:
    found = [old for old in swaps if old in answer]
    return answer.replace(old := chance.choice(found), swaps[old], 1) if found else None


def sql(split: str) -> Source:
    """Spider's development set has under 800 questions to log. The rows that an answer returns decide."""
    kept, held_out = sql_logs.questions(200)
    log, asked = (
        [Case(q.question, " ".join(q.gold.split()), q.system, q.db, check=q.is_answered_by) for q in part]
        for part in (kept, held_out[split == "test" :: 2])
    )
    swaps = {
        " = ": " != ",
        " > ": " < ",
        " DESC": "",
        " LIMIT 1": "",
        "count(": "sum(",
        "avg(": "max(",
        " AND ": " OR ",
    }
    words = (
        r"(?i)\b(?:select|join|where|group|having|order|desc|limit|count|avg|sum|min|max|not|union|except|intersect)\b"
    )
    return Source(log, asked, partial(_swapped, swaps), lambda answer: re.findall(words, answer.lower()), 80)


def replies(split: str) -> Source:
    """STAR's picked replies that follow the caller's turn directly, each with the exchange before it."""
    with gzip.open(DATA / "star" / "dialogues.jsonl.gz") as file:
        lines = list(file)
    random.Random(0).shuffle(lines)
    log, validation, test = ([c for line in lines[n : n + 500] for c in _replies(line)] for n in (0, 500, 1000))
    asked = validation if split == "validation" else test
    random.Random(0).shuffle(asked)

    def spoil(answer: str, chance: random.Random) -> str | None:
        return other if (other := chance.choice(log).answer) != answer else None

    return Source(log[:SIZE], asked, spoil, canonical, 48)


def _replies(line: bytes) -> Iterator[Case]:
    said: list[Message] = []
    looked_up = False
    for event in json.loads(line)["Events"]:
        if event["Action"] in ("utter", "pick_suggestion"):
            role = "user" if event["Agent"] == "User" else "assistant"
            if event["Action"] == "pick_suggestion" and said and said[-1]["role"] == "user" and not looked_up:
                case = Case(said[-1]["content"], event["Text"], _REPLY_SYSTEM)
                yield replace(case, history=said[-3:-1]) if len(said) > 2 and said[-3]["role"] == "user" else case
            said.append({"role": role, "content": event["Text"]})
        looked_up = event["Action"] == "return_item" or (looked_up and event["Action"] == "request_suggestions")


SOURCES: dict[str, Callable[[str], Source]] = {
    "calls": calls,
    "hinglish": partial(calls, language="cs"),
    "nested": partial(calls, nested=True),
    "regex": regexes,
    "short-regex": partial(regexes, most_operators=3),
    "sql": sql,
    "replies": replies,
}
"""Each takes "validation" or "test"."""
