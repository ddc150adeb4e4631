"""Decide what in each case belongs to one customer.

A find counts only while few users' interactions hold it, so a shop's own address or a standard fee stays shareable.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from afterword.personal import Find, answer_finds, leans_on_tools, masked, mentions, query_finds
from afterword.tasks.cases.case import Case

_COMMON_FROM_USERS = 3


@dataclass(frozen=True, slots=True)
class Personal:
    query: str
    """The query with a placeholder for each find."""
    answer_is_personal: bool


def find_personal(cases: Sequence[Case]) -> list[Personal]:
    """One result for each case, about its query and its good response."""
    finds = [(query_finds(case.query), _answer_finds(case)) for case in cases]
    holders: dict[str, set[object]] = defaultdict(set)
    for case, (asked, answered) in zip(cases, finds, strict=True):
        for text, _ in asked | answered:
            # Rows without a user may all be one person's.
            holders[text].add((case.asker.tenant, case.asker.user_id))

    def rare(found: set[Find]) -> list[Find]:
        return [find for find in found if len(holders[find[0]]) < _COMMON_FROM_USERS]

    results = []
    for case, (asked, answered) in zip(cases, finds, strict=True):
        answer = case.good or ""
        repeats_query = any(mentions(answer, find) for find in rare(asked))
        from_tools = leans_on_tools(answer, case.history, f"{case.system}\n{case.query}")
        results.append(Personal(masked(case.query, rare(asked)), repeats_query or bool(rare(answered)) or from_tools))
    return results


def _answer_finds(case: Case) -> set[Find]:
    return set(answer_finds(case.good, case.messages, vetted=case.corrected and case.trusted)) if case.good else set()
