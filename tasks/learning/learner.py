"""Build a model from cases, with no LLM call: what was measured and chosen comes in from outside."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np

from afterword.adapter import Adapter
from afterword.contexts import Kind
from afterword.encoder import Vectors
from afterword.index import ContextIndex, Entry
from afterword.retriever import Index, Retriever
from afterword.rewording import RewordingIndex
from afterword.settings import Settings
from afterword.settings.layout import Layout
from afterword.tasks.cases.agreement import estimate_quality
from afterword.tasks.cases.case import Key
from afterword.tasks.cases.evidence import Evidence
from afterword.tasks.cases.split import split_newest
from afterword.tasks.catalogue import HELD, Listing, Status
from afterword.tasks.documents.precedence import NO_PRECEDENCE, Precedence
from afterword.tasks.embedding.embedder import Embedder
from afterword.tasks.examples.drafts import Draft, draft_examples
from afterword.tasks.examples.pool import Example, curate
from afterword.tasks.instructions.reach import instruction_entries
from afterword.tasks.instructions.vetting import doubt_about
from afterword.tasks.model import Model
from afterword.tasks.retriever.network import train_adapter
from afterword.tasks.retriever.tuning import Tuning, choose_tuning, default_tuning
from afterword.tasks.retriever.validation import Validation
from afterword.tasks.utility.distil import Distilled, distil
from afterword.tasks.utility.measurements import Measurement
from afterword.tasks.utility.retrial import Retrial

_VALIDATION_SHARE = 0.15
_LEAST_VALIDATION, _MOST_VALIDATION = 30, 1500
# The network is trained again once this share of the log is new.
_GROWTH = 0.1
_AWAITS = "; it awaits approval"


@dataclass(frozen=True)
class _Assessment:
    drafts: Sequence[Draft]
    distilled: Distilled
    quality_at: Callable[[float], Vectors]


@dataclass
class Learner:
    settings: Settings
    embedder: Embedder
    catalogue: Mapping[str, Listing]
    layout: Layout
    tuning: Tuning
    adapter: Adapter | None = None
    measurements: list[Measurement] = field(default_factory=list)
    instructions: Sequence[Listing] = ()
    rewrites: Mapping[Key, Vectors] = field(default_factory=dict)
    precedence: Precedence = NO_PRECEDENCE
    _assessed: tuple[Evidence, list[Measurement], _Assessment] | None = None

    def mended(self, evidence: Evidence) -> Evidence:
        """The evidence that the other methods take, from what was logged."""
        return Retrial(evidence).mended(self.measurements)

    def fit(self, evidence: Evidence, documents: Index | None) -> Model:
        assessment = self._assess(evidence)
        quality, bias = self.tuning.quality_and_bias(evidence.corpus, assessment.quality_at)
        examples = curate(assessment.drafts, evidence, quality, self.settings)
        entries = list(self._entries(examples, evidence, bias))
        indexes: dict[Kind, Index] = {"document": documents} if documents else {}
        if entries:
            indexes["example"] = self._example_index(entries)
        similarity = self.settings.examples.duplicate_similarity
        model = Model(evidence, quality, bias, examples, (), Retriever(indexes, self.layout), similarity)
        return self.with_instructions(model, self.instructions)

    def with_instructions(self, model: Model, instructions: Sequence[Listing]) -> Model:
        live = ("active", "pending")
        instructions = [self._standing(x, model.evidence) if x.status in live else x for x in instructions]
        indexes = dict(model.retriever.indexes)
        indexes.pop("instruction", None)
        if entries := instruction_entries(instructions, model.evidence.corpus, self.embedder):
            indexes["instruction"] = ContextIndex.build(entries)
        return replace(model, instructions=instructions, retriever=Retriever(indexes, self.layout))

    def tune(self, evidence: Evidence) -> None:
        """Choose the tuning on the newest of these cases. A log that has barely grown keeps its network."""
        corpus, allowed = evidence.corpus, self.settings.tuning
        pool, aside = split_newest(corpus, min(int(_VALIDATION_SHARE * len(corpus)), _MOST_VALIDATION))
        usable = [row for row, case in enumerate(aside.cases) if evidence.reliable[corpus.row_of[case.key]]]
        if len(usable) < _LEAST_VALIDATION:
            self.tuning, self.adapter = default_tuning(allowed), None
            return
        earlier = Evidence(pool)
        assessment, before = self._assess(earlier), self.tuning
        newer = sum(case.time > before.trained_until for case in corpus.cases)
        keeps_network = max(abs(len(corpus) - before.trained_on), newer) < _GROWTH * before.trained_on

        def train(quality: Vectors) -> Adapter | None:
            """A network that is kept has learned from the validation cases, so they cannot judge it."""
            return (
                None if keeps_network else train_adapter(pool, quality * earlier.credible, assessment.distilled.worth)
            )

        validation = Validation(pool, aside.take(usable))
        self.tuning, adapter = choose_tuning(
            validation, allowed, assessment.quality_at, train, self.rewrites, has_network=before.network
        )
        if keeps_network:
            self.tuning = replace(
                self.tuning, network=before.network, trained_on=before.trained_on, trained_until=before.trained_until
            )
        else:
            self.adapter = adapter

    def complete_network(self, evidence: Evidence) -> None:
        """If validation chose a network that was trained without its cases, train it on all of them."""
        if self.tuning.trained_on or not self.tuning.validated_on or not self.settings.tuning.network:
            return
        if self.tuning.network:
            assessment = self._assess(evidence)
            quality = self.tuning.quality_and_bias(evidence.corpus, assessment.quality_at)[0]
            self.adapter = train_adapter(evidence.corpus, quality * evidence.credible, assessment.distilled.worth)
        newest = max(case.time for case in evidence.corpus.cases)
        self.tuning = replace(self.tuning, trained_on=len(evidence.corpus), trained_until=newest)

    def _example_index(self, entries: Sequence[Entry]) -> ContextIndex:
        index, tuning = ContextIndex.build(entries, self.adapter), self.settings.tuning
        if not tuning.query_rewriting:
            return index
        impatient = {"timeout": tuning.query_timeout, "retries": 0, "max_tokens": 96}
        return RewordingIndex.around(index, self.settings.models.of("writer").model_copy(update=impatient))

    def _assess(self, evidence: Evidence) -> _Assessment:
        if not (self._assessed and self._assessed[0] is evidence and self._assessed[1] == self.measurements):
            self._assessed = evidence, list(self.measurements), self._assess_anew(evidence)
        return self._assessed[2]

    def _assess_anew(self, evidence: Evidence) -> _Assessment:
        corpus = evidence.corpus
        drafts = [
            replace(draft, known=self._superseded(Listing(draft.context, "active"))) if draft.known is None else draft
            for draft in draft_examples(evidence, self.catalogue)
        ]
        rows_of = defaultdict(list)
        for draft in drafts:
            rows_of[draft.context.id].append(draft.row)
        distilled = distil(evidence, estimate_quality(corpus, evidence.votes), self.measurements, rows_of)
        votes = distilled.applied_to(evidence.votes)

        @cache
        def quality_at(hindsight: float) -> Vectors:
            return estimate_quality(corpus, votes, hindsight=hindsight, extra=distilled.tally)

        return _Assessment(drafts, distilled, quality_at)

    def _standing(self, instruction: Listing, evidence: Evidence) -> Listing:
        """Decided afresh in each run, since evidence, documents, reviews and `require_approval` all change."""
        if instruction.held:
            return replace(instruction, status="pending", reason=HELD)
        doubt = None if instruction.vouched else doubt_about(instruction, evidence)
        waits = bool(doubt) or (self.settings.optimize.require_approval and not instruction.vouched)
        reason = (instruction.reason or "").partition(_AWAITS)[0] + _AWAITS * waits + (f", as {doubt}" if doubt else "")
        status: Status = "pending" if waits else "active"
        return self._superseded(instruction) or replace(instruction, status=status, reason=reason)

    def _superseded(self, listing: Listing) -> Listing | None:
        reason = None if listing.review == "pinned" else self.precedence.overruled(listing.context)
        return replace(listing, status="superseded", reason=reason) if reason else None

    def _entries(self, examples: Sequence[Example], evidence: Evidence, bias: Vectors) -> Iterator[Entry]:
        for example in examples:
            if example.status == "active":
                row = example.draft.row
                keys = evidence.corpus.vectors[row, None]
                if self.tuning.rewriting and (more := self.rewrites.get(evidence.corpus.cases[row].key)) is not None:
                    keys = np.concatenate([keys, more])
                listing = example.listing(evidence, bias)
                yield Entry(listing.context, keys, listing.bias, self.settings.examples.min_score)
