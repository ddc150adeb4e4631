"""Sum up attributions into the feedback that an index ranks with. Untrusted verdicts are weighed, not counted."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from afterword.core.contexts import Scope
from afterword.core.sharing.abuse import AT_ONCE, moments
from afterword.core.steps import Step
from afterword.retrieval.arrays import Rows, Scores
from afterword.retrieval.documents.collection import Collection
from afterword.retrieval.documents.feedback import Feedback, Tallies, user_key
from afterword.retrieval.scopes import ScopeFilter
from afterword.retrieval.vectors import VectorSearch
from afterword.tasks.documents.attribution import Attribution

_BURST = 3
_MOST_USERS = 100
_SIMILAR_QUESTION = 0.5

# Each sum counts this many neutral outcomes too, so that one verdict moves little.
_CHUNK_PRIOR, _DOCUMENT_PRIOR = 1.0, 3.0


@dataclass(frozen=True)
class Verdict:
    attribution: Attribution
    row: int
    gain: float
    moment: float
    shared: bool
    """Whether it reaches others than its own user or session."""

    @property
    def step(self) -> Step:
        return self.attribution.step

    @property
    def side(self) -> tuple[int, bool]:
        return self.row, self.gain > 0


def weigh_verdicts(attributions: Sequence[Attribution]) -> list[Verdict]:
    """`attributions` are oldest first."""
    clock = moments((each.step.asker.tenant, each.step.asker.user_id, each.step.time) for each in attributions)
    sides: dict[tuple[str | None, int, bool], list[Verdict]] = defaultdict(list)
    for attribution, moment in zip(attributions, clock, strict=True):
        for row, gain in attribution.gains.items():
            sides[attribution.step.asker.tenant, row, gain > 0].append(
                Verdict(attribution, row, gain, moment, attribution.step.trusted)
            )
    verdicts: list[Verdict] = []
    for (tenant, row, helped), own in sides.items():
        opposed = any(verdict.shared for verdict in sides.get((tenant, row, not helped), ()))
        verdicts += own if opposed else _once_per_user(own)
    return verdicts


def _once_per_user(side: Sequence[Verdict]) -> Iterator[Verdict]:
    """Signed-in users count once each, beside a trusted verdict or a user who was no part of the same burst."""
    first_by_user: dict[str, int] = {}
    for place, verdict in enumerate(side):
        if not verdict.shared and (user := verdict.step.asker.user_id) and user not in first_by_user:
            earlier = list(first_by_user.values())[-_BURST:]
            if len(earlier) < _BURST or verdict.moment - side[earlier[0]].moment > AT_ONCE:
                first_by_user[user] = place
    places = list(first_by_user.values())[-_MOST_USERS:]
    apart = bool(places) and side[places[-1]].moment - side[places[0]].moment > AT_ONCE
    shares = _shares(side, places) if apart or any(verdict.shared for verdict in side) else {}
    for place, verdict in enumerate(side):
        yield replace(verdict, gain=verdict.gain * shares[place], shared=True) if place in shares else verdict


def _shares(side: Sequence[Verdict], places: Sequence[int]) -> dict[int, float]:
    """Of the verdicts on like questions the newest few are kept, so that they crowd no trusted one out of a search.

    Together they weigh as one trusted verdict, which moves a chunk but puts none out of the prompt.
    """
    if not places:
        return {}
    vectors = np.array([side[place].attribution.query.vector for place in places])
    alike, kept = vectors @ vectors.T >= _SIMILAR_QUESTION, np.zeros(len(places), dtype=bool)
    for number in reversed(range(len(places))):
        kept[number] = (alike[number] & kept).sum() < _BURST
    return {places[number]: 1 / max(int((alike[number] & kept).sum()), 1) for number in np.flatnonzero(kept).tolist()}


def build_feedback(collection: Collection, attributions: Sequence[Attribution]) -> Feedback | None:
    """A verdict reaches only its tenant until another agrees, and one that is not shared only its user or session."""
    verdicts = weigh_verdicts(attributions)
    reach = [(v, scope) for v in verdicts if (scope := _reach(v.step.asker, v.shared)) is not None]
    if not reach:
        return None
    reach.sort(key=lambda pair: user_key(pair[0].step.asker))
    rows, gains = _votes(collection, [verdict for verdict in verdicts if verdict.shared])
    documents = collection.facts.documents
    tallies = Tallies(
        utility=_shrunk(rows, gains, len(documents), _CHUNK_PRIOR),
        standing=_shrunk(documents[rows], gains, len(collection.facts.priors), _DOCUMENT_PRIOR),
        rows=np.array([verdict.row for verdict, _ in reach]),
        gains=np.array([verdict.gain for verdict, _ in reach], dtype=np.float32),
        users=np.array([user_key(verdict.step.asker) for verdict, _ in reach], dtype=np.int64),
    )
    questions = VectorSearch.build(np.array([verdict.attribution.query.vector for verdict, _ in reach]))
    return Feedback(tallies, questions, ScopeFilter.build(scope for _, scope in reach))


def _reach(asker: Scope, confirmed: bool) -> Scope | None:
    shared = Scope(tenant=asker.tenant, task=asker.task)
    return shared if confirmed else shared.kept_to(asker.user_id, asker.session_id)


def _votes(collection: Collection, verdicts: Sequence[Verdict]) -> tuple[Rows, Scores]:
    """What counts for every asker: one vote for each voter and chunk."""
    tenants: dict[tuple[int, bool], set[str | None]] = defaultdict(set)
    for verdict in verdicts:
        tenants[verdict.side].add(verdict.step.asker.tenant)
    votes: dict[tuple[int, str | None, str], float] = defaultdict(float)
    for verdict in verdicts:
        step = verdict.step
        if len(tenants[verdict.side]) > 1 or step.asker.tenant == collection.contexts[verdict.row].scope.tenant:
            votes[verdict.row, step.asker.tenant, step.voter] += verdict.gain
    rows = np.array([row for row, _, _ in votes], dtype=np.int64)
    return rows, np.fromiter(votes.values(), dtype=np.float32).clip(-1, 1)


def _shrunk(owners: Rows, gains: Scores, size: int, prior: float) -> Scores:
    return (np.bincount(owners, gains, size) / (np.bincount(owners, abs(gains), size) + prior)).astype(np.float32)
