"""Draft an answer and check it. While it fails, retrieve again with the draft and the error, and regenerate."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from afterword.checks.checker import CheckResult
from afterword.core.errors import InputError
from afterword.core.formats import unfenced
from afterword.providers.generation import Generate
from afterword.retrieval.retries import Failure
from afterword.serving.answers import Answer, Serving, blocked, chat_of, recording_errors, reply_to
from afterword.serving.checking import Check
from afterword.serving.prompt import Prompt


class _Draft(NamedTuple):
    prompt: Prompt
    text: str
    result: CheckResult

    @property
    def failure(self) -> Failure:
        return Failure(self.text, self.result.feedback, self.prompt.contexts, self.prompt.request.failure)


@dataclass(frozen=True)
class Drafting:
    aw: Serving
    generate: Generate
    model: str | None
    check: Check
    max_calls: int
    trusted: bool

    def __post_init__(self) -> None:
        if type(self.max_calls) is not int or self.max_calls < 1:
            raise InputError(f"`max_calls` is {self.max_calls!r}.", "Give a whole number, 1 or more.")
        if not isinstance(self.trusted, bool):
            raise InputError(f"`trusted` is {self.trusted!r}.", "Give true or false.")

    def answer(self, prompt: Prompt, abstention: str) -> Answer:
        """`abstention` stands in for a reply that moderation blocks."""
        with recording_errors(self.aw, prompt, self.model):
            text = self._write(prompt)
        drafts: list[_Draft] = []
        while text is not None:
            drafts.append(draft := _Draft(prompt, text, self._checked(prompt, text)))
            if draft.result.passed or len(drafts) == self.max_calls:
                return self._best(drafts, len(drafts))
            try:
                [prompt] = self.aw.compose_requests([replace(prompt.request, failure=draft.failure)])
                text = self._write(prompt)
            except Exception as error:
                self.aw.problems.warn(f"A retry ended in {type(error).__name__}, so a failed draft was returned.")
                return self._best(drafts, len(drafts) + 1)
        return replace(blocked(self.aw, prompt, self.model, abstention), calls=len(drafts) + 1)

    def _write(self, prompt: Prompt) -> str | None:
        """Moderation comes first, so that what is checked is what the user gets."""
        text = reply_to(chat_of(prompt), self.generate)
        return self.aw.moderate(unfenced(text) if prompt.request.response_format else text)

    def _checked(self, prompt: Prompt, text: str) -> CheckResult:
        try:
            return self.check(text)
        except InputError:
            self.aw.record(prompt, text, model=self.model)
            raise

    def _best(self, drafts: list[_Draft], calls: int) -> Answer:
        """Only the draft that the user gets is recorded, so that no feedback can make an example of another."""
        prompt, text, result = best = max(drafts, key=lambda draft: draft.result.value)
        self.aw.record(prompt, text, model=self.model, metadata={"drafts": calls, "passed": result.passed})
        errors = [draft.failure.error for draft in drafts[: drafts.index(best) + 1] if not draft.result.passed]
        if errors and not result.crashed:
            # As a tool's output, the errors count as the asker's own material when the answer is screened.
            outcome = {"score": result.value, "tool_output": "\n".join(errors), "trusted": self.trusted}
            self.aw.feedback(prompt.id, tenant=prompt.request.scope.tenant, **outcome)
        error = None if result.passed else errors[-1]
        return Answer(
            prompt.id, text, self.aw.cite(prompt, text), prompt, calls=calls, passed=result.passed, error=error
        )
