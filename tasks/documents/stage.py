"""The documents stage: chunk, embed and index what the warehouse holds, and tune the ranking on outcomes."""

from collections.abc import Iterator, Set
from dataclasses import dataclass, replace

from afterword.core.hashing import digest
from afterword.core.steps import Key
from afterword.core.summary import plural
from afterword.retrieval.documents.index import DocumentIndex
from afterword.storage.workspace import Workspace
from afterword.tasks.documents.building import Chunked, build_index
from afterword.tasks.documents.chunking import Chunker, Document
from afterword.tasks.documents.findings import keep_findings, read_abstentions, read_measured
from afterword.tasks.documents.fusion import Fusion
from afterword.tasks.documents.gaps import find_gaps
from afterword.tasks.documents.precedence import NO_PRECEDENCE, Precedence
from afterword.tasks.documents.recheck import read_precedence, recheck
from afterword.tasks.documents.store import active_chunks, keep_chunks, read_documents
from afterword.tasks.documents.study import Study
from afterword.tasks.models.embedder import Embedder
from afterword.tasks.run import Run
from afterword.tasks.warehouse.steps import load_steps


@dataclass(frozen=True)
class DocumentUpdate:
    index: DocumentIndex | None
    fingerprint: str
    precedence: Precedence
    """Says of a new example or instruction whether a document or the system prompt overrules it."""
    documents: int = 0
    added: int = 0
    retired: int = 0
    outcomes: int = 0
    fusion: Fusion | None = None
    gaps: int = 0

    def lines(self) -> Iterator[str]:
        if self.documents or self.retired:
            yield (
                f"Documents: {self.documents:,} in {plural(len(self.index or ()), 'chunk')} "
                f"({self.added:,} new, {self.retired:,} retired)."
            )
        if self.outcomes:
            yield f"Traced {plural(self.outcomes, 'outcome')} to the chunks that helped or misled."
        if fusion := self.fusion:
            yield (
                f"Ranking weights {'learned' if fusion.weights else 'kept as they were'}: validation MRR "
                f"{fusion.after:.3f} learned, {fusion.before:.3f} default, on {plural(fusion.questions, 'question')}."
            )
        if self.gaps:
            yield f"{plural(self.gaps, 'knowledge gap')}: see `afterword review gaps`."


NO_DOCUMENTS = DocumentUpdate(None, "", NO_PRECEDENCE)


@dataclass
class _Library:
    """The work that one call leaves for the next."""

    key: str = ""
    workspace: Workspace | None = None
    chunked: Chunked = ()
    fingerprint: str = ""
    study: Study | None = None


_last = _Library()


def index_documents(run: Run, *, held_out: Set[Key] = frozenset()) -> DocumentUpdate:
    """`held_out` are (tenant, interaction id) pairs whose outcomes must not be learned from.

    A call without any also keeps the gaps and verdicts, and marks the examples and instructions that are overruled.
    A judge model, if one is set, reads those that the rules let pass.
    """
    embedder = run.embedder
    with run.warehouse() as db:
        documents = read_documents(db)
    library = _library(run, embedder, documents)
    with run.warehouse() as db:
        before = active_chunks(db)
        keep_chunks(db, [chunk for _, own in library.chunked for chunk in own], run.id)
        active = active_chunks(db)
        served = [(d, kept) for d, own in library.chunked if (kept := [c for c in own if c.id in active])]
        precedence = read_precedence(db, served, run.settings.documents)
        if not served:
            keep_findings(db, None, [], [])
    counts = len(documents), len(active - before), len(before - active)
    if not held_out:
        recheck(run, precedence, run.models.judge if run.settings.models.judge else None)
    if not served:
        return DocumentUpdate(None, "", precedence, *counts)
    fingerprint = digest(library.key, sorted(active))
    if library.study is None or library.fingerprint != fingerprint:
        index = build_index(served, embedder, run.settings.documents, writer=run.settings.models.of("writer"))
        library.study, library.fingerprint = Study(index), fingerprint
    return _learned(run, library.study, DocumentUpdate(library.study.index, fingerprint, precedence, *counts), held_out)


def _library(run: Run, embedder: Embedder, documents: list[Document]) -> _Library:
    global _last
    if not documents:
        return _Library()
    settings = run.settings.documents
    writer = run.settings.models.of("writer").model_dump() if settings.expansion == "llm" else None
    encoder = embedder.fingerprint, embedder.settings.model_dump()
    key = digest([digest(repr(document)) for document in documents], settings.model_dump(), encoder, writer)
    library = _last
    if (library.key, library.workspace) != (key, run.workspace):
        chunker = Chunker(embedder.folder, settings.chunk_tokens, embedder.settings.passage_prefix)
        library = _last = _Library(key, run.workspace, [(document, chunker.chunks(document)) for document in documents])
    return library


def _learned(run: Run, study: Study, update: DocumentUpdate, held_out: Set[Key]) -> DocumentUpdate:
    settings = run.settings.documents
    with run.warehouse() as db:
        steps = [*load_steps(db, settings.max_interactions), *read_abstentions(db, settings.max_interactions)]
        measured = read_measured(db)
    examined = study.examine([step for step in steps if settings.serves(step.asker.task)])
    lessons = study.lessons((each for each in examined if settings.learn and each[0].key not in held_out), measured)
    index, fusion = study.taught(lessons)
    gaps = list(find_gaps(index, examined))
    if not held_out:
        with run.warehouse() as db:
            keep_findings(db, index, examined, gaps)
    taught = [(lesson.step.key, lesson.step.trusted, sorted(lesson.gains.items())) for lesson in lessons]
    return replace(
        update,
        index=index,
        fingerprint=digest(update.fingerprint, taught),
        outcomes=len(lessons),
        fusion=fusion,
        gaps=len({gap["gap_id"] for gap in gaps}),
    )
