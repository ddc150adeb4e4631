"""Make the logits processor for composed prompts."""

from collections.abc import Sequence
from typing import Any

from afterword.core.errors import InputError
from afterword.retrieval.decoding.guide import Guide, widened
from afterword.retrieval.decoding.states import Fingerprint
from afterword.retrieval.query import embed_conversations
from afterword.serving.compose import query_for
from afterword.serving.moderation import Moderator, moderated_contexts
from afterword.serving.prompt import Prompt
from afterword.serving.versions import Lineup, Versions
from afterword.settings import Settings


def logits_processor(versions: Versions, given: object, model: Any, tokenizer: Any, moderator: Moderator | None) -> Any:
    prompts: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
    lineup = versions.lineup
    # A single artifact has no settings of its own.
    if not versions.source.pinned:
        _check_settings(lineup.settings)
    if not prompts or not all(isinstance(prompt, Prompt) for prompt in prompts):
        raise InputError("`logits_processor` was given no prompt.", "Give what `compose` or `compose_many` returned.")
    if not hasattr(model, "generate") or not hasattr(tokenizer, "encode"):
        raise InputError(
            f"`logits_processor` was given a {type(model).__name__} and a {type(tokenizer).__name__}.",
            "Give a causal language model from transformers, and then its tokenizer.",
        )
    _check_model(versions, lineup, prompts, model, tokenizer)
    from afterword.retrieval.decoding.processor import GuidedProcessor

    guides: list[Guide | None] = [None] * len(prompts)
    with versions.problems.surviving("guide decoding"):
        guides = [_guide(lineup, prompt, moderator) for prompt in prompts]
    return GuidedProcessor(guides, tokenizer)


def _check_settings(settings: Settings) -> None:
    if not settings.decoding.enabled:
        raise InputError(
            "Guided decoding is off.", "Set `enabled = true` under [decoding], and run `afterword optimize`."
        )
    if url := settings.models.target.base_url:
        raise InputError(
            f"Guided decoding needs a local model, and the target is hosted at {url}.",
            "Under [models.target], name a model that runs locally and remove `base_url`.",
        )


def _check_model(versions: Versions, lineup: Lineup, prompts: Sequence[Prompt], model: Any, tokenizer: Any) -> None:
    """A version with no store, as after a rollback, must not stop the app."""
    for version in {lineup.version_for(prompt.request) for prompt in prompts}:
        if not (store := version.retriever.states):
            versions.problems.warn("decoding is not guided, since no states are published; run `afterword optimize`.")
        elif not store.model.matches(Fingerprint.of(store.model.name, model, tokenizer)):
            raise InputError(
                f"The states of {version.name} were built for {store.model.name}. This model or tokenizer differs.",
                "Use that model in eval mode, or make yours the target and run `afterword optimize --force`.",
            )


def _guide(lineup: Lineup, prompt: Prompt, moderator: Moderator | None) -> Guide | None:
    """The examples are searched as for a prompt, so scopes, rejections and fresh feedback all apply."""
    version = lineup.version_for(prompt.request)
    if not (store := version.retriever.states) or not store.weight:
        return None
    [vector] = embed_conversations(version.embed_queries, [prompt.request.messages])
    query = query_for(prompt.request, vector)
    found = version.candidates(query, lineup.settings.serving, widened(version.retriever))
    if moderator:
        found = [context for context in found if moderated_contexts(moderator, [context]) == [context]]
    return Guide.of(store, query.text, prompt.contexts, found)
