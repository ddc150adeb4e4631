"""Weigh untrusted feedback. No amount of it outranks trusted evidence, and a burst counts as a few askers."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from afterword.core.sharing.abuse import AT_ONCE, lures_in
from afterword.core.sharing.lexicon import terms
from afterword.core.steps import Step
from afterword.retrieval.arrays import Mask, Rows
from afterword.retrieval.encoder import Vectors
from afterword.retrieval.neighbours import Neighbours
from afterword.tasks.learn.dataset.answers import NONE
from afterword.tasks.learn.dataset.embedded import EmbeddedSteps

AGREES, ALIKE = 0.7, 0.6
_WITHOUT_USER = 0.25
_BURST = 3
_RELATED = 0.5
_WIDTH = 0.1
_LEAST_SHARE = 0.2


@dataclass(frozen=True)
class Trust:
    neighbours: Neighbours
    """Of a trusted step, the trusted ones. Of another, all that count."""
    counted: Mask
    """The steps that count as evidence about others."""
    contradicted: Mask
    """The untrusted steps that the trusted ones around them speak against."""
    voice: Vectors
    """How much of an asker stands behind each step, from 0 to 1."""


def weigh_trust(data: EmbeddedSteps) -> Trust:
    trusted, vectors, partitions = data.authority > 0, data.vectors, data.partitions
    near_trusted = data.survey.neighbours(vectors, partitions, among=trusted)
    voice = np.array(
        [1 if step.trusted or step.asker.user_id else _WITHOUT_USER for step in data.steps], dtype=np.float32
    )
    if trusted.all():
        return Trust(near_trusted, trusted, ~trusted, voice)
    contradicted = ~trusted & _contradicted(data, near_trusted)
    # What a stranger typed counts only where it is, word for word, a trusted answer to a like query.
    confirmed = ((data.good[near_trusted.rows] == data.good[:, None]) & (near_trusted.similarity >= ALIKE)).any(1)
    speaking = ~trusted & ~contradicted & (confirmed | ~data.corrected)
    crowd = data.survey.neighbours(vectors, partitions, among=speaking, of=speaking)
    earlier = _echoes(data, crowd) & (crowd.rows < np.arange(len(data))[:, None])
    counted = trusted | (speaking & (earlier.sum(axis=1) < _BURST))
    near_counted = data.survey.neighbours(vectors, partitions, among=counted, of=~trusted)
    voice *= np.minimum(_BURST / (1 + _echoes(data, near_counted).sum(axis=1)), 1)
    rows = np.where(trusted[:, None], near_trusted.rows, near_counted.rows)
    similarity = np.where(trusted[:, None], near_trusted.similarity, near_counted.similarity)
    return Trust(Neighbours(rows, similarity), counted, contradicted, voice)


def backed(data: EmbeddedSteps, trust: Trust, agreeing: Mask) -> Mask:
    """Whether each step's good response may go to others. `agreeing` marks its neighbours of other voters that have it.

    Whoever chose the query may also have chosen the response, so its words need a witness who was not part of the same
    burst. A label carries no message, and needs none.
    """
    rows, trusted = trust.neighbours.rows, data.authority > 0
    backers = agreeing & (trust.neighbours.similarity >= ALIKE)
    result = trusted.copy()
    enough = (backers * trust.voice[rows]).sum(axis=1) >= 1 - 1e-6
    for row in np.flatnonzero(enough & ~trusted & ~trust.contradicted).tolist():
        others, step = rows[row][backers[row]], data.steps[row]
        if (trusted[others] & (data.good[others] == data.good[row])).any():
            result[row] = True
        elif not step.corrected:
            apart = trusted[others] | (np.abs(data.moments[others] - data.moments[row]) > AT_ONCE)
            signed_in = [bool(data.steps[other].asker.user_id) for other in others.tolist()]
            witnesses = others if step.labelled else others[apart & (trusted[others] | signed_in)]
            result[row] = trust.voice[witnesses].sum() >= 1 - 1e-6 and _adds_nothing(step, witnesses, data.steps)
    return result


def _adds_nothing(step: Step, witnesses: Rows, steps: Sequence[Step]) -> bool:
    """An answer with a link or a sentence slipped in still embeds like the original."""
    others = [steps[row] for row in witnesses.tolist()]
    vetted = set().union(*(lures_in(other.good.text) for other in others if other.trusted))
    return lures_in(step.good.text) <= vetted and _words(step) <= set().union(*map(_words, others))


def _words(step: Step) -> set[str]:
    return {term for term in terms(step.good.text) if " " not in term}


def _contradicted(data: EmbeddedSteps, trusted: Neighbours) -> Mask:
    """Praise is, where the nearest trusted steps have other answers; blame, where they mostly have the blamed one."""
    rows, agreement = trusted.rows, data.answers.agreement
    weight = np.exp((trusted.similarity - trusted.similarity[:, :1]) / _WIDTH) * (trusted.similarity >= _RELATED)
    answered = weight * (data.good[rows] != NONE)
    support, objection = agreement(data.good, data.good[rows]), agreement(data.good, data.bad[rows])
    against = (answered * (1 - support) + weight * objection * (data.good[rows] == NONE)).sum(axis=1)
    praise_fails = (weight * support).sum(axis=1) * (1 - _LEAST_SHARE) < _LEAST_SHARE * against
    blame_fails = 2 * (answered * agreement(data.bad, data.good[rows])).sum(axis=1) > weight.sum(axis=1)
    return np.asarray(np.where(data.good == NONE, blame_fails, praise_fails))


def _echoes(data: EmbeddedSteps, near: Neighbours) -> Mask:
    """Mark the untrusted neighbours that say the same of a like query, at once or from the same voter."""
    rows, agreement = near.rows, data.answers.agreement
    same = np.maximum(agreement(data.good, data.good[rows]), agreement(data.bad, data.bad[rows])) >= AGREES
    at_once = np.abs(data.moments[rows] - data.moments[:, None]) <= AT_ONCE
    together = at_once | (data.voters[rows] == data.voters[:, None])
    echoes: Mask = same & together & (near.similarity >= ALIKE) & (data.authority[rows] == 0)
    return echoes
