"""The sides of a comparison: what a retriever, an artifact or nothing at all would put in each case's prompt."""

from collections import defaultdict
from collections.abc import Callable, Sequence, Set
from dataclasses import replace
from functools import cache

from afterword.artifact import Artifact
from afterword.contexts import Context
from afterword.encoder import Embed
from afterword.index import ContextIndex, Entry
from afterword.query import Query, embed_conversations
from afterword.retriever import Retriever
from afterword.settings.layout import Layout
from afterword.settings.learning import ExampleSettings
from afterword.tasks.cases.case import Case
from afterword.tasks.embedding.embedder import Embedder
from afterword.tasks.model import Model
from afterword.tasks.publish.comparison import Arm
from afterword.tasks.utility.replay import Trial

Barred = Callable[[Case, Context], bool]
"""Whether a context must stay out of a case's prompt."""


def retriever_arm(retriever: Retriever, embed: Embed, barred: Barred | None = None) -> Arm:
    def trial(case: Case, query: Query) -> Trial:
        while True:
            contexts = retriever.retrieve(query)
            unfair = {context.id for context in contexts if barred and barred(case, context)}
            if not unfair:
                return Trial(case, contexts, retriever.layout)
            query = replace(query, excluded={*query.excluded, *unfair})

    def compose(cases: Sequence[Case]) -> list[Trial]:
        vectors = embed_conversations(embed, [case.messages for case in cases])
        return [trial(c, Query(c.query, vector, c.asker, c.messages)) for c, vector in zip(cases, vectors, strict=True)]

    return compose


def artifact_arm(
    artifact: Artifact | None, embedder: Embedder, barred: Barred | None = None, *, rewrites: bool = False
) -> Arm:
    """An artifact made with another encoder embeds the queries itself. `rewrites` lets it call its writer."""
    if artifact is None:
        return lambda cases: [Trial(case, (), Layout()) for case in cases]
    manifest, retriever = artifact.manifest, artifact.retriever if rewrites else artifact.retriever.without_calls()
    if (manifest.encoder_fingerprint, manifest.encoder) == (embedder.fingerprint, embedder.settings):
        return retriever_arm(retriever, embedder.queries, barred)
    return retriever_arm(retriever, artifact.embed_queries, barred)


def similarity_arm(model: Model, embed: Embed, settings: ExampleSettings, barred: Barred | None = None) -> Arm:
    """The newest examples that `model` would be allowed to serve, with no curation and no tuning."""

    def compose(cases: Sequence[Case]) -> list[Trial]:
        allowed = (example.draft for example in model.examples if example.status in ("active", "retired"))
        drafts = sorted(allowed, key=lambda draft: -draft.row)[: settings.max_pool]
        vectors = model.evidence.corpus.vectors
        entries = [Entry(draft.context, vectors[draft.row, None], floor=settings.min_score) for draft in drafts]
        retriever = Retriever({"example": ContextIndex.build(entries)} if entries else {}, model.retriever.layout)
        return retriever_arm(retriever, embed, barred)(cases)

    return compose


def derived_from(model: Model) -> Barred:
    """Bars what was learned from a case of `model`, from its session, or from a near duplicate of it."""
    corpus = model.evidence.corpus
    sessions, mended = defaultdict(list), defaultdict(list)
    for row, case in enumerate(corpus.cases):
        sessions[case.session].append(row)
        mended[case.key[0], case.mended_by].append(row)

    @cache
    def own(row: int) -> tuple[Set[str], Set[str]]:
        together = sessions[corpus.cases[row].session]
        lent_to = [other for mate in together for other in mended.get(corpus.cases[mate].key, ())]
        return model.query_without_own(row, together + lent_to).excluded, {corpus.cases[mate].id for mate in together}

    def barred(case: Case, context: Context) -> bool:
        examples, interactions = own(corpus.row_of[case.key])
        return context.id in examples or (context.kind != "document" and not interactions.isdisjoint(context.sources))

    return barred
