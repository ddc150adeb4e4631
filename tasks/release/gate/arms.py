"""The sides of a comparison: what a retriever, an artifact or nothing at all would put in each step's prompt."""

from collections import defaultdict
from collections.abc import Callable, Sequence, Set
from dataclasses import replace
from functools import cache

from afterword.core.contexts import Context
from afterword.core.steps import Step
from afterword.retrieval.artifact import Artifact
from afterword.retrieval.encoder import Embed
from afterword.retrieval.index import ContextIndex, Entry
from afterword.retrieval.query import Query, embed_conversations
from afterword.retrieval.retriever import Retriever
from afterword.retrieval.state import with_states
from afterword.settings.batch import ExampleSettings
from afterword.settings.layout import Layout
from afterword.tasks.learn.candidate import Candidate
from afterword.tasks.learn.dataset.embedded import query_for
from afterword.tasks.learn.replay import Trial
from afterword.tasks.models.embedder import Embedder
from afterword.tasks.release.gate.comparison import Arm

Barred = Callable[[Step, Context], bool]
"""Whether a context must stay out of a step's prompt."""


def retriever_arm(retriever: Retriever, embed: Embed, barred: Barred | None = None) -> Arm:
    def trial(step: Step, query: Query) -> Trial:
        while True:
            contexts = retriever.retrieve(query)
            unfair = {context.id for context in contexts if barred and barred(step, context)}
            if not unfair:
                return Trial(step, contexts, retriever.layout)
            query = replace(query, excluded={*query.excluded, *unfair})

    def compose(steps: Sequence[Step]) -> list[Trial]:
        vectors = embed_conversations(embed, [step.messages for step in steps])
        queries = list(map(query_for, steps, vectors))
        queries = with_states(queries, embed, lambda query: retriever.layout.is_agent(query.scope))
        return list(map(trial, steps, queries))

    return compose


def artifact_arm(
    artifact: Artifact | None, embedder: Embedder, barred: Barred | None = None, *, rewrites: bool = False
) -> Arm:
    """An artifact made with another encoder embeds the queries itself. `rewrites` lets it call its writer."""
    if artifact is None:
        return lambda steps: [Trial(step, (), Layout()) for step in steps]
    manifest, retriever = artifact.manifest, artifact.retriever if rewrites else artifact.retriever.without_calls()
    if (manifest.encoder_fingerprint, manifest.encoder) == (embedder.fingerprint, embedder.settings):
        return retriever_arm(retriever, embedder.queries, barred)
    return retriever_arm(retriever, artifact.embed_queries, barred)


def similarity_arm(candidate: Candidate, embed: Embed, settings: ExampleSettings, barred: Barred | None = None) -> Arm:
    """The newest examples that `candidate` would be allowed to serve, with no curation and no tuning."""

    def compose(steps: Sequence[Step]) -> list[Trial]:
        allowed = (example.draft for example in candidate.examples if example.status in ("active", "retired"))
        drafts = sorted(allowed, key=lambda draft: -draft.row)[: settings.max_pool]
        vectors = candidate.data.vectors
        entries = [Entry(draft.context, vectors[draft.row, None], floor=settings.min_score) for draft in drafts]
        retriever = Retriever({"example": ContextIndex.build(entries)} if entries else {}, candidate.retriever.layout)
        return retriever_arm(retriever, embed, barred)(steps)

    return compose


def derived_from(candidate: Candidate) -> Barred:
    """Bars what was learned from a step of `candidate`, from its session, or from a near duplicate of it."""
    data = candidate.data
    sessions, mended = defaultdict(list), defaultdict(list)
    for row, step in enumerate(data.steps):
        sessions[step.session].append(row)
        mended[step.key[0], step.mended_by].append(row)

    @cache
    def own(row: int) -> tuple[Set[str], Set[str]]:
        together = sessions[data.steps[row].session]
        lent_to = [other for mate in together for other in mended.get(data.steps[mate].key, ())]
        return candidate.query_without_own(row, together + lent_to).excluded, {data.steps[mate].id for mate in together}

    def barred(step: Step, context: Context) -> bool:
        examples, interactions = own(data.row_of[step.key])
        return context.id in examples or (context.kind != "document" and not interactions.isdisjoint(context.sources))

    return barred
