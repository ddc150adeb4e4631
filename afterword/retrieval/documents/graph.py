"""Reach the chunks that a question needs but does not mention, through links and the names that chunks share."""

from dataclasses import dataclass, replace

import numpy as np

from afterword.retrieval.arrays import Arrays, Rows, Scores, best_of_each, spread
from afterword.retrieval.documents.ranking import Ranking, Search

_FOLLOWED = 2
_FOR_LINK = 0.3
_FOR_OPEN_TERMS = 0.1
_LITTLE_OPEN = 0.2
_MOST_NEIGHBOURS = 200
_BELOW_LAST = 1e-3


@dataclass(frozen=True, eq=False)
class Graph(Arrays):
    """A chunk mentions nodes (names and linked documents), and a node leads to chunks, each with a strength."""

    mention_starts: Rows
    mentions: Rows
    target_starts: Rows
    targets: Rows
    strengths: Scores

    def neighbours(self, row: int) -> tuple[Rows, Scores]:
        """Strongest first."""
        nodes = self.mentions[self.mention_starts[row] : self.mention_starts[row + 1]]
        places, _ = spread(self.target_starts[nodes], self.target_starts[nodes + 1])
        places = places[best_of_each(self.targets[places], self.strengths[places])]
        return self.targets[places], self.strengths[places]

    def followed(self, search: Search, weights: Scores, ranking: Ranking, hops: int) -> Ranking:
        """Raise the neighbours of the best chunk, then those of its best neighbour, and so on."""
        reached, trail = [ranking], ranking.rows[:1]
        while len(reached) <= hops and len(reached[-1]):
            reached.append(self._step(search, weights, reached[-1], trail))
            trail = np.append(trail, reached[-1].rows[:1])
        return Ranking.merged(reached)

    def _step(self, search: Search, weights: Scores, last: Ranking, trail: Rows) -> Ranking:
        documents = search.collection.facts.documents
        rows, strengths = self.neighbours(int(trail[-1]))
        kept = np.flatnonzero(search.admitted[rows] & ~np.isin(documents[rows], documents[trail]))[:_MOST_NEIGHBOURS]
        rows, strengths = rows[kept], strengths[kept]
        found = search.describe(rows)
        found = replace(found, relevance=np.maximum(found.relevance, strengths * last.relevance[0]))
        gains = strengths * (_FOR_LINK + _FOR_OPEN_TERMS * _open_share(search, trail, rows))
        best = Ranking.of(found, weights, hop=gains).take(slice(_FOLLOWED))
        ceilings = last.scores[0] - _BELOW_LAST * np.arange(1, len(best) + 1, dtype=np.float32)
        return best.adjusted("hop", np.minimum(ceilings - best.scores, 0))


def _open_share(search: Search, trail: Rows, rows: Rows) -> Scores:
    """How much each row has of the part of the question that the trail leaves open."""
    bm25, terms = search.collection.bm25, search.terms
    still_open = terms.shares.copy()
    still_open[bm25.hits(terms, trail).term] = 0
    shares: Scores = bm25.presence(terms, rows) @ still_open / max(still_open.sum(), _LITTLE_OPEN)
    return shares
