"""Group failures by their topic and by what went wrong."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass

import numpy as np

from afterword.contexts import Scope
from afterword.encoder import Vectors, normalise
from afterword.hashing import digest
from afterword.tasks.cases.answers import NONE, canonical, is_label
from afterword.tasks.cases.case import Case, Key
from afterword.tasks.cases.evidence import Evidence
from afterword.tasks.embedding.embedder import Embedder

LEAST_FAILURES = 8
_MOST_FAILURES = 2000
_LEAST_SIMILARITY = 0.58
_UNTRIED_SHARE = 1 / 3


@dataclass(frozen=True)
class Cluster:
    id: str
    scope: Scope
    rows: Sequence[int]
    """The most typical failure first."""
    cost: float


def find_clusters(evidence: Evidence, embedder: Embedder, tried: Set[Key] = frozenset()) -> list[Cluster]:
    """Return the costliest first. A cluster that was tried comes up again once a third of its failures are new."""
    corpus, clusters = evidence.corpus, []
    for rows in _distinct_failures(evidence):
        if len(rows) < LEAST_FAILURES or all(corpus.cases[row].key in tried for row in rows):
            continue
        faults = embedder.queries([_fault(corpus.cases[row]) for row in rows])
        for members in _groups(normalise(np.hstack([corpus.vectors[rows], faults]))):
            cases = [corpus.cases[rows[member]] for member in members]
            untried = [case for case in cases if case.key not in tried]
            if len(untried) >= _UNTRIED_SHARE * len(cases):
                name = "fc-" + digest(sorted(case.key for case in cases), length=10)
                cost = sum(case.weight for case in untried)
                clusters.append(Cluster(name, _scope(cases), [rows[member] for member in members], cost))
    return sorted(clusters, key=lambda cluster: (-cluster.cost, cluster.id))


def _distinct_failures(evidence: Evidence) -> Iterator[list[int]]:
    """Per tenant and task, the newest failures: each question once, and each untrusted voter once for each fault."""
    found: dict[int, list[int]] = defaultdict(list)
    corpus, questions, voices = evidence.corpus, set(), set()
    for row in np.flatnonzero((corpus.bad != NONE) & evidence.hearing.heard)[::-1].tolist():
        case, partition = corpus.cases[row], corpus.partitions[row]
        question, voice = (partition, canonical(case.query)), (partition, case.voter, _fault(case))
        if case.replayable and case.visible_to is None and question not in questions and voice not in voices:
            questions.add(question)
            voices.add(voice)
            found[partition].append(row)
    return (rows[:_MOST_FAILURES] for rows in found.values())


def _fault(case: Case) -> str:
    """What a correction added, else what was complained of, else the bad answer itself."""
    if case.good and case.bad:
        before = set(re.findall(r"\w+", case.bad.casefold()))
        added = [word for word in re.findall(r"\w+", case.good) if word.casefold() not in before]
        if added or is_label(case.good):
            return " ".join(added).replace("_", " ") or case.good
    return case.complaint or case.good or case.bad or ""


def _groups(vectors: Vectors) -> Iterator[list[int]]:
    from scipy.cluster.hierarchy import fcluster, linkage
    from scipy.spatial.distance import squareform

    distances = squareform(np.maximum(1 - vectors @ vectors.T, 0), checks=False)
    labels = fcluster(linkage(distances, "average"), 1 - _LEAST_SIMILARITY, "distance")
    for label in np.flatnonzero(np.bincount(labels) >= LEAST_FAILURES):
        members = np.flatnonzero(labels == label)
        yield members[np.argsort(-vectors[members] @ vectors[members].mean(axis=0), kind="stable")].tolist()


def _scope(cases: Sequence[Case]) -> Scope:
    """What only one user has run into becomes a rule for that user alone."""
    users = {case.asker.user_id for case in cases}
    return Scope(cases[0].asker.tenant, task=cases[0].asker.task, user_id=users.pop() if len(users) == 1 else None)
