"""Turn requests into prompts: pick each one's version, retrieve, randomise where asked to, and render."""

from collections.abc import Sequence
from typing import Any

from afterword.core.contexts import Context
from afterword.core.messages import SYSTEM_ROLES, query_of
from afterword.core.tool_calls import offered_tools
from afterword.retrieval.encoder import Vectors
from afterword.retrieval.query import Query, embed_conversations
from afterword.serving.experiments import Choice, draw
from afterword.serving.messages import role_of
from afterword.serving.moderation import Moderator, moderated_contexts
from afterword.serving.placement import placed
from afterword.serving.prompt import Arm, Prompt, exposures
from afterword.serving.request import Request
from afterword.serving.versions import Lineup, LoadedVersion
from afterword.settings import Settings
from afterword.settings.layout import Layout

_UNSENT = {"control": "withheld from the control group", "shadow": "would have been served"}


def compose_all(
    requests: Sequence[Request], lineup: Lineup, *, shadow: bool, moderator: Moderator | None = None
) -> list[Prompt]:
    """The requests of one version are embedded together."""
    versions = [lineup.version_for(request) for request in requests]
    prompts: dict[int, Prompt] = {}
    for version in set(versions):
        rows = [row for row, chosen in enumerate(versions) if chosen is version]
        vectors = embed_conversations(version.embed_queries, [requests[row].messages for row in rows])
        for row, vector in zip(rows, vectors, strict=True):
            candidates = _candidates(requests[row], vector, version, lineup.settings)
            candidates = moderated_contexts(moderator, candidates) if moderator else candidates
            if failure := requests[row].failure:
                candidates = failure.renewed(candidates, version.retriever.layout)
            prompts[row] = _prompt(requests[row], candidates, version, lineup, shadow)
    return [prompts[row] for row in range(len(requests))]


def unchanged(request: Request, version: str | None) -> Prompt:
    return Prompt(request.id, version, placed(request.given, [], Layout(), request.dialect), [], "failed", request)


def query_for(request: Request, vector: Vectors) -> Query:
    return Query(
        query_of(request.messages),
        vector,
        request.scope,
        request.messages,
        where=request.where,
        response_format=request.response_format,
        tools=offered_tools(request.metadata),
    )


def _candidates(request: Request, vector: Vectors, version: LoadedVersion, settings: Settings) -> list[Context]:
    query = query_for(request, vector)
    if request.failure:
        query = request.failure.query(query, version.embed_queries([request.failure.text])[0])
    found = version.candidates(query, settings.serving) if query.text.strip() else []
    serves_documents = settings.documents.serves(request.scope.task)
    return [context for context in found if serves_documents or context.kind != "document"]


def _prompt(
    request: Request, candidates: list[Context], version: LoadedVersion, lineup: Lineup, shadow: bool
) -> Prompt:
    settings, layout = lineup.settings.serving, version.retriever.layout
    layout = request.failure.layout(layout) if request.failure else layout
    if request.dialect == "anthropic" and role_of(request.given[0]) not in SYSTEM_ROLES:
        # The app sends its system prompt apart from these messages, and they cannot start with another.
        layout = layout.model_copy(update={"examples_as": "turns", "instructions_in": "user"})
    explore = 0.0 if shadow else settings.explore
    luck = draw(request, "explore", query_of(request.messages)) if explore else 0.0
    choice = Choice.explore(candidates, layout, explore, luck)
    arm: Arm = "current" if version is lineup.current else "canary"
    if shadow:
        arm = "shadow"
    elif settings.control and draw(request, "control") < settings.control:
        arm = "control"
    contexts = [] if arm in _UNSENT else choice.contexts
    return Prompt(
        request.id,
        version.name,
        placed(request.given, contexts, layout, request.dialect),
        contexts,
        arm,
        request,
        layout,
        _passed_over(candidates, choice, arm, version),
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


def _passed_over(
    candidates: list[Context], choice: Choice, arm: Arm, version: LoadedVersion
) -> list[tuple[Context, str]]:
    chosen, best = ({context.id for context in contexts} for contexts in (choice.contexts, choice.variants[0][0]))

    def reason(context: Context) -> str:
        if context.id in chosen:
            return _UNSENT[arm]
        if context.id in best:
            return "left out at random, to measure its effect"
        ahead = sum(other.kind == context.kind and other.score >= context.score for other in choice.variants[0][0])
        places = getattr(version.retriever.layout, f"{context.kind}s")
        return "others scored higher" if ahead >= places else "it did not fit beside the others"

    ranked = sorted(candidates, key=lambda context: -context.score)
    return [(context, reason(context)) for context in ranked if arm in _UNSENT or context.id not in chosen]
