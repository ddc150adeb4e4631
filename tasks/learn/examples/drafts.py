"""Turn each good response into a draft example: its id, its wording, and who may be given it."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from afterword.core.answer_keys import answer_key, code_key
from afterword.core.contexts import LACKED, QUESTION, STATE, TOOLS, Context, Scope, question_key
from afterword.core.hashing import digest
from afterword.core.sharing.scrubbing import OMITTED
from afterword.core.steps import Step
from afterword.core.text import canonical
from afterword.core.transcripts import tools_called
from afterword.tasks.learn.dataset.dataset import Dataset
from afterword.tasks.learn.dataset.trust import ALIKE
from afterword.tasks.warehouse.catalogue import ContextRecord

_UNBACKED = "its feedback is untrusted, and no other user's outcome supports it yet"
_TYPED = "its correction is untrusted, and no trusted outcome has the same answer"
_SUSPECT = "a customer may have typed its correction: for another user, or with a link, contact or request for a secret"
_PERSONAL = "nothing shows that its answer is general"


@dataclass(frozen=True, slots=True)
class Draft:
    row: int
    context: Context
    restriction: str | None = None
    """Why it is kept to its own user or session."""
    known: ContextRecord | None = None

    @property
    def ownerless(self) -> bool:
        """Restricted to a user who is not known, so that nobody may be given it."""
        return bool(self.restriction) and not self.context.scope.is_private

    @property
    def pinned(self) -> bool:
        return self.known is not None and self.known.review == "pinned"

    @property
    def vouched(self) -> bool:
        return self.known is not None and self.known.vouched

    @property
    def barred(self) -> bool:
        return self.known is not None and self.known.barred


def example_id(scope: Scope, query: str, response: str, *, exact: bool = False) -> str:
    """An example that is kept to a user or session has the shared one's id, with a suffix.

    An `exact` id tells code from other code that differs only in its case.
    """
    answer = [code_key(response)] if exact else canonical(response)
    shared = digest(scope.tenant, scope.task, scope.groups, canonical(query), answer, length=12)
    owner = scope.user_id, scope.session_id
    return f"ex-{shared}-{digest(owner, length=6)}" if any(owner) else f"ex-{shared}"


def differ_in_case(code: str, other: str) -> bool:
    """Whether two answers that would have one id are different all the same."""
    return code != other and canonical(code) == canonical(other) and answer_key(code) != answer_key(other)


class _Decisions:
    """The examples that a review, a document or a rollback has decided on."""

    def __init__(self, records: Iterable[ContextRecord]) -> None:
        decided = [known for known in records if known.review or known.barred or known.held]
        self._by_id = {_shared_id(known.context.id): known for known in decided}
        self._by_source: dict[Hashable, dict[str, ContextRecord]] = defaultdict(dict)
        self._by_wording: dict[Hashable, dict[str, ContextRecord]] = defaultdict(dict)
        for known in decided:
            context, answer = known.context, answer_key(known.context.action)
            for source in context.sources if context.action and not known.authored else ():
                self._by_source[context.scope.tenant, source][answer] = known
            # Queries that differ only in a name or a number look the same to a reviewer.
            if known.barred:
                self._by_wording[context.scope, canonical(context.text)][answer] = known

    def about(self, example: Context, step: Step) -> ContextRecord | None:
        known, scope, text = self._by_id.get(example.id), example.scope, example.text
        if not known and (sourced := self._by_source.get((scope.tenant, step.id))):
            known = sourced.get(answer_key(step.good.written))
        if not known and OMITTED not in text and (worded := self._by_wording.get((scope, canonical(text)))):
            known = worded.get(answer_key(example.action))
        return known


def draft_examples(data: Dataset, catalogue: Mapping[str, ContextRecord]) -> Iterator[Draft]:
    """An example is named for its text as it was logged, so its id outlasts a change in what may be shown."""
    decisions = _Decisions(catalogue.values())
    named = {_shared_id(name): known.context.action for name, known in catalogue.items()}
    lacked = _lacked_tools(data)
    for row, (step, plain) in enumerate(zip(data.steps, data.each(_plain), strict=True)):
        if not plain:
            continue
        context, exact_id = plain
        scope, text, written = context.scope, context.text, step.good.written
        if exact := exact_id in named or differ_in_case(written, named.setdefault(context.id, written)):
            context = replace(context, id=exact_id)
        if lacked.get(row):
            context = replace(context, details={**context.details, LACKED: sorted(lacked[row])})
        known = catalogue.get(step.id) or decisions.about(context, step)
        restriction = _restriction(step, backed=data.votes.backed[row])
        if known and (known.authored or known.held):
            # An edit of one user's example is still that user's, and so is one that a rollback holds.
            # A state keeps its stand-ins, since the answer that a reviewer wrote for it uses them.
            yield Draft(
                row,
                replace(
                    known.context,
                    text=text if known.authored and not step.shows_state else known.context.text,
                    details={**known.context.details, **context.details},
                ),
                None,
                known,
            )
        elif known:
            # A review speaks for the example whoever gave it. An approval shares the answer that the reviewer saw.
            response = context.response if step.example else known.context.response or context.response
            context = replace(context, id=known.context.id, response=response)
            yield Draft(row, context, None if known.vouched else restriction, known)
        elif restriction and not step.suspect and (own := scope.kept_to(step.asker.user_id, step.asker.session_id)):
            name = example_id(own, step.situation, step.good.written, exact=exact)
            yield Draft(
                row,
                replace(
                    context,
                    id=name,
                    text=step.situation,
                    response=step.good.text,
                    tool_calls=step.good.tool_calls,
                    scope=own,
                ),
                restriction,
            )
        else:
            yield Draft(row, context, restriction)


def _plain(step: Step) -> tuple[Context, str] | None:
    """Its example before other steps or a review bear on it, and its exact id."""
    if not step.good:
        return None
    scope, example = step.shared_scope, step.example
    text, response = example or (step.shown_query, step.good.text)
    calls = step.example_calls if example else step.good.tool_calls
    usual, exact = (example_id(scope, step.situation, step.good.written, exact=e) for e in (False, True))
    return Context(usual, "example", text, response, (), 0, scope, _details(step), tool_calls=calls), exact


def _lacked_tools(data: Dataset) -> dict[int, set[str]]:
    """By row. Without its tool an agent makes an excuse, which is no example for one that has the tool."""
    lacked = {}
    calling, near = np.array([bool(step.good.tool_calls) for step in data.steps], dtype=bool), data.neighbours
    counted = (near.similarity >= ALIKE) & (calling & data.votes.backed)[near.rows]
    vouched = np.array([step.reviewed == "vouched" for step in data.steps], dtype=bool)
    for row in np.flatnonzero(counted.any(axis=1) & ~vouched).tolist():
        called = {name for other in near.rows[row, counted[row]] for name in data.steps[other].good.tools}
        lacked[row] = called - data.steps[row].tools - set(data.steps[row].good.tools)
    return lacked


def _details(step: Step) -> dict[str, Any]:
    tools = sorted({*step.good.tools, *(tools_called(step.messages) if step.shows_state else ())})
    named = {STATE: step.shows_state, TOOLS: tools}
    return {QUESTION: question_key(step.situation)} | {name: value for name, value in named.items() if value}


def _restriction(step: Step, *, backed: bool) -> str | None:
    if step.suspect:
        return _SUSPECT
    if not step.example or step.visible_to == ():
        return _PERSONAL
    return None if backed else _TYPED if step.corrected else _UNBACKED


def _shared_id(context_id: str) -> str:
    return "-".join(context_id.split("-")[:2])
