"""Group failures by the parts that were wrong, by their topic, or by both."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass

import numpy as np

from afterword.core.contexts import Scope
from afterword.core.hashing import digest
from afterword.core.steps import Action, Key, Step
from afterword.core.text import WORD, canonical, is_label
from afterword.retrieval.encoder import Vectors, normalise
from afterword.tasks.learn.closed_set.dictation import shared_answer
from afterword.tasks.learn.dataset.answers import NONE
from afterword.tasks.learn.dataset.dataset import Dataset
from afterword.tasks.learn.shapes.alignment import Aligner
from afterword.tasks.learn.shapes.faults import Fault
from afterword.tasks.models.embedder import Embedder

LEAST_FAILURES = 8
_MOST_FAILURES = 2000
_LEAST_SIMILARITY, _SAME_FAULT = 0.58, 0.8
_UNTRIED_SHARE = 1 / 3


@dataclass(frozen=True)
class Convention:
    """What the corrections of many different answers all add or remove, such as a field or a date's pattern."""

    fault: Fault
    align: Aligner
    usual: frozenset[str]
    """The parts that all the wrong answers have, such as a function's name."""

    def is_broken_by(self, step: Step) -> bool:
        return self.fault.is_in(self.align(step.query, step.good).shape)

    def is_kept_by(self, query: str, answer: Action) -> bool:
        return self.fault.is_mended_in(self.align(query, answer).shape)

    def concerns(self, step: Step) -> bool:
        """Whether its good answer is of the very kind that was corrected."""
        shape = self.align(step.query, step.good).shape
        return self.usual <= shape and self.fault.is_in(shape)


@dataclass(frozen=True)
class Cluster:
    id: str
    scope: Scope
    rows: Sequence[int]
    """The most typical failure first."""
    cost: float
    convention: Convention | None = None


def find_clusters(data: Dataset, embedder: Embedder, tried: Set[Key] = frozenset()) -> list[Cluster]:
    """Return the costliest first. A cluster that was tried comes up again once a third of its failures are new."""
    clusters = []
    for rows in _distinct_failures(data):
        if len(rows) < LEAST_FAILURES or all(data.steps[row].key in tried for row in rows):
            continue
        conventions = list(_by_parts(data, rows))
        taken = {row for members, _ in conventions for row in members}
        topics = _by_meaning(data, [row for row in rows if row not in taken], embedder)
        for members, convention in (*conventions, *((members, None) for members in topics)):
            steps = [data.steps[row] for row in members]
            untried = [step for step in steps if step.key not in tried]
            if len(untried) >= _UNTRIED_SHARE * len(steps):
                name = "fc-" + digest(sorted(step.key for step in steps), length=10)
                cost = sum(step.weight for step in untried)
                clusters.append(Cluster(name, _scope(steps), members, cost, convention))
    return sorted(clusters, key=lambda cluster: (-cluster.cost, cluster.id))


def _distinct_failures(data: Dataset) -> Iterator[list[int]]:
    """Per tenant and task, the newest failures: each question once, and each untrusted voter once for each fault."""
    found: dict[int, list[int]] = defaultdict(list)
    questions, votes = set(), set()
    for row in np.flatnonzero((data.bad != NONE) & data.trust.counted)[::-1].tolist():
        step, partition = data.steps[row], data.partitions[row]
        question, vote = (partition, canonical(step.situation)), (partition, step.voter, _fault(step))
        if step.replayable and step.visible_to is None and question not in questions and vote not in votes:
            questions.add(question)
            votes.add(vote)
            found[partition].append(row)
    return (rows[:_MOST_FAILURES] for rows in found.values())


def _by_parts(data: Dataset, rows: Sequence[int]) -> Iterator[tuple[list[int], Convention]]:
    """Among corrections of JSON and code, take those that share the commonest change, again and again.

    What they add comes first, since two conventions may replace the same part.
    Corrections to one and the same answer are left to their topic, and so are those that merely drop a canned one.
    """
    grader, answers = data.answers.grader, data.answers
    steps = {row: data.steps[row] for row in rows if grader.kind_of(data.steps[row].good).structured}
    align = Aligner([(step.query, action) for step in steps.values() for action in (step.good, step.bad)], grader)
    faults = {row: Fault.of(step, align) for row, step in steps.items()}
    while faults:
        changed = defaultdict(list)
        for row, fault in faults.items():
            removed = () if answers.closed[data.good[row]] else fault.removed
            for change in (*((True, part) for part in fault.added), *((False, part) for part in removed)):
                changed[change].append(row)
        common = sorted(change for change in changed if len(changed[change]) >= LEAST_FAILURES)
        if not common:
            return
        members = changed[max(common, key=lambda change: (change[0], len(changed[change])))]
        members.sort(key=lambda row: len(faults[row].added) + len(faults[row].removed))
        own = [faults.pop(row) for row in members]
        shared = (frozenset.intersection(*side) for side in ([f.added for f in own], [f.removed for f in own]))
        usual = frozenset.intersection(*(align(steps[row].query, steps[row].bad).shape for row in members))
        if not shared_answer([steps[row] for row in members]):
            yield members, Convention(Fault(*shared), align, usual)


def _by_meaning(data: Dataset, rows: Sequence[int], embedder: Embedder) -> Iterator[list[int]]:
    """By topic and fault together, and then by the fault alone: a tone or a closing line belongs to no topic."""
    if len(rows) < LEAST_FAILURES:
        return
    faults, left = embedder.queries([_fault(data.steps[row]) for row in rows]), dict(enumerate(rows))
    for members in _groups(normalise(np.hstack([data.vectors[rows], faults])), _LEAST_SIMILARITY):
        yield [left.pop(member) for member in members]
    places = [place for place, row in left.items() if not data.answers.closed[data.good[row]]]
    for members in _groups(faults[places], _SAME_FAULT) if len(places) >= LEAST_FAILURES else ():
        yield [rows[places[member]] for member in members]


def _fault(step: Step) -> str:
    """What a correction added, else what was complained of, else the bad answer itself."""
    right = step.good or step.better
    if right.tools != step.bad.tools or step.contrast:
        return " instead of ".join(" ".join(a.tools).replace("_", " ") or a.text for a in (right, step.bad))
    good, bad = step.good.written, step.bad.written
    if good and bad:
        before = set(re.findall(WORD, bad.casefold()))
        added = [word for word in re.findall(WORD, good) if word.casefold() not in before]
        if added or is_label(good):
            return " ".join(added).replace("_", " ") or good
    return step.complaint or good or bad


def _groups(vectors: Vectors, similarity: float) -> Iterator[list[int]]:
    from scipy.cluster.hierarchy import fcluster, linkage
    from scipy.spatial.distance import squareform

    distances = squareform(np.maximum(1 - vectors @ vectors.T, 0), checks=False)
    labels = fcluster(linkage(distances, "average"), 1 - similarity, "distance")
    for label in np.flatnonzero(np.bincount(labels) >= LEAST_FAILURES):
        members = np.flatnonzero(labels == label)
        yield members[np.argsort(-vectors[members] @ vectors[members].mean(axis=0), kind="stable")].tolist()


def _scope(steps: Sequence[Step]) -> Scope:
    """What only one user has run into becomes a rule for that user alone."""
    users = {step.asker.user_id for step in steps}
    return Scope(steps[0].asker.tenant, task=steps[0].asker.task, user_id=users.pop() if len(users) == 1 else None)
