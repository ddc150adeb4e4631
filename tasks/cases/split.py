"""Set the newest sessions aside, whole."""

from collections import defaultdict
from collections.abc import Iterable, Set
from itertools import zip_longest

from afterword.hashing import digest
from afterword.tasks.cases.case import Case, Key
from afterword.tasks.cases.corpus import Corpus


def split_newest(corpus: Corpus, size: int, *, spent: Set[Key] = frozenset()) -> tuple[Corpus, Corpus]:
    """Return the rest, and up to `size` cases from the newest sessions that are not `spent`.

    Sessions of the same instant are taken in hash order, since a file without times may be sorted by topic.
    """
    sessions: dict[Key, list[int]] = defaultdict(list)
    for row, case in enumerate(corpus.cases):
        if case.session not in spent:
            sessions[case.session].append(row)
    newest = sorted(sessions, key=lambda key: (corpus.cases[sessions[key][-1]].time, digest(key)), reverse=True)
    aside: set[int] = set()
    for session in newest:
        if len(aside) + len(sessions[session]) <= size:
            aside.update(sessions[session])
    return corpus.take(set(range(len(corpus))) - aside), corpus.take(aside)


def across_sessions(cases: Iterable[Case]) -> list[Case]:
    """A turn from each session before a second from any, so that few calls still reach many sessions.

    An untrusted user is heard in one session only.
    """
    turns: dict[Key, list[Case]] = defaultdict(list)
    heard_in: dict[tuple[str | None, str], Key] = {}
    for case in cases:
        if heard_in.setdefault((case.asker.tenant, case.voter), case.session) == case.session:
            turns[case.session].append(case)
    shuffled = [sorted(turns[session], key=lambda case: digest(case.id)) for session in sorted(turns, key=digest)]
    return [case for turn in zip_longest(*shuffled) for case in turn if case]
