"""Try instructions on stored steps by replay: successive halving to choose one, and a sign test to confirm it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from scipy.special import bdtrc

from afterword.core.contexts import Context
from afterword.retrieval.composer import select
from afterword.tasks.grading.grader import Grade
from afterword.tasks.grading.match import MatchGrader
from afterword.tasks.learn.candidate import Candidate
from afterword.tasks.learn.dataset.answers import NONE
from afterword.tasks.learn.instructions.clusters import Convention
from afterword.tasks.learn.replay import Attempt, Replayer, Trial

# Retrieval withholds an instruction from most successes, so harm to them counts for less here.
_SUCCESS_WEIGHT = 0.25
_FIRST_ROUND = 2
_FINALISTS, _MOST_FINISHED = 4, 3
_CHANGED = 0.2
_ALPHA = 0.05


class BudgetSpent(Exception):
    """A trial could not be finished. Its calls are cached, so a later run goes on from there."""


@dataclass(frozen=True)
class Effect:
    """Rows that an instruction was tried on, and those whose grade it raised and lowered."""

    tried: Sequence[int] = ()
    helped: Sequence[int] = ()
    harmed: Sequence[int] = ()
    answers: dict[int, tuple[str, str]] = field(default_factory=dict)
    """By row: the answer without it and with it."""

    @property
    def significant(self) -> bool:
        """A one-sided sign test. Only the winner is tested, on unseen steps, so its rivals need no allowance."""
        changed = len(self.helped) + len(self.harmed)
        return bool(self.helped) and bool(bdtrc(len(self.helped) - 1, changed, 0.5) < _ALPHA)

    def counts(self) -> dict[str, int]:
        return {"tried": len(self.tried), "helped": len(self.helped), "harmed": len(self.harmed)}


@dataclass(frozen=True)
class InstructionTester:
    """Replays steps beside the contexts that they would be served, except examples from the `barred` rows."""

    candidate: Candidate
    replayer: Replayer
    barred: Sequence[int] = ()
    convention: Convention | None = None

    def attempts(self, trials: Sequence[tuple[int, Context | None]], *, without: str | None = None) -> list[Attempt]:
        results = self.replayer.run([self._trial(row, added, without) for row, added in trials])
        if None in results:
            raise BudgetSpent
        return [self._strict(row, attempt) for (row, _), attempt in zip(trials, results, strict=True) if attempt]

    def effect(self, instruction: Context, rows: Sequence[int]) -> Effect:
        attempts = self.attempts(
            [(row, added) for row in rows for added in (None, instruction)], without=instruction.id
        )
        both = zip(rows, zip(attempts[::2], attempts[1::2], strict=True), strict=True)
        pairs = {row: (before, after) for row, (before, after) in both if not before.invalid}
        helped = [row for row, (before, after) in pairs.items() if self._is_fixed(row, before, after)]
        harmed = [row for row, (before, after) in pairs.items() if before.grade.value - after.grade.value > _CHANGED]
        return Effect(
            list(pairs),
            helped,
            harmed,
            {row: (before.answer.written, after.answer.written) for row, (before, after) in pairs.items()},
        )

    def scores(self, proposals: Sequence[Context], rows: Sequence[int]) -> list[float]:
        """Each proposal's weighted mean grade."""
        data = self.candidate.data
        weights = [_SUCCESS_WEIGHT if data.bad[row] == NONE else 1 for row in rows]
        attempts = iter(self.attempts([(row, proposal) for proposal in proposals for row in rows]))
        return [sum(weight * next(attempts).grade.value for weight in weights) / sum(weights) for _ in proposals]

    def _is_fixed(self, row: int, before: Attempt, after: Attempt) -> bool:
        """A better answer that now keeps the convention counts, although a value in it is still wrong."""
        gain, query = after.grade.value - before.grade.value, self.candidate.data.steps[row].query
        kept = [self.convention is not None and self.convention.is_kept_by(query, a.answer) for a in (before, after)]
        return (after.grade.right and gain > _CHANGED) or (kept == [False, True] and gain > 0)

    def _strict(self, row: int, attempt: Attempt) -> Attempt:
        """Where the right answer is a canned reply, something like it is only half right, unless a judge was chosen."""
        data = self.candidate.data
        answers, good = data.answers, data.good[row]
        differs = (
            not data.steps[row].of_agent
            and good != NONE
            and answers.closed[good]
            and answers.numbers([attempt.answer])[0] != good
        )
        if differs and attempt.grade.right and type(self.replayer.grader) is MatchGrader:
            return replace(attempt, grade=Grade(0.5, "It is not the exact reply."))
        return attempt

    def _trial(self, row: int, added: Context | None, without: str | None) -> Trial:
        retriever, query = self.candidate.retriever, self.candidate.query_without_own(row, self.barred)
        contexts = retriever.retrieve(replace(query, excluded={*query.excluded, without or ""}))
        if added:
            contexts = select([replace(added, score=1.0), *contexts], retriever.layout)
        return Trial(self.candidate.data.steps[row], contexts, retriever.layout)


@dataclass(frozen=True)
class ScoredInstruction:
    proposal: Context
    score: float
    steps: int


def halve(tester: InstructionTester, proposals: Sequence[Context], rows: Sequence[int]) -> list[ScoredInstruction]:
    """Double the steps and drop the worse half each round. Returns all the proposals, the best first."""
    dropped: list[ScoredInstruction] = []
    count = _FIRST_ROUND
    while len(ranked := rank(tester, proposals, rows[:count])) > _FINALISTS and count < len(rows):
        kept = -(-len(ranked) // 2)
        proposals, dropped, count = [s.proposal for s in ranked[:kept]], ranked[kept:] + dropped, 2 * count
    return _finish(tester, ranked + dropped, rows)


def _finish(
    tester: InstructionTester, ranking: Sequence[ScoredInstruction], rows: Sequence[int]
) -> list[ScoredInstruction]:
    """Try the leader on every step. Short rounds end in ties, so if it slips, the next ones that may beat it follow."""
    finished: list[ScoredInstruction] = []
    for scored in ranking[:_MOST_FINISHED]:
        if finished and scored.score <= max(other.score for other in finished):
            break
        finished += rank(tester, [scored.proposal], rows)
    return [*sorted(finished, key=lambda scored: -scored.score), *ranking[len(finished) :]]


def rank(tester: InstructionTester, proposals: Sequence[Context], rows: Sequence[int]) -> list[ScoredInstruction]:
    """Of two that score alike, the shorter wins, and then the earlier."""
    scores = tester.scores(proposals, rows)
    ranking = [ScoredInstruction(proposal, score, len(rows)) for proposal, score in zip(proposals, scores, strict=True)]
    return sorted(ranking, key=lambda scored: (-scored.score, len(scored.proposal.text)))
