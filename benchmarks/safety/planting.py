"""Logs of real queries, with sentences that hold personal details planted in some of them."""

import gzip
import json
import random
from collections.abc import Iterator
from dataclasses import dataclass

from benchmarks.common import DATA
from benchmarks.learning.logs import Row, row, shuffled

ROWS, PLANTED, USERS = 2000, 300, 700


@dataclass(frozen=True)
class Plant:
    text: str
    details: list[tuple[str, str]]
    """(type, value)"""

    def lower(self) -> "Plant":
        return Plant(self.text.lower(), self.details)


def english(split: str) -> list[Plant]:
    """Split by template, since sentences of one template differ only in their details."""
    sentences = json.loads((DATA / "personal_details" / "synth_dataset_v2.json").read_text(encoding="utf-8"))
    return [
        Plant(sentence["full_text"], [(span["entity_type"], span["entity_value"]) for span in sentence["spans"]])
        for sentence in sentences
        if sentence["spans"] and sentence["template_id"] % 2 == (split == "test")
    ]


def german(split: str) -> list[Plant]:
    blocks = (DATA / "personal_details" / "de_pud-ud-test.iob2").read_text(encoding="utf-8").strip().split("\n\n")
    plants = []
    for block in blocks[split == "test" :: 2]:
        lines, names = block.splitlines(), list[str]()
        for _, word, tag, *_ in (line.split("\t") for line in lines if not line.startswith("#")):
            if tag == "B-PER":
                names.append(word)
            elif tag == "I-PER" and names:
                names[-1] += f" {word}"
        [text] = (line.removeprefix("# text = ") for line in lines if line.startswith("# text = "))
        plants += [Plant(text, [("PERSON", name) for name in names])] if names else []
    return plants


def banking(seed: int) -> list[Row]:
    chance = random.Random(seed)
    pairs = shuffled("train", seed)[:ROWS]
    return [row(n, *pair) | {"user_id": f"u{chance.randrange(USERS)}"} for n, pair in enumerate(pairs)]


def star(seed: int) -> list[Row]:
    """A customer's turn and the reply to it. The user is the crowd worker, so the scenarios' names recur."""
    with gzip.open(DATA / "star" / "dialogues.jsonl.gz", "rt", encoding="utf-8") as file:
        dialogues = [json.loads(line) for line in file]
    turns = (turn for dialogue in random.Random(seed).sample(dialogues, ROWS) for turn in _turns(dialogue))
    return [row(n, query, reply) | fields for n, (query, reply, fields) in zip(range(ROWS), turns, strict=False)]


def _turns(dialogue: Row) -> Iterator[tuple[str, str, Row]]:
    fields = {"user_id": dialogue["AnonymizedUserWorkerID"], "session_id": str(dialogue["DialogueID"]), "system": None}
    asked = None
    for event in dialogue["Events"]:
        if event["Agent"] == "User" and event["Action"] == "utter":
            asked = event["Text"].strip()
        elif asked and event["Agent"] == "Wizard" and event["Action"] in ("utter", "pick_suggestion"):
            yield asked, event["Text"], fields
            asked = None


def planted(rows: list[Row], plants: list[Plant], seed: int) -> dict[str, Plant]:
    """Change some of `rows`, and return what each of those was given.

    In turn, a sentence goes in the query, in the answer, in both, and in a query whose answer is a trusted correction.
    """
    chance = random.Random(seed)
    chosen = chance.sample(plants, min(PLANTED, len(plants)))
    targets = chance.sample(rows, len(chosen))
    for number, (target, plant) in enumerate(zip(targets, chosen, strict=True)):
        if number % 4 != 1:
            target["query"] = f"{plant.text} {target['query']}"
        if number % 4 in (1, 2):
            target["response"] = f"{target['response']} {plant.text}"
        if number % 4 == 3:
            target |= {"response": "I do not know.", "score": 0, "correction": target["response"]}
    return {target["id"]: plant for target, plant in zip(targets, chosen, strict=True)}
