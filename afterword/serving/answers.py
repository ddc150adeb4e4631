"""Answer from the documents: compose, generate, verify, and abstain where nothing relevant was found."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from afterword.core.contexts import Context
from afterword.core.errors import InputError
from afterword.core.messages import Message, last_user_turn, surrounded
from afterword.providers.generation import Generate
from afterword.retrieval.composer import render
from afterword.retrieval.documents.citations import Citations
from afterword.retrieval.documents.claims import DECLINES
from afterword.serving.prompt import Prompt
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

    @property
    def supported(self) -> bool:
        return not self.abstained and not self.blocked and self.citations.supported

    def to_dict(self) -> dict[str, Any]:
        fields = {name: getattr(self, name) for name in ("id", "text", "abstained", "blocked", "supported")}
        return {**fields, "citations": self.citations.to_dict()}


class Serving(Protocol):
    """What answering needs of the client, which imports this module."""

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
        return Answer(prompt.id, settings.abstention, _NOTHING, prompt, abstained=True)
    written = _generated(aw, prompt, generate, model)
    text = aw.moderate(written)
    if text is None:
        aw.record(prompt, None, model=model, metadata={"blocked": True})
        return Answer(prompt.id, settings.abstention, _NOTHING, prompt, blocked=True)
    citations = aw.cite(prompt, text)
    states = any(sentence.supported is not None for sentence in citations.sentences)
    abstained = not text.strip() or (not states and any(DECLINES.match(s.text) for s in citations.sentences))
    facts = {"abstained": True} if abstained else {"faithfulness": citations.faithfulness}
    aw.record(prompt, text, model=model, metadata=facts)
    if not citations.supported and not withheld:
        score = 0.0 if citations.invented else citations.faithfulness / 2
        aw.feedback(prompt.id, score=score, comment=_complaint(citations), tenant=prompt.request.scope.tenant)
    return Answer(prompt.id, text if text.strip() else settings.abstention, citations, prompt, abstained)


def _relevance(context: Context) -> float:
    return float(context.details.get("relevance", context.why.get("similarity", 0.0)))


def _generated(aw: Serving, prompt: Prompt, generate: Generate, model: str | None) -> str:
    messages: list[Message] = (
        list(prompt.messages)
        if prompt.request.dialect == "chat"
        else render(prompt.request.messages, prompt.contexts, prompt.layout or Layout())
    )
    turn = last_user_turn(messages)
    if turn is not None and any(context.kind == "document" for context in prompt.contexts):
        messages[turn] = surrounded(messages[turn], after=_REQUEST)
    try:
        text = generate(messages)
    except Exception as error:
        aw.record(prompt, None, model=model, metadata={"error": type(error).__name__})
        raise
    if text is not None and not isinstance(text, str):
        raise InputError(f"`generate` returned a {type(text).__name__}.", "Return the text of the model's reply.")
    return text or ""


def _complaint(citations: Citations) -> str:
    faults = [f'The sources do not support: "{sentence.text}"' for sentence in citations.unsupported[:3]]
    return "\n".join(faults + [f"There is no source [{number}]." for number in citations.invented[:3]])
