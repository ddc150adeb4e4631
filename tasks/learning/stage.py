"""One learning run: drain the inbox, credit, learn, gate, publish."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import Protocol, TypeVar

from afterword.artifact import Artifact
from afterword.progress import log
from afterword.tasks.cases.corpus import Corpus
from afterword.tasks.cases.evidence import Evidence
from afterword.tasks.cases.split import across_sessions, split_newest
from afterword.tasks.credit.stage import assign_credit
from afterword.tasks.documents.stage import DocumentUpdate, index_documents
from afterword.tasks.ingest.stage import drain_inbox
from afterword.tasks.learning.allowance import Allowance
from afterword.tasks.learning.inputs import Inputs, case_of, read_inputs
from afterword.tasks.learning.keeping import keep_candidate, keep_contexts, keep_progress
from afterword.tasks.learning.model import Model
from afterword.tasks.learning.start import personal_details, serving_artifact, start_learner, tuning_record
from afterword.tasks.learning.summary import OptimizeSummary
from afterword.tasks.learning.training import Training
from afterword.tasks.llm.client import open_models
from afterword.tasks.pruning import prune
from afterword.tasks.publish.arms import artifact_arm, retriever_arm
from afterword.tasks.publish.gate import Gate, check_pinned, run_gate
from afterword.tasks.publish.history import Candidate, needs_proof, publish_waiting, read_candidates
from afterword.tasks.publish.versions import (
    add_version,
    artifacts_lock,
    is_whole,
    pointed_to,
    prune_versions,
    recording_version,
)
from afterword.tasks.report.stage import report_run
from afterword.tasks.retriever.embedder import Embedder
from afterword.tasks.utility.measurements import ONLINE, store_measurements
from afterword.tasks.utility.online import measure_online
from afterword.tasks.utility.replay import Replayer, open_replayer
from afterword.tasks.warehouse.connection import transaction
from afterword.tasks.warehouse.locks import locked
from afterword.tasks.warehouse.runs import Run

Result = TypeVar("Result")


class Stepper(Protocol):
    """Runs one named step. A flow passes one that makes it a Prefect task."""

    def __call__(self, name: str, work: Callable[[], Result], /) -> Result: ...


def directly(name: str, work: Callable[[], Result], /) -> Result:
    return work()


def optimize(
    run: Run,
    *,
    budget: int | None = None,
    publish: bool = True,
    force: bool = False,
    credited_at: datetime | None = None,
    step: Stepper = directly,
) -> OptimizeSummary:
    """`credited_at` says that the inbox was drained from that time on and credit assigned, so neither is repeated."""
    started, learned_until = time.monotonic(), credited_at or datetime.now(UTC)
    summary = OptimizeSummary(run.settings.optimize.budget if budget is None else budget)
    llms, embedder = open_models(run, summary.budget), Embedder(run.workspace, run.settings.encoder)
    with locked(run.workspace, "optimize", holder=f"run {run.id}"), open_replayer(run, llms, embedder) as replayer:
        if credited_at is None:
            summary.inbox = step("drain inbox", lambda: drain_inbox(run))
            with llms.budget.limited_to(summary.budget // 4):
                summary.credit = step("assign credit", lambda: assign_credit(run, llms.judge))
        work = step("read inputs", lambda: _Work.begin(run, replayer, embedder, summary))
        if work.is_worthwhile(force=force):
            training = step("hold out", work.hold_out)
            with llms.budget.limited_to(llms.budget.left - training.allowance.gate):
                step("curate examples", training.curate_examples)
                step("write instructions", training.write_instructions)
                step("choose wording", training.choose_wording)
                step("measure utility", training.measure_utility)
                step("tune retriever", training.tune_retriever)
            gate, model = step("gate", lambda: work.gate(training))
            step("store", lambda: work.store(training, gate, model, learned_until, force=force))
        if publish and summary.status in ("stored", "unchanged"):
            summary.note_switch(step("publish", lambda: publish_waiting(run)))
    summary.serving, summary.usage, summary.daily_cap_reached = (
        pointed_to(run.workspace),
        llms.usage(),
        llms.cap.reached,
    )
    summary.calls, summary.seconds = sum(usage.calls for usage in summary.usage.values()), time.monotonic() - started
    summary.report = step("write report", lambda: report_run(run, summary))
    summary.pruned = step("prune", lambda: prune(run))
    return summary


@dataclass
class _Work:
    run: Run
    replayer: Replayer
    embedder: Embedder
    summary: OptimizeSummary
    documents: DocumentUpdate
    inputs: Inputs
    candidates: list[Candidate]
    serving: Artifact | None
    holdout: Corpus = field(init=False)

    @classmethod
    def begin(cls, run: Run, replayer: Replayer, embedder: Embedder, summary: OptimizeSummary) -> "_Work":
        # First, because a changed document can supersede examples and instructions.
        documents = index_documents(run, embedder, judge=replayer.llms.judge if run.settings.models.judge else None)
        summary.documents = list(documents.lines())
        inputs = read_inputs(run)
        with run.warehouse() as db:
            candidates = read_candidates(db)
        summary.cases, summary.new_cases = len(inputs.cases), len(inputs.new_cases)
        summary.failures = sum(case.bad is not None for case in inputs.cases)
        return cls(run, replayer, embedder, summary, documents, inputs, candidates, serving_artifact(run.workspace))

    @cached_property
    def everything(self) -> Evidence:
        return Evidence(Corpus.embed(self.inputs.cases, self.embedder))

    def is_worthwhile(self, *, force: bool) -> bool:
        inputs, summary = self.inputs, self.summary
        if not (inputs.cases or inputs.catalogue or self.documents.index or self.candidates):
            summary.status = "nothing to learn"
            summary.message = (
                "Nothing to learn from: no interaction has a score, a correction or KPI credit, and there are no "
                "documents. Load some with `afterword ingest`, or send feedback from your app."
            )
            return False
        last = self.candidates[-1] if self.candidates else None
        if last is None or force or last.budget < summary.budget or last.inputs != self._fingerprint():
            return True
        if last.version and not last.rolled_back and not is_whole(self.run.workspace, last.version):
            return True
        if last.version and last.served and not last.rolled_back and self.serving is None:
            return True
        summary.message = "Nothing is new since the last run, so nothing was learned or published."
        return False

    def hold_out(self) -> Training:
        run, inputs, corpus = self.run, self.inputs, self.everything.corpus
        budget = self.replayer.llms.budget.left
        allowance = Allowance.of(budget, inputs, run.settings, self.replayer.calls_per_trial)
        rest, self.holdout = split_newest(corpus, allowance.holdout, spent=inputs.learned)
        documents = self.documents.index
        if documents and len(self.holdout):
            documents = index_documents(run, self.embedder, held_out=self.holdout.row_of.keys()).index
        learner = start_learner(run, inputs, self.embedder, self.serving, self.candidates)
        learner.precedence = self.documents.precedence
        evidence = Evidence(rest) if len(self.holdout) else self.everything
        return Training(run, inputs, learner, evidence, documents, self.replayer, allowance, self.summary)

    def gate(self, training: Training) -> tuple[Gate, Model]:
        """Judge what was learned without the holdout. Then learn from it too, so that no correction is withheld."""
        log.info("Gating on %s held-out interactions", f"{len(self.holdout):,}")
        learner, rows, reliable = training.learner, self.everything.corpus.row_of, self.everything.reliable
        serving = artifact_arm(self.serving, self.embedder)
        pinned = [x for x in self.inputs.catalogue.values() if x.review == "pinned" and x.context.kind == "example"]
        cases = across_sessions(case for case in self.holdout.cases if reliable[rows[case.key]])
        budget = self.replayer.llms.budget
        with budget.limited_to(budget.left - 2 * self.replayer.calls_per_trial * len(pinned)):
            candidate = retriever_arm(training.model.retriever, self.embedder.queries)
            gate = run_gate(cases, serving, candidate, self.replayer, self.run.settings.gate)
        if training.summary.repaired:
            self.inputs = self.inputs.with_repairs(training.repairs)
            learner.personal = personal_details(self.inputs, self.run.settings)
            del self.everything
        online = measure_online(self.everything)
        learner.measurements = [*(m for m in learner.measurements if m.scorer != ONLINE), *online]
        with self.run.warehouse() as db:
            store_measurements(db, online, ONLINE, self.run.id)
        learner.complete_network(self.everything)
        model = learner.fit(self.everything, self.documents.index)
        final = retriever_arm(model.retriever, self.embedder.queries)
        return check_pinned(gate, [case_of(listing) for listing in pinned], serving, final, self.replayer), model

    def store(self, training: Training, gate: Gate, model: Model, learned_until: datetime, *, force: bool) -> None:
        run, summary, workspace = self.run, self.summary, self.run.workspace
        summary.gate, summary.tuning = gate, training.learner.tuning
        summary.contexts = {kind: len(index) for kind, index in model.retriever.indexes.items()}
        summary.pending = [*(e.status for e in model.examples), *(i.status for i in model.instructions)].count(
            "pending"
        )
        refusal = self._refusal(gate)
        empty = not summary.contexts and self.serving is None
        taken = [candidate.version for candidate in self.candidates if candidate.version]
        with artifacts_lock(workspace, f"{run.command} run {run.id}"), recording_version(workspace, taken):
            if not empty and (force or not refusal):
                summary.version = add_version(
                    workspace,
                    model.retriever,
                    self.embedder,
                    taken=taken,
                    gate=gate.verdict,
                    queries=[case.query for case in self.inputs.cases],
                    learned_until=learned_until,
                    int8=run.settings.serving.int8,
                )
            with run.warehouse() as db, transaction(db):
                summary.changes = keep_contexts(db, run.id, model, self.inputs, stored=empty or bool(summary.version))
                unjudged = not (empty or summary.version or gate.is_decisive(run.settings.gate))
                keep_progress(db, run.id, self.inputs, summary.clusters, training.repairs, unjudged=unjudged)
                keep_candidate(
                    db,
                    run.id,
                    version=summary.version,
                    inputs=self._fingerprint(),
                    budget=0 if self.replayer.llms.cap.reached else summary.budget,
                    verdict=gate.verdict,
                    reason=gate.reason,
                    gate=gate,
                    contexts=summary.contexts,
                    tuning=tuning_record(run, training.learner),
                    forced=bool(summary.version and refusal),
                )
            prune_versions(workspace, run.settings.optimize.keep_versions)
        self._conclude(refusal)

    def _refusal(self, gate: Gate) -> str | None:
        if gate.verdict == "fail":
            return "it failed the gate"
        if gate.verdict == "unverified" and self.run.settings.gate.require_pass:
            return "`require_pass` is set under [gate]"
        if not gate.no_worse and needs_proof(self.candidates):
            return "an earlier candidate failed the gate, and this one has not been shown to be sound"
        return None

    def _conclude(self, refusal: str | None) -> None:
        summary = self.summary
        if summary.version:
            summary.status = "stored"
            summary.message = f"Stored {summary.version}. To serve it: afterword promote {summary.version}"
        elif summary.contexts or self.serving:
            summary.status = "refused"
            kept = f"{self.serving.manifest.version} keeps serving" if self.serving else "Nothing is serving"
            summary.message = f"Not published, because {refusal}. {kept}; `--force` overrides the gate."
        else:
            summary.status = "nothing to learn"
            summary.message = (
                "Nothing to publish: no good response or correction can serve as an example, and no instruction was "
                "accepted. `afterword review list --status all` gives the reasons."
            )

    def _fingerprint(self) -> str:
        return self.inputs.fingerprint(self.run.settings, self.documents.fingerprint)
