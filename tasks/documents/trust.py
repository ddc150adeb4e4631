"""Decide which verdicts on chunks reach other askers. Untrusted ones are weighed, not counted."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from afterword.core.sharing.abuse import AT_ONCE, moments
from afterword.tasks.documents.lessons import Lesson

_BURST = 3
_MOST_HEARD = 100
_ALIKE = 0.5


@dataclass(frozen=True)
class Verdict:
    lesson: Lesson
    row: int
    gain: float
    moment: float
    shared: bool
    """Whether it reaches others than its own user or session."""

    @property
    def side(self) -> tuple[int, bool]:
        return self.row, self.gain > 0


def weighed(lessons: Sequence[Lesson]) -> list[Verdict]:
    """`lessons` are oldest first."""
    clock = moments((each.step.asker.tenant, each.step.asker.user_id, each.step.time) for each in lessons)
    sides: dict[tuple[str | None, int, bool], list[Verdict]] = defaultdict(list)
    for lesson, moment in zip(lessons, clock, strict=True):
        for row, gain in lesson.gains.items():
            sides[lesson.step.asker.tenant, row, gain > 0].append(
                Verdict(lesson, row, gain, moment, lesson.step.trusted)
            )
    verdicts: list[Verdict] = []
    for (tenant, row, helped), own in sides.items():
        opposed = any(verdict.shared for verdict in sides.get((tenant, row, not helped), ()))
        verdicts += own if opposed else _heard(own)
    return verdicts


def _heard(side: Sequence[Verdict]) -> Iterator[Verdict]:
    """Signed-in users are heard once each, beside a trusted verdict or a user who was no part of the same burst."""
    voices: dict[str, int] = {}
    for place, verdict in enumerate(side):
        if not verdict.shared and (user := verdict.lesson.step.asker.user_id) and user not in voices:
            earlier = list(voices.values())[-_BURST:]
            if len(earlier) < _BURST or verdict.moment - side[earlier[0]].moment > AT_ONCE:
                voices[user] = place
    places = list(voices.values())[-_MOST_HEARD:]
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
    vectors = np.array([side[place].lesson.vector for place in places])
    alike, kept = vectors @ vectors.T >= _ALIKE, np.zeros(len(places), dtype=bool)
    for number in reversed(range(len(places))):
        kept[number] = (alike[number] & kept).sum() < _BURST
    return {places[number]: 1 / max(int((alike[number] & kept).sum()), 1) for number in np.flatnonzero(kept).tolist()}
