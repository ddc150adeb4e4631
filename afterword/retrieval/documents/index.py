"""Search documents: gather candidates, fuse their signals, rerank, follow links, and choose a varied few."""

import json
import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Self

import numpy as np

from afterword.core.contexts import Context
from afterword.core.errors import ModelError
from afterword.providers.generation import Generate, generator
from afterword.retrieval.arrays import Scores
from afterword.retrieval.chunks import labelled
from afterword.retrieval.context_store import ContextStore
from afterword.retrieval.documents.collection import Collection
from afterword.retrieval.documents.feedback import Feedback
from afterword.retrieval.documents.graph import Graph
from afterword.retrieval.documents.ranking import PARTS, SIGNALS, Ranking, Search, default_weights
from afterword.retrieval.documents.reranker import Reranker
from afterword.retrieval.encoder import Embed, Vectors, normalise
from afterword.retrieval.index import RANKING_FILE
from afterword.retrieval.query import Query
from afterword.retrieval.rewriting import history_of, parts_of, rewrites_of
from afterword.retrieval.scopes import ScopeFilter
from afterword.settings.documents import DocumentSettings, Signal
from afterword.settings.models import ModelSettings

_PER_LOGIT = 0.03
# How far the best result of another wording ranks under the best of the query itself.
_PART_BEHIND, _REWRITE_BEHIND = 1e-3, 0.03

_log = logging.getLogger("afterword")


