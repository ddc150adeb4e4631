"""Answer from the documents: compose, generate, verify, and abstain where nothing relevant was found."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

from afterword.core.contexts import Context
from afterword.core.errors import InputError
from afterword.core.messages import Message, last_user_turn, surrounded, without_reasoning
from afterword.providers.generation import Generate
from afterword.retrieval.composer import render
from afterword.retrieval.documents.citations import Citations
from afterword.retrieval.documents.claims import DECLINES
from afterword.serving.health import Problems
from afterword.serving.prompt import Prompt
from afterword.serving.request import Request
from afterword.settings.documents import DocumentSettings
from afterword.settings.layout import Layout

_REQUEST = "Answer from the sources only, and cite them by number, like [1]. If they do not say, reply: I don't know."
# The answer to a question this similar is evidence too, as when someone has corrected it.
_SAME_QUESTION = 0.8
_NOTHING = Citations([], [])


@dataclass(frozen=True)
class Answer:
    id: str
    """The interaction's id, for `feedback`."""
    text: str
    """The model's response; the `abstention` setting if there is none to give."""
    citations: Citations
    prompt: Prompt
    abstained: bool = False
    blocked: bool = False
    """True where the moderation hook refused the response."""
    calls: int = 1
    passed: bool | None = None
    """None where no check was asked for."""
    error: str | None = None
    """What the check said of an answer that failed it."""

    @property
    def supported(self) -> bool:
        return not self.abstained and not self.blocked and self.citations.supported

    def to_dict(self) -> dict[str, Any]:
        names = ("id", "text", "abstained", "blocked", "supported", "calls", "passed", "error")
        return {**{name: getattr(self, name) for name in names}, "citations": self.citations.to_dict()}


class Serving(Protocol):
    """What answering needs of the client, which imports this module."""

    problems: Problems

    def compose_requests(self, requests: Sequence[Request]) -> list[Prompt]: ...

    @property
    def record(self) -> Callable[..., str]: ...

    @property
    def feedback(self) -> Callable[..., None]: ...

    def cite(self, prompt: Prompt, response: str) -> Citations: ...

    def moderate(self, response: str) -> str | None: ...


def grounds(contexts: Sequence[Context]) -> list[Context]:
    """What an answer may rest on."""
    return [c for c in contexts if c.kind == "document" or (c.response and _relevance(c) >= _SAME_QUESTION)]


def answer(aw: Serving, prompt: Prompt, generate: Generate, model: str | None, settings: DocumentSettings) -> Answer:
    """Where an experiment withholds the contexts, the model answers without them, and is not marked down for it."""
    withheld = prompt.arm in ("control", "shadow")
    enough = settings.enough_relevance(max((c.details.get("among", 0) for c in prompt.contexts), default=0))
    if not withheld and not any(_relevance(context) >= enough for context in grounds(prompt.contexts)):
        # A prompt that could not be composed shows no gap in the documents.
        aw.record(prompt, settings.abstention, metadata={"abstained": prompt.arm != "failed"})
        return Answer(prompt.id, settings.abstention, _NOTHING, prompt, abstained=True, calls=0)
    messages = chat_of(prompt)
    turn = last_user_turn(messages)
    if turn is not None and any(context.kind == "document" for context in prompt.contexts):
        messages[turn] = surrounded(messages[turn], after=_REQUEST)
    with recording_errors(aw, prompt, model):
        written = reply_to(messages, generate)
    if (text := aw.moderate(written)) is None:
        return blocked(aw, prompt, model, settings.abstention)
    citations = aw.cite(prompt, text)
    states = any(sentence.supported is not None for sentence in citations.sentences)
    abstained = not text.strip() or (not states and any(DECLINES.match(s.text) for s in citations.sentences))
    facts = {"abstained": True} if abstained else {"faithfulness": citations.faithfulness}
    aw.record(prompt, text, model=model, metadata=facts)
    if not citations.supported and not withheld:
        score = 0.0 if citations.invented else citations.faithfulness / 2
        aw.feedback(prompt.id, score=score, comment=_complaint(citations), tenant=prompt.request.scope.tenant)
    return Answer(prompt.id, text if text.strip() else settings.abstention, citations, prompt, abstained)


def chat_of(prompt: Prompt) -> list[Message]:
    request = prompt.request
    if request.dialect == "chat" and not request.failure:
        return list(prompt.messages)
    messages = request.failure.told(request.messages) if request.failure else request.messages
    return render(messages, prompt.contexts, prompt.layout or Layout())


def reply_to(messages: Sequence[Message], generate: Generate) -> str:
    text = generate(messages)
    if text is not None and not isinstance(text, str):
        raise InputError(f"`generate` returned a {type(text).__name__}.", "Return the text of the model's reply.")
    return without_reasoning(text or "")


@contextmanager
def recording_errors(aw: Serving, prompt: Prompt, model: str | None) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        aw.record(prompt, None, model=model, metadata={"error": type(error).__name__})
        raise


def blocked(aw: Serving, prompt: Prompt, model: str | None, text: str) -> Answer:
    aw.record(prompt, None, model=model, metadata={"blocked": True})
    return Answer(prompt.id, text, _NOTHING, prompt, blocked=True)


def _relevance(context: Context) -> float:
    return float(context.details.get("relevance", context.why.get("similarity", 0.0)))


def _complaint(citations: Citations) -> str:
    faults = [f'The sources do not support: "{sentence.text}"' for sentence in citations.unsupported[:3]]
    return "\n".join(faults + [f"There is no source [{number}]." for number in citations.invented[:3]])
