"""Find the examples and instructions that an authoritative document or the app's system prompt overrules."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from afterword.core.contexts import Context, Scope
from afterword.retrieval.documents.bm25 import Bm25Index
from afterword.retrieval.documents.claims import (
    Statement,
    claims_in,
    share,
    statement_of,
    statement_without_labels,
    units_of,
)
from afterword.retrieval.documents.terms import terms

SYSTEM_PROMPT = "the system prompt"

_RELATED = 12
# The share of a claim's words that a sentence must have to be about the same thing, and to be its denial.
_SAME_MATTER, _SAME_WORDS = 0.6, 0.8
_AS_CLOSE = 0.15
_RESTS_ON = 0.5


@dataclass(frozen=True)
class Text:
    """A chunk of an authoritative document, or a system prompt; as it is now, or as it once was."""

    origin: str
    scope: Scope
    text: str
    current: bool
    label: str = ""

    def governs(self, scope: Scope) -> bool:
        if self.origin == SYSTEM_PROMPT:
            return (self.scope.tenant, self.scope.task) == (scope.tenant, scope.task)
        return self.scope.admits(scope)


@dataclass(frozen=True)
class _Rule:
    """One sentence of a text."""

    of: Text
    sentence: str

    @property
    def statement(self) -> Statement:
        return statement_without_labels(self.sentence)

    @property
    def words(self) -> frozenset[str]:
        return self.statement.words | statement_of(self.of.label).words

    @property
    def key(self) -> tuple[str, Scope, str]:
        return self.of.origin, self.of.scope, " ".join(self.sentence.split())


class Precedence:
    def __init__(self, texts: Sequence[Text]) -> None:
        """Of a former text, only the sentences that are gone count."""
        rules = [_Rule(text, claim.words) for text in texts for claim in claims_in(text.text)]
        self._rules = list({rule.key: rule for rule in sorted(rules, key=lambda rule: rule.of.current)}.values())
        labels, sentences = [rule.of.label for rule in self._rules], [rule.sentence for rule in self._rules]
        self._bm25 = Bm25Index.build(labels, sentences) if rules else None
        self._reasons: dict[str, str | None] = {}
        self._prompts = [text for text in texts if text.origin == SYSTEM_PROMPT]

    def overruled(self, context: Context) -> str | None:
        """Say why, if the context disagrees with a current text or rests on a sentence that is gone."""
        if self._rules and context.id not in self._reasons:
            self._reasons[context.id] = self._reason(context)
        return self._reasons.get(context.id)

    def _reason(self, context: Context) -> str | None:
        question = statement_of(_question(context))
        for claim in claims_in(_stated(context)):
            stated, related = statement_without_labels(claim.words), list(self._related(context, claim.words))
            current = [rule for rule in related if rule.of.current]
            if rule := _contradicting(claim.words, question, current):
                return f'{rule.of.origin} says: "{rule.sentence}"'
            if rule := _withdrawn(stated, question, current, [rule for rule in related if not rule.of.current]):
                return f'{rule.of.origin} no longer says: "{rule.sentence}"'
        return None

    def reference(self, context: Context) -> tuple[float, Text] | None:
        """The current text that a judge should hold the context against, and how closely it bears on it."""
        said = statement_of(f"{context.text}\n{context.response or ''}").words
        rules = (rule for rule in self._related(context, _stated(context)) if rule.of.current)
        bearing = [(share(said, rule.words), rule.of) for rule in rules if rule.of.origin != SYSTEM_PROMPT]
        prompts = [text for text in self._prompts if text.governs(context.scope)]
        if not all(text.current for text in prompts):
            bearing.append((_RESTS_ON, prompts[0]))
        return max((pair for pair in bearing if pair[0] >= _RESTS_ON / 2), key=lambda pair: pair[0], default=None)

    def _related(self, context: Context, claim: str) -> Iterator[_Rule]:
        if self._bm25 is None:
            return
        scores = self._bm25.scores(self._bm25.weighed(terms(f"{_question(context)}\n{claim}")))
        rows, left = np.flatnonzero(scores), _RELATED
        for row in rows[np.argsort(-scores[rows], kind="stable")]:
            if self._rules[row].of.governs(context.scope):
                yield self._rules[row]
                if not (left := left - 1):
                    return


NO_PRECEDENCE = Precedence([])


def _stated(context: Context) -> str:
    """An example states what its answer says, which is nothing if that is only a call."""
    return context.text if context.response is None else context.response


def _question(context: Context) -> str:
    return context.text if context.kind == "example" else ""


def _matter(stated: Statement, question: Statement, rule: _Rule) -> float:
    """How far a rule is about what is stated. A terse answer takes its subject from the question."""
    subjects = (stated.words, stated.words | question.words)
    return max(share(words, rule.words) * (len(words & rule.words) > 1) for words in subjects)


def _contradicting(claim: str, question: Statement, current: Sequence[_Rule]) -> _Rule | None:
    """A rule on the same matter gives another figure of that kind or denies it, and none that is as close agrees."""
    stated = statement_without_labels(claim)
    matters = [(_matter(stated, question, rule), rule) for rule in current]
    least = max([_SAME_MATTER, *(matter - _AS_CLOSE for matter, _ in matters)])
    close = [rule for matter, rule in sorted(matters, key=lambda pair: -pair[0]) if matter >= least]
    unbacked = stated.figures - question.figures - {figure for rule in close for figure in rule.statement.figures}
    for rule in close if unbacked else ():
        if other := rule.statement.figures - stated.figures:
            ours, theirs = units_of(claim, unbacked), units_of(rule.sentence, other)
            if ours & theirs or None in ours | theirs:
                return rule
    same = [
        rule
        for rule in close
        if share(stated.words, rule.words) >= _SAME_WORDS and share(rule.statement.words, stated.words) >= _SAME_MATTER
    ]
    return same[0] if same and all(rule.statement.negated != stated.negated for rule in same) else None


def _withdrawn(
    stated: Statement, question: Statement, current: Sequence[_Rule], former: Sequence[_Rule]
) -> _Rule | None:
    """A sentence that is gone had much of what is stated, and some of it that nothing current on the matter has."""
    added = stated.terms - question.terms
    for old in former:
        taken = added & old.statement.terms
        if share(added, taken) < _RESTS_ON or len((stated.terms | question.terms) & (old.words | taken)) < 2:
            continue
        successors = [rule for rule in current if share(old.statement.words, rule.words) >= _RESTS_ON / 2]
        # Some apps fill their system prompt anew for each request. Only a sentence that was reworded is a change.
        reworded = any(share(old.statement.words, rule.words) >= _RESTS_ON for rule in successors)
        kept = {term for rule in successors for term in rule.words | rule.statement.figures}
        if taken - kept and (reworded or old.of.origin != SYSTEM_PROMPT):
            return old
    return None
