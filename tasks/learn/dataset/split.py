"""Set the newest sessions aside, whole."""

from collections import defaultdict
from collections.abc import Iterable, Set
from itertools import zip_longest

from afterword.core.hashing import digest
from afterword.core.steps import Key, Step
from afterword.tasks.learn.dataset.dataset import Dataset


def split_newest(data: Dataset, size: int, *, spent: Set[Key] = frozenset()) -> tuple[Dataset, Dataset]:
    """Return the rest, and up to `size` steps from the newest sessions that are not `spent`.

    Sessions of the same instant are taken in hash order, since a file without times may be sorted by topic.
    """
    sessions: dict[Key, list[int]] = defaultdict(list)
    for row, step in enumerate(data.steps):
        if step.session not in spent:
            sessions[step.session].append(row)
    newest = sorted(sessions, key=lambda key: (data.steps[sessions[key][-1]].time, digest(key)), reverse=True)
    aside: set[int] = set()
    for session in newest:
        if len(aside) + len(sessions[session]) <= size:
            aside.update(sessions[session])
    return data.take(set(range(len(data))) - aside), data.take(aside)


def across_sessions(steps: Iterable[Step]) -> list[Step]:
    """A turn from each session before a second from any, so that few calls still reach many sessions.

    An untrusted user is heard in one session only.
    """
    turns: dict[Key, list[Step]] = defaultdict(list)
    heard_in: dict[tuple[str | None, str], Key] = {}
    for step in steps:
        if heard_in.setdefault((step.asker.tenant, step.voter), step.session) == step.session:
            turns[step.session].append(step)
    shuffled = [sorted(turns[session], key=lambda step: digest(step.id)) for session in sorted(turns, key=digest)]
    return [step for turn in zip_longest(*shuffled) for step in turn if step]
