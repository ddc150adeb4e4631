"""A composed prompt, and why it is as it is."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from afterword.core.contexts import Context
from afterword.core.values import plain
from afterword.serving.request import Request
from afterword.settings.layout import Layout

Arm = Literal["current", "canary", "control", "shadow", "failed"]

_ARMS = {
    "current": "",
    "canary": " This user is in its canary.",
    "control": " This user is in the control group, so the prompt is unchanged.",
    "shadow": " Shadow mode is on, so the prompt is unchanged.",
    "failed": " Composing failed (see the log), so the prompt is unchanged.",
}
_SHOWN_CHARACTERS = 200


@dataclass(frozen=True)
class Prompt:
    """Send `messages`, in the app's own dialect, to the model. `contexts` are the ones in them, best first."""

    id: str
    version: str | None
    messages: list[Any]
    contexts: list[Context]
    arm: Arm
    request: Request = field(repr=False)
    layout: Layout | None = field(default=None, repr=False)
    passed_over: Sequence[tuple[Context, str]] = field(default=(), repr=False)
    """The candidates that are not in the prompt, each with the reason."""
    propensities: Mapping[str, float] = field(default_factory=dict, repr=False)
    experiment: Mapping[str, Any] = field(default_factory=dict, repr=False)

    def to_dict(self) -> dict[str, Any]:
        contexts = [context.to_dict() for context in self.contexts]
        messages = plain(self.messages)
        return {"id": self.id, "version": self.version, "messages": messages, "contexts": contexts}

    def explain(self) -> str:
        """Say why each context was chosen, and why the runners-up were not."""
        lines = [(f"Version {self.version}." if self.version else "Nothing is published yet.") + _ARMS[self.arm]]
        for place, context in enumerate(self.contexts, start=1):
            chance = self.propensities.get(context.id, 1)
            lines += _described(context, f"{place}.", f"served with probability {chance:.3f}" if chance < 1 else "")
        if not self.contexts and not self.passed_over:
            lines.append("No context that this asker may see fits the query.")
        if self.passed_over:
            lines.append("Left out:")
        for context, reason in self.passed_over:
            lines += _described(context, "-", reason)
        return "\n".join(lines)


def exposures(contexts: Sequence[Context], propensities: Mapping[str, float]) -> list[dict[str, Any]]:
    return [
        {"id": c.id, "kind": c.kind, "position": place, "propensity": propensities.get(c.id, 1.0), "score": c.score}
        for place, c in enumerate(contexts, start=1)
    ]


def _described(context: Context, mark: str, remark: str) -> list[str]:
    parts = ", ".join(f"{name} {value:.3f}" for name, value in context.why.items())
    limits = ", ".join(f"{name} {value}" for name, value in context.scope.to_dict().items())
    sources = ", ".join(context.sources[:3]) + (f" and {len(context.sources) - 3} more" if context.sources[3:] else "")
    fresh = context.details.get("fresh")
    facts = (fresh and f"a fresh {fresh}", sources and f"from {sources}", limits and f"only for {limits}", remark)
    text = " ".join(" -> ".join(filter(None, (context.text, context.action))).split())
    lines = (
        f"{mark} {context.kind} {context.id}: score {context.score:.3f}" + (f" ({parts})" if parts else ""),
        "; ".join(filter(None, facts)),
        text[:_SHOWN_CHARACTERS] + ("..." if text[_SHOWN_CHARACTERS:] else ""),
    )
    return [lines[0], *(f"   {line}" for line in lines[1:] if line)]
