"""The documents stage: chunk, embed and index what the warehouse holds, and tune the ranking on outcomes."""

from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, replace

from afterword.core.hashing import digest
from afterword.core.steps import Key
from afterword.core.summary import plural
from afterword.retrieval.documents.index import DocumentIndex
from afterword.tasks.documents.attribution import Attribution, attribute, with_gains
from afterword.tasks.documents.chunking import Chunked, Chunker, Document
from afterword.tasks.documents.feedback import build_feedback
from afterword.tasks.documents.fusion import Fusion, learn_fusion
from afterword.tasks.documents.gaps import find_gaps
from afterword.tasks.documents.indexing import build_index
from afterword.tasks.documents.precedence import NO_PRECEDENCE, Precedence
from afterword.tasks.documents.recheck import read_precedence, recheck
from afterword.tasks.documents.store import (
    active_chunks,
    keep_chunks,
    keep_findings,
    read_abstentions,
    read_documents,
    read_measured,
)
from afterword.tasks.run import Run
from afterword.tasks.warehouse.steps import load_steps


@dataclass(frozen=True)
class DocumentUpdate:
    precedence: Precedence
    """Says of a new example or instruction whether a document or the system prompt overrules it."""
    documents: int = 0
    added: int = 0
    retired: int = 0
    untuned: DocumentIndex | None = None
    outcomes: Sequence[Attribution] = ()
    index: DocumentIndex | None = None
    """`untuned`, tuned on `outcomes`."""
    fusion: Fusion | None = None
    gaps: int = 0
    fingerprint: str = ""

    def index_without(self, held_out: Set[Key]) -> DocumentIndex | None:
        """The index as it would be without the outcomes of these interactions."""
        return self.untuned and _tuned(self.untuned, [x for x in self.outcomes if x.step.key not in held_out])[0]

    def lines(self) -> Iterator[str]:
        if self.documents or self.retired:
            yield (
                f"Documents: {self.documents:,} in {plural(len(self.index or ()), 'chunk')} "
                f"({self.added:,} new, {self.retired:,} retired)."
            )
        if self.outcomes:
            yield f"Traced {plural(len(self.outcomes), 'outcome')} to the chunks that helped or misled."
        if fusion := self.fusion:
            yield (
                f"Ranking weights {'learned' if fusion.weights else 'kept as they were'}: validation MRR "
                f"{fusion.after:.3f} learned, {fusion.before:.3f} default, on {plural(fusion.questions, 'question')}."
            )
        if self.gaps:
            yield f"{plural(self.gaps, 'knowledge gap')}: see `afterword review gaps`."


NO_DOCUMENTS = DocumentUpdate(NO_PRECEDENCE)


def index_documents(run: Run) -> DocumentUpdate:
    """Also marks the examples and instructions that a document or the system prompt overrules."""
    settings = run.settings.documents
    with run.warehouse() as db:
        documents = read_documents(db)
    chunked = _chunked(run, documents)
    with run.warehouse() as db:
        before = active_chunks(db)
        keep_chunks(db, [chunk for _, own in chunked for chunk in own], run.id)
        active = active_chunks(db)
        served = [(document, kept) for document, own in chunked if (kept := [c for c in own if c.id in active])]
        precedence = read_precedence(db, served, settings)
        if not served:
            keep_findings(db, None, [], [])
    recheck(run, precedence, run.models.judge if run.settings.models.judge else None)
    update = DocumentUpdate(precedence, len(documents), len(active - before), len(before - active))
    if not served:
        return update

    untuned = build_index(served, run.embedder, settings, writer=run.settings.models.of("writer"))
    with run.warehouse() as db:
        steps = [*load_steps(db, settings.max_interactions), *read_abstentions(db, settings.max_interactions)]
        measured = read_measured(db)
    attributions = attribute(untuned, [step for step in steps if settings.serves(step.asker.task)])
    outcomes = list(with_gains(untuned, attributions, measured)) if settings.learn else []
    index, fusion = _tuned(untuned, outcomes)
    gaps = list(find_gaps(index, attributions))
    with run.warehouse() as db:
        keep_findings(db, index, attributions, gaps)
    return replace(
        update,
        untuned=untuned,
        outcomes=outcomes,
        index=index,
        fusion=fusion,
        gaps=len({gap["gap_id"] for gap in gaps}),
        fingerprint=_fingerprint(run, documents, active, outcomes),
    )


def _chunked(run: Run, documents: Sequence[Document]) -> Chunked:
    """Without documents, no encoder is exported."""
    if not documents:
        return []
    chunker = Chunker(run.embedder.folder, run.settings.documents.chunk_tokens, run.embedder.settings.passage_prefix)
    return [(document, chunker.chunks(document)) for document in documents]


def _tuned(index: DocumentIndex, outcomes: Sequence[Attribution]) -> tuple[DocumentIndex, Fusion | None]:
    fusion, feedback = learn_fusion(index, outcomes), build_feedback(index.collection, outcomes)
    return replace(index, learned=fusion.weights if fusion else {}, feedback=feedback), fusion


def _fingerprint(run: Run, documents: Sequence[Document], active: Set[str], outcomes: Sequence[Attribution]) -> str:
    """Of everything that the index depends on."""
    settings, encoder = run.settings.documents, (run.embedder.fingerprint, run.embedder.settings.model_dump())
    writer = run.settings.models.of("writer").model_dump() if settings.expansion == "llm" else None
    sources = digest([digest(repr(document)) for document in documents], settings.model_dump(), encoder, writer)
    learned = [(each.step.key, each.step.trusted, sorted(each.gains.items())) for each in outcomes]
    return digest(digest(sources, sorted(active)), learned)
