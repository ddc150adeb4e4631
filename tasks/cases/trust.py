"""Weigh untrusted feedback. No amount of it outranks trusted evidence, and a burst counts as a few askers."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from afterword.encoder import Vectors
from afterword.sharing.lexicon import terms
from afterword.sharing.lures import lures_in
from afterword.tasks.cases.answers import NONE, Mask, Rows
from afterword.tasks.cases.case import Case
from afterword.tasks.cases.corpus import Corpus
from afterword.tasks.cases.moments import AT_ONCE
from afterword.tasks.cases.neighbours import Neighbours, find_neighbours

AGREES, ALIKE = 0.7, 0.6
_WITHOUT_USER = 0.25
_BURST = 3
_RELATED = 0.5
_WIDTH = 0.1
_LEAST_SHARE = 0.2


@dataclass(frozen=True)
class Hearing:
    neighbours: Neighbours
    """Of a trusted case, the trusted ones. Of another, all that are heard."""
    heard: Mask
    """The cases that count as evidence about others."""
    contradicted: Mask
    """The untrusted cases that the trusted ones around them speak against."""
    voice: Vectors
    """How much of an asker stands behind each case, from 0 to 1."""


def hear(corpus: Corpus) -> Hearing:
    trusted, vectors, partitions = corpus.authority > 0, corpus.vectors, corpus.partitions
    near_trusted = find_neighbours(vectors, partitions, among=trusted)
    voice = np.array([1 if c.trusted or c.asker.user_id else _WITHOUT_USER for c in corpus.cases], dtype=np.float32)
    if trusted.all():
        return Hearing(near_trusted, trusted, ~trusted, voice)
    contradicted = ~trusted & _contradicted(corpus, near_trusted)
    # What a stranger typed counts only where it is, word for word, a trusted answer to a like query.
    confirmed = ((corpus.good[near_trusted.rows] == corpus.good[:, None]) & (near_trusted.similarity >= ALIKE)).any(1)
    speaking = ~trusted & ~contradicted & (confirmed | ~corpus.corrected)
    crowd = find_neighbours(vectors, partitions, among=speaking, of=speaking)
    earlier = _echoes(corpus, crowd) & (crowd.rows < np.arange(len(corpus))[:, None])
    heard = trusted | (speaking & (earlier.sum(axis=1) < _BURST))
    near_heard = find_neighbours(vectors, partitions, among=heard, of=~trusted)
    voice *= np.minimum(_BURST / (1 + _echoes(corpus, near_heard).sum(axis=1)), 1)
    rows = np.where(trusted[:, None], near_trusted.rows, near_heard.rows)
    similarity = np.where(trusted[:, None], near_trusted.similarity, near_heard.similarity)
    return Hearing(Neighbours(rows, similarity), heard, contradicted, voice)


def backed(corpus: Corpus, hearing: Hearing, agreeing: Mask) -> Mask:
    """Whether each case's good response may go to others. `agreeing` marks its neighbours of other voters that have it.

    Whoever chose the query may also have chosen the response, so its words need a witness who was not part of the same
    burst. A label carries no message, and needs none.
    """
    rows, trusted = hearing.neighbours.rows, corpus.authority > 0
    backers = agreeing & (hearing.neighbours.similarity >= ALIKE)
    result = trusted.copy()
    enough = (backers * hearing.voice[rows]).sum(axis=1) >= 1 - 1e-6
    for row in np.flatnonzero(enough & ~trusted & ~hearing.contradicted).tolist():
        others, case = rows[row][backers[row]], corpus.cases[row]
        if (trusted[others] & (corpus.good[others] == corpus.good[row])).any():
            result[row] = True
        elif not case.corrected:
            apart = trusted[others] | (np.abs(corpus.moments[others] - corpus.moments[row]) > AT_ONCE)
            signed_in = [bool(corpus.cases[other].asker.user_id) for other in others.tolist()]
            witnesses = others if case.labelled else others[apart & (trusted[others] | signed_in)]
            result[row] = hearing.voice[witnesses].sum() >= 1 - 1e-6 and _adds_nothing(case, witnesses, corpus.cases)
    return result


def _adds_nothing(case: Case, witnesses: Rows, cases: Sequence[Case]) -> bool:
    """An answer with a link or a sentence slipped in still embeds like the original."""
    others = [cases[row] for row in witnesses.tolist()]
    vetted = set().union(*(lures_in(other.good or "") for other in others if other.trusted))
    return lures_in(case.good or "") <= vetted and _words(case) <= set().union(*map(_words, others))


def _words(case: Case) -> set[str]:
    return {term for term in terms(case.good or "") if " " not in term}


def _contradicted(corpus: Corpus, trusted: Neighbours) -> Mask:
    """Praise is, where the nearest trusted cases have other answers; blame, where they mostly have the blamed one."""
    rows, agreement = trusted.rows, corpus.answers.agreement
    weight = np.exp((trusted.similarity - trusted.similarity[:, :1]) / _WIDTH) * (trusted.similarity >= _RELATED)
    answered = weight * (corpus.good[rows] != NONE)
    support, objection = agreement(corpus.good, corpus.good[rows]), agreement(corpus.good, corpus.bad[rows])
    against = (answered * (1 - support) + weight * objection * (corpus.good[rows] == NONE)).sum(axis=1)
    praise_fails = (weight * support).sum(axis=1) * (1 - _LEAST_SHARE) < _LEAST_SHARE * against
    blame_fails = 2 * (answered * agreement(corpus.bad, corpus.good[rows])).sum(axis=1) > weight.sum(axis=1)
    return np.asarray(np.where(corpus.good == NONE, blame_fails, praise_fails))


def _echoes(corpus: Corpus, near: Neighbours) -> Mask:
    """Mark the untrusted neighbours that say the same of a like query, at once or from the same voter."""
    rows, agreement = near.rows, corpus.answers.agreement
    same = np.maximum(agreement(corpus.good, corpus.good[rows]), agreement(corpus.bad, corpus.bad[rows])) >= AGREES
    at_once = np.abs(corpus.moments[rows] - corpus.moments[:, None]) <= AT_ONCE
    together = at_once | (corpus.voters[rows] == corpus.voters[:, None])
    echoes: Mask = same & together & (near.similarity >= ALIKE) & (corpus.authority[rows] == 0)
    return echoes
