"""Turn requests into prompts: pick each one's version, retrieve, randomise where asked to, and render."""

from collections.abc import Sequence
from typing import Any

from afterword.core.contexts import Context
from afterword.core.messages import SYSTEM_ROLES, query_of
from afterword.retrieval.query import Query, embed_conversations
from afterword.serving.events import exposures
from afterword.serving.experiments import Choice, draw
from afterword.serving.moderation import Moderator, moderated_contexts
from afterword.serving.placing import placed, role_of
from afterword.serving.prompt import Arm, Prompt
from afterword.serving.release import Release
from afterword.serving.releases import Lineup
from afterword.serving.request import Request
from afterword.settings.layout import Layout

_UNSENT = {"control": "withheld from the control group", "shadow": "would have been served"}


def compose_all(
    requests: Sequence[Request], lineup: Lineup, *, shadow: bool, moderator: Moderator | None = None
) -> list[Prompt]:
    canary = lineup.canary
    releases = [canary[1] if canary and canary[0].includes(request) else lineup.current for request in requests]
    prompts: dict[int, Prompt] = {}
    for release in set(releases):
        rows = [row for row, chosen in enumerate(releases) if chosen is release]
        vectors = embed_conversations(release.embed_queries, [requests[row].messages for row in rows])
        for row, vector in zip(rows, vectors, strict=True):
            request = requests[row]
            query = Query(query_of(request.messages), vector, request.scope, request.messages, where=request.where)
            candidates = release.candidates(query, lineup.settings.serving) if query.text.strip() else []
            if not lineup.settings.documents.serves(request.scope.task):
                candidates = [context for context in candidates if context.kind != "document"]
            candidates = moderated_contexts(moderator, candidates) if moderator else candidates
            prompts[row] = _prompt(request, candidates, release, lineup, shadow)
    return [prompts[row] for row in range(len(requests))]


def unchanged(request: Request, version: str | None) -> Prompt:
    return Prompt(request.id, version, placed(request.given, [], Layout(), request.dialect), [], "failed", request)


def _prompt(request: Request, candidates: list[Context], release: Release, lineup: Lineup, shadow: bool) -> Prompt:
    settings, layout = lineup.settings.serving, release.retriever.layout
    if request.dialect == "anthropic" and role_of(request.given[0]) not in SYSTEM_ROLES:
        # The app sends its system prompt apart from these messages, and they cannot start with another.
        layout = layout.model_copy(update={"examples_as": "turns", "instructions_in": "user"})
    explore = 0.0 if shadow else settings.explore
    luck = draw(request, "explore", query_of(request.messages)) if explore else 0.0
    choice = Choice.explore(candidates, layout, explore, luck)
    arm: Arm = "current" if release is lineup.current else "canary"
    if shadow:
        arm = "shadow"
    elif settings.control and draw(request, "control") < settings.control:
        arm = "control"
    contexts = [] if arm in _UNSENT else choice.contexts
    return Prompt(
        request.id,
        release.version,
        placed(request.given, contexts, layout, request.dialect),
        contexts,
        arm,
        request,
        layout,
        _passed_over(candidates, choice, arm, release),
        {context_id: (1 - settings.control) * chance for context_id, chance in choice.chances().items()},
        {"shadow": exposures(choice.contexts, {})} if shadow else _experiment(choice, lineup),
    )


def _experiment(choice: Choice, lineup: Lineup) -> dict[str, Any]:
    """The randomisation that a request was under, which lift and off-policy estimates need."""
    control, explored = lineup.settings.serving.control, len(choice.variants) > 1
    return {
        "control": control or None,
        "canary": lineup.canary[0].model_dump() if lineup.canary else None,
        "chances": [{"id": name, "chance": chance} for name, chance in choice.chances().items()] if explored else None,
        "odds": list(choice.odds(control).items()) if explored or control else None,
    }


def _passed_over(candidates: list[Context], choice: Choice, arm: Arm, release: Release) -> list[tuple[Context, str]]:
    chosen, best = ({context.id for context in contexts} for contexts in (choice.contexts, choice.variants[0][0]))

    def reason(context: Context) -> str:
        if context.id in chosen:
            return _UNSENT[arm]
        if context.id in best:
            return "left out at random, to measure its effect"
        ahead = sum(other.kind == context.kind and other.score >= context.score for other in choice.variants[0][0])
        places = getattr(release.retriever.layout, f"{context.kind}s")
        return "others scored higher" if ahead >= places else "it did not fit beside the others"

    ranked = sorted(candidates, key=lambda context: -context.score)
    return [(context, reason(context)) for context in ranked if arm in _UNSENT or context.id not in chosen]
