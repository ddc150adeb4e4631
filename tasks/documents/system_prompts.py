"""Read the operator's own rules from the logged system prompts, which may also hold what one asker put there."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from afterword.core.contexts import Scope
from afterword.core.sentences import sentence_spans
from afterword.sql import sql_step
from afterword.tasks.documents.precedence import SYSTEM_PROMPT, Text
from afterword.tasks.warehouse.connection import Connection, records

Prompt = dict[str, Any]


def read_system_prompts(db: Connection) -> Iterator[Text]:
    """Newest first. A prompt is current unless it has not been used since the newest one first was."""
    rows = records(db, sql_step("documents_system_prompts"))
    for scope, prompts in groupby(rows, key=lambda row: Scope(tenant=row["tenant"] or None, task=row["task"])):
        uses = _by_common_text(list(prompts))
        changed_at = min((prompt["first_used"] for prompt in next(iter(uses.values()), ())), default=None)
        for text, own in uses.items():
            yield Text(SYSTEM_PROMPT, scope, text, own[0]["last_used"] >= changed_at)


def _by_common_text(prompts: Sequence[Prompt]) -> dict[str, list[Prompt]]:
    """Where there are several askers, a sentence that only one of them was sent with is not the app's."""
    sentences = [[p["system"][start:end] for start, end in sentence_spans(p["system"])] for p in prompts]
    askers: dict[str, set[str | None]] = defaultdict(set)
    for prompt, own in zip(prompts, sentences, strict=True):
        for sentence in own:
            askers[sentence].add(prompt["asker"])
    alone = len({prompt["asker"] for prompt in prompts}) == 1
    uses = defaultdict(list)
    for prompt, own in zip(prompts, sentences, strict=True):
        common = [sentence for sentence in own if alone or None in askers[sentence] or len(askers[sentence]) > 1]
        if common:
            uses[prompt["system"] if common == own else "\n".join(common)].append(prompt)
    return uses
