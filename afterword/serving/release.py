"""One version as it serves: its artifact, its encoder and the overlay on top."""

from dataclasses import replace

from afterword.core.contexts import Context, Scope
from afterword.retrieval.artifact import Artifact
from afterword.retrieval.chunks import labelled
from afterword.retrieval.documents.index import DocumentIndex
from afterword.retrieval.encoder import Encoder, Vectors
from afterword.retrieval.query import Query
from afterword.retrieval.retriever import Retriever
from afterword.serving.background import Forkable
from afterword.serving.blending import blended
from afterword.serving.journal import Note, Notes, Position, notes_in
from afterword.serving.lexical import LexicalEncoder
from afterword.serving.overlay import Overlay
from afterword.settings.layout import Layout
from afterword.settings.serving import ServingSettings


class Release(Forkable):
    """Without an artifact, the overlay serves alone, in the layout given."""

    def __init__(self, artifact: Artifact | None, layout: Layout, journal: Notes) -> None:
        super().__init__()
        manifest = artifact.manifest if artifact else None
        self.artifact = artifact
        self.version = manifest.version if manifest else None
        self.retriever = artifact.retriever if artifact else Retriever({}, layout)
        self.learned_until = manifest.learned_until.timestamp() if manifest and manifest.learned_until else 0.0
        self._embedding = _Embedding(artifact)
        self.embed_queries = self._embedding.queries
        self.overlay = Overlay(self._embedding.of_note, self.learned_until)
        self._journal = journal
        self._position = Position()

    def follow_journal(self) -> None:
        with self.lock:
            lines, position = self._journal.read(self._position)
            rewritten = position.generation != self._position.generation or position.offset < self._position.offset
            overlay = Overlay(self._embedding.of_note, self.learned_until) if rewritten else self.overlay
            if lines:
                overlay.add(notes_in(lines))
            self.overlay, self._position = overlay, position

    def embedded(self, note: Note, vectors: Vectors | None = None) -> Note:
        return note.embedded(self._embedding.of_note(note) if vectors is None else vectors, self._embedding.name)

    def candidates(self, query: Query, settings: ServingSettings) -> list[Context]:
        overlay = self.overlay
        if overlay.withdrawn:
            query = replace(query, excluded=overlay.withdrawn)
        if settings.overlay and overlay.stored:
            return blended(self.retriever, overlay, query, settings.overlay_similarity)
        return [context for kind in self.retriever.indexes for context in self.retriever.candidates(query, kind)]

    def has_private_documents(self, asker: Scope) -> bool:
        index = self.retriever.indexes.get("document")
        scopes = index.collection.scopes if isinstance(index, DocumentIndex) else getattr(index, "scopes", None)
        published = scopes and scopes.admitted(asker).count > scopes.admitted(replace(asker, user_id=None)).count
        return bool(published) or self.overlay.has_private_documents(asker)


class _Embedding:
    def __init__(self, artifact: Artifact | None) -> None:
        self.name = artifact.manifest.encoder_fingerprint if artifact else "lexical"
        self._encoder: Encoder = artifact.encoder if artifact else LexicalEncoder()
        self.queries = artifact.embed_queries if artifact else self._encoder.encode
        self._passage_prefix = artifact.manifest.encoder.passage_prefix if artifact else ""

    def of_note(self, note: Note) -> Vectors:
        if note.encoder == self.name:
            return note.vectors
        if note.role != "document":
            return self.queries(note.texts)
        return self._encoder.encode([self._passage_prefix + labelled(text, note.details) for text in note.texts])
