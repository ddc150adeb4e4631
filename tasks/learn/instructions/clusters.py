"""Group failures by their topic and by what went wrong."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass

import numpy as np

from afterword.core.contexts import Scope
from afterword.core.hashing import digest
from afterword.core.steps import Key, Step
from afterword.core.text import canonical, is_label
from afterword.retrieval.encoder import Vectors, normalise
from afterword.tasks.learn.dataset.answers import NONE
from afterword.tasks.learn.dataset.dataset import Dataset
from afterword.tasks.models.embedder import Embedder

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


def find_clusters(data: Dataset, embedder: Embedder, tried: Set[Key] = frozenset()) -> list[Cluster]:
    """Return the costliest first. A cluster that was tried comes up again once a third of its failures are new."""
    clusters = []
    for rows in _distinct_failures(data):
        if len(rows) < LEAST_FAILURES or all(data.steps[row].key in tried for row in rows):
            continue
        faults = embedder.queries([_fault(data.steps[row]) for row in rows])
        for members in _groups(normalise(np.hstack([data.vectors[rows], faults]))):
            steps = [data.steps[rows[member]] for member in members]
            untried = [step for step in steps if step.key not in tried]
            if len(untried) >= _UNTRIED_SHARE * len(steps):
                name = "fc-" + digest(sorted(step.key for step in steps), length=10)
                cost = sum(step.weight for step in untried)
                clusters.append(Cluster(name, _scope(steps), [rows[member] for member in members], cost))
    return sorted(clusters, key=lambda cluster: (-cluster.cost, cluster.id))


def _distinct_failures(data: Dataset) -> Iterator[list[int]]:
    """Per tenant and task, the newest failures: each question once, and each untrusted voter once for each fault."""
    found: dict[int, list[int]] = defaultdict(list)
    questions, voices = set(), set()
    for row in np.flatnonzero((data.bad != NONE) & data.trust.counted)[::-1].tolist():
        step, partition = data.steps[row], data.partitions[row]
        question, voice = (partition, canonical(step.query)), (partition, step.voter, _fault(step))
        if step.replayable and step.visible_to is None and question not in questions and voice not in voices:
            questions.add(question)
            voices.add(voice)
            found[partition].append(row)
    return (rows[:_MOST_FAILURES] for rows in found.values())


def _fault(step: Step) -> str:
    """What a correction added, else what was complained of, else the bad answer itself."""
    good, bad = step.good.text, step.bad.text
    if good and bad:
        before = set(re.findall(r"\w+", bad.casefold()))
        added = [word for word in re.findall(r"\w+", good) if word.casefold() not in before]
        if added or is_label(good):
            return " ".join(added).replace("_", " ") or good
    return step.complaint or good or bad


def _groups(vectors: Vectors) -> Iterator[list[int]]:
    from scipy.cluster.hierarchy import fcluster, linkage
    from scipy.spatial.distance import squareform

    distances = squareform(np.maximum(1 - vectors @ vectors.T, 0), checks=False)
    labels = fcluster(linkage(distances, "average"), 1 - _LEAST_SIMILARITY, "distance")
    for label in np.flatnonzero(np.bincount(labels) >= LEAST_FAILURES):
        members = np.flatnonzero(labels == label)
        yield members[np.argsort(-vectors[members] @ vectors[members].mean(axis=0), kind="stable")].tolist()


def _scope(steps: Sequence[Step]) -> Scope:
    """What only one user has run into becomes a rule for that user alone."""
    users = {step.asker.user_id for step in steps}
    return Scope(steps[0].asker.tenant, task=steps[0].asker.task, user_id=users.pop() if len(users) == 1 else None)