@dataclass(frozen=True, eq=False)
class DocumentIndex:
    collection: Collection
    settings: DocumentSettings
    embed: Embed
    learned: Mapping[Signal, float] = field(default_factory=dict)
    feedback: Feedback | None = None
    graph: Graph | None = None
    reranker: Reranker | None = None
    writer: ModelSettings | None = None
    """The model that rewrites queries. Only a loaded index calls it, so that a run keeps to its budget."""
    generate: Generate | None = None

    def __len__(self) -> int:
        return len(self.contexts)

    @property
    def contexts(self) -> ContextStore:
        return self.collection.contexts

    @property
    def scopes(self) -> ScopeFilter:
        return self.collection.scopes

    @property
    def needs_network(self) -> list[str]:
        return [f"query rewrites from {self.writer.base_url}"] if self.writer and self.writer.base_url else []

    @cached_property
    def weights(self) -> Scores:
        weights = {**default_weights(self.collection), **self.learned, **self.settings.weights}
        return np.array([weights[name] for name in SIGNALS], dtype=np.float32)

    def without_calls(self) -> Self:
        return replace(self, generate=None)

    def search(self, query: Query, count: int) -> list[Context]:
        """Return up to `count` relevant chunks that the asker may see, best first."""
        if not self.settings.serves(query.scope.task) or not (search := self.prepare(query)).selection.count:
            return []
        ranking = self._fused(search, count)
        # Withdrawn chunks are known by id alone. If one is among the best, there may be many.
        if query.excluded and any(self.contexts[row].id in query.excluded for row in ranking.rows[:count].tolist()):
            ranking = self._fused(search, count + len(query.excluded))
        if self.settings.expansion != "none":
            ranking = self._expanded(query, ranking, count)
        if self.reranker and len(ranking):
            ranking = self._reranked(self.reranker, query, ranking)
        if self.graph:
            ranking = self.graph.followed(search, self.weights, ranking, self.settings.hops)
        return list(islice(self._results(search, self._relevant(ranking)), count))

    def prepare(self, query: Query) -> Search:
        """Resolve a follow-up by its history, and find the query's terms and the chunks that it may see."""
        history, reliance = self._history(query)
        terms = self.collection.bm25.parse(query.text, history, reliance)
        if history:
            query = replace(query, vector=normalise(query.vector + reliance * self.embed([history])[0]))
        return Search(self.collection, self.feedback, query, terms, self.collection.admitted(query))

    def _history(self, query: Query) -> tuple[str, float]:
        return history_of(query.messages, query.text) if self.settings.follow_ups else ("", 0.0)

    def _relevant(self, ranking: Ranking) -> Ranking:
        return ranking.take(np.flatnonzero(ranking.relevance >= self.settings.min_relevance))

    def _fused(self, search: Search, count: int) -> Ranking:
        return self._relevant(Ranking.of(search.describe(search.gather(count)), self.weights))

    def _expanded(self, query: Query, first: Ranking, count: int) -> Ranking:
        """The best for each part of a query follows the best for the whole. What a rewrite finds is never raised."""
        parts = parts_of(query.text)
        texts, rankings = [*parts, *self._rewrites(query)], [first]
        for text, vector in zip(texts, self.embed(texts) if texts else (), strict=True):
            other = self._fused(self.prepare(replace(query, text=text, vector=vector, messages=())), count)
            lead = first.scores[0] - other.scores[0] if len(first) and len(other) else 0.0
            if text in parts:
                rankings.append(other.take(slice(1)).adjusted("other wording", lead - _PART_BEHIND))
            rankings.append(other.adjusted("other wording", min(lead - _REWRITE_BEHIND, 0)))
        return Ranking.merged(rankings)

    def _rewrites(self, query: Query) -> list[str]:
        try:
            return rewrites_of(query.text, self._history(query)[0], self.generate) if self.generate else []
        except ModelError as error:
            _log.warning("Searched without rewriting the query. %s", error)
            return []

    def _reranked(self, reranker: Reranker, query: Query, ranking: Ranking) -> Ranking:
        """The chunks that it reads only gain, so that they stay ahead of those that it does not."""
        chunks = [self.contexts[row] for row in ranking.rows[: self.settings.rerank_depth].tolist()]
        question = f"{self._history(query)[0]}\n{query.text}".strip()
        logits = reranker.logits(question, [labelled(chunk.text, chunk.details) for chunk in chunks])
        return ranking.adjusted(
            "reranker", np.pad(_PER_LOGIT * (logits - logits.min()), (0, len(ranking) - len(chunks)))
        )

    def _results(self, search: Search, ranking: Ranking) -> Iterator[Context]:
        store, settings, excluded = self.contexts, self.settings, search.query.excluded
        scores, cosines = ranking.scores, self.collection.vectors.scores(search.query.vector, ranking.rows)
        given: set[int] = set()
        texts: set[str] = set()
        for place, loss in ranking.diverse(self.collection.vectors.matrix, settings.diversity):
            row = int(ranking.rows[place])
            chunk = store[row]
            text = labelled(chunk.text, chunk.details)
            if row in given or chunk.id in excluded or (settings.diversity and text in texts):
                continue
            texts.add(text)
            if settings.section_tokens:
                chunk, rows = self.collection.section_around(
                    row, settings.section_tokens, lambda at, it: at not in given and it.id not in excluded
                )
                given.update(rows)
            why = {name: part for name, part in zip(PARTS, ranking.parts[place].tolist(), strict=True) if part}
            why |= {"repetition": -loss} if loss else {}
            details = {**chunk.details, "relevance": float(ranking.relevance[place]), "among": search.selection.count}
            why = {"similarity": float(cosines[place]), **why}
            yield replace(chunk, score=float(scores[place]) - loss, details=details, why=why)

    def save(self, folder: Path, queries: Vectors | None = None) -> None:
        folder.mkdir(parents=True)
        self.collection.save(folder, queries)
        if self.feedback:
            self.feedback.save(folder / "experience", queries)
        if self.graph:
            self.graph.save(folder / "graph")
        if self.reranker:
            self.reranker.save(folder / "reranker")
        # Every weight is written, so that a release with other defaults serves this version as it was gated.
        weights = dict(zip(SIGNALS, self.weights.tolist(), strict=True))
        fields = {"settings": self.settings.model_dump(), "weights": weights}
        (folder / RANKING_FILE).write_text(
            json.dumps(fields | {"writer": self.writer and self.writer.model_dump()}), "utf-8"
        )

    @classmethod
    def load(cls, folder: Path, embed: Embed) -> Self:
        fields = json.loads((folder / RANKING_FILE).read_bytes())
        writer = ModelSettings(**fields["writer"]) if fields["writer"] else None
        return cls(
            Collection.load(folder),
            DocumentSettings(**fields["settings"]),
            embed,
            fields["weights"],
            Feedback.load(folder / "experience") if (folder / "experience").exists() else None,
            Graph.load(folder / "graph") if (folder / "graph").exists() else None,
            Reranker(folder / "reranker") if (folder / "reranker").exists() else None,
            writer,
            generator(writer) if writer else None,
        )
