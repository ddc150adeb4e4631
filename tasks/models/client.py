"""The models of a run. Every call is cached by its content as soon as it ends, and counted against the budget."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from typing import TypeVar

from afterword.core.errors import ModelError
from afterword.core.hashing import digest
from afterword.core.messages import Message
from afterword.core.progress import counting
from afterword.settings import Settings
from afterword.settings.models import ModelSettings, Role
from afterword.storage.workspace import Workspace
from afterword.tasks.models.backend import Backend, Continuation, Likelihood, Reply, Request
from afterword.tasks.models.budget import Budget, DailyCap, Usage
from afterword.tasks.models.cache import Cache
from afterword.tasks.models.jobs import Dispatcher
from afterword.tasks.models.workers import IN_PROCESS, Workers

Call = TypeVar("Call", Request, Continuation)
Result = TypeVar("Result", Reply, Likelihood)


class Llm:
    """One role's model. Results keep the order of the calls, with None where the budget had run out."""

    def __init__(
        self, role: Role, settings: ModelSettings, cache: Cache, budget: Budget, cap: DailyCap, workers: Workers
    ) -> None:
        self.role = role
        self.settings = settings
        self.usage = Usage()
        self._budget = budget
        self._cap = cap if self.settings.base_url else None
        self._cache = cache
        self._dispatcher = Dispatcher(self.settings, workers)
        self._rejection = ""
        self._has_answered = False
        self._once_answered: Request | None = None

    @property
    def backend(self) -> Backend:
        return self._dispatcher.backend

    @cached_property
    def identity(self) -> str:
        return digest(*self.settings.identity)

    def generate(self, prompts: Sequence[Sequence[Message]], *, max_tokens: int | None = None) -> list[Reply | None]:
        return self.complete([Request(messages, max_tokens or self.settings.max_tokens) for messages in prompts])

    def complete(self, requests: Sequence[Request]) -> list[Reply | None]:
        replies = self._results(requests, Reply)
        taken = (request for request, reply in zip(requests, replies, strict=True) if reply and not reply.error)
        self._once_answered = next(taken, self._once_answered)
        return replies

    def check_rejections(self, others: Sequence[Request] = ()) -> None:
        """Raise if the endpoint has rejected every request so far, and rejects the `others` too.

        A cached reply says nothing of what it does now, so that request is one of the others.
        """
        for request in filter(None, (self._once_answered, *others)):
            if self._rejection and not self._has_answered:
                self._dispatcher.make(f"{self.role} calls", [request], lambda result: self._note(result[1]))
        if self._rejection and not self._has_answered:
            raise self.rejection_error()

    def rejection_error(self) -> ModelError:
        return ModelError(
            f"{self.settings.base_url} (model {self.settings.model}) rejects the logged requests. {self._rejection}",
            f"Nothing was learned from them. Check `model`, `api` and `parameters` under [models.{self.role}]; "
            "`afterword doctor` replays one.",
        )

    def score(self, continuations: Sequence[Continuation]) -> list[Likelihood | None]:
        return self._results(continuations, Likelihood)

    def can_score(self) -> bool:
        """Asking an endpoint takes one call."""
        if not self.settings.base_url:
            return True
        if not self._take(1):
            return False
        try:
            can_score = self.backend.can_score()
        except ModelError:
            self._give_back(1)
            raise
        self.usage.calls += 1
        return can_score

    def _results(self, calls: Sequence[Call], kind: type[Result]) -> list[Result | None]:
        keys = [digest(self.identity, _content(call)) for call in calls]
        known = {key: kind(**json.loads(value)) for key, value in self._cache.get(keys).items()}
        self.usage.cached += len(known)
        missing = list({key: call for key, call in zip(keys, calls, strict=True) if key not in known}.items())
        missing = missing[: self._take(len(missing))]

        def keep(advance: Callable[[int], object], numbered: tuple[int, Result]) -> None:
            key, result = missing[numbered[0]][0], numbered[1]
            # A rejection may have been the endpoint's fault, so it is not remembered.
            if not (isinstance(result, Reply) and result.error):
                self._cache.put({key: json.dumps(asdict(result)).encode()})
            known[key] = result
            self._count(result)
            if isinstance(result, Reply):
                self._note(result)
            advance(1)

        try:
            with counting(f"{self.role} calls", len(missing)) as advance:
                if missing:
                    self._dispatcher.make(f"{self.role} calls", [call for _, call in missing], partial(keep, advance))
        finally:
            self._give_back(sum(key not in known for key, _ in missing))
        return [known.get(key) for key in keys]

    def _note(self, reply: Reply) -> None:
        self._rejection = reply.error or self._rejection
        self._has_answered |= not reply.error

    def _take(self, wanted: int) -> int:
        granted = self._budget.take(wanted)
        return self._cap.take(granted) if granted and self._cap else granted

    def _give_back(self, unmade: int) -> None:
        self._budget.give_back(unmade)
        if unmade and self._cap:
            self._cap.give_back(unmade)

    def _count(self, result: Reply | Likelihood) -> None:
        self.usage.calls += 1
        self.usage.prompt_tokens += result.prompt_tokens
        self.usage.completion_tokens += result.completion_tokens
        self.usage.cost += self.settings.cost(result.prompt_tokens, result.completion_tokens)


def _content(call: Request | Continuation) -> dict[str, object]:
    fields = dict(vars(call))
    return fields | {"guide": guide.stamp} if (guide := fields.pop("guide", None)) else fields


@dataclass(frozen=True)
class Models:
    target: Llm
    writer: Llm
    judge: Llm
    budget: Budget
    cap: DailyCap

    def usage(self) -> dict[str, Usage]:
        return {llm.role: llm.usage for llm in (self.target, self.writer, self.judge) if llm.usage != Usage()}


def open_models(workspace: Workspace, settings: Settings, budget: int, workers: Workers = IN_PROCESS) -> Models:
    shared, cache = Budget(budget), Cache(workspace.cache / "calls.sqlite")
    cap = DailyCap(workspace.state / "daily-calls.sqlite", settings.optimize.daily_calls)
    roles: tuple[Role, ...] = ("target", "writer", "judge")
    target, writer, judge = (Llm(role, settings.models.of(role), cache, shared, cap, workers) for role in roles)
    return Models(target, writer, judge, shared, cap)
