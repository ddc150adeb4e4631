"""The steps of a run around its training: whether to learn at all, the holdout, the gate, and what is stored."""

from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from afterword.artifact import Artifact
from afterword.tasks.cases.corpus import Corpus
from afterword.tasks.cases.evidence import Evidence
from afterword.tasks.cases.split import split_newest
from afterword.tasks.documents.stage import DocumentUpdate, index_documents
from afterword.tasks.embedding.embedder import Embedder
from afterword.tasks.embedding.language import warn_of_language
from afterword.tasks.learning.allowance import Allowance
from afterword.tasks.learning.inputs import Inputs, read_inputs
from afterword.tasks.learning.judging import Judging
from afterword.tasks.learning.keeping import keep_candidate, keep_contexts, keep_progress
from afterword.tasks.learning.start import serving_artifact, start_learner, tuning_record
from afterword.tasks.learning.summary import OptimizeSummary
from afterword.tasks.learning.training import Training
from afterword.tasks.model import Model
from afterword.tasks.publish.failures import Failures
from afterword.tasks.publish.gate import Gate
from afterword.tasks.publish.history import Candidate, read_candidates
from afterword.tasks.publish.rewriting import cut_rejected
from afterword.tasks.publish.versions import (
    add_version,
    artifacts_lock,
    is_whole,
    prune_versions,
    recording_version,
)
from afterword.tasks.sharing.cases import screened
from afterword.tasks.utility.measurements import ONLINE, store_measurements
from afterword.tasks.utility.online import measure_online
from afterword.tasks.utility.replay import Replayer
from afterword.tasks.warehouse.connection import transaction
from afterword.tasks.warehouse.runs import Run


@dataclass
class Work:
    run: Run
    replayer: Replayer
    embedder: Embedder
    summary: OptimizeSummary
    documents: DocumentUpdate
    inputs: Inputs
    candidates: list[Candidate]
    serving: Artifact | None
    withhold: bool
    """Whether a version that it stores waits for a person."""
    holdout: Corpus = field(init=False)
    objection: str | None = None
    """Why an earlier failure still holds this candidate back."""

    @classmethod
    def begin(
        cls, run: Run, replayer: Replayer, embedder: Embedder, summary: OptimizeSummary, *, withhold: bool
    ) -> "Work":
        # First, because a changed document can supersede examples and instructions.
        documents = index_documents(run, embedder, judge=replayer.llms.judge if run.settings.models.judge else None)
        summary.documents = list(documents.lines())
        inputs = read_inputs(run)
        warn_of_language(embedder.settings, [case.query for case in inputs.cases])
        with run.warehouse() as db:
            candidates = read_candidates(db)
        summary.cases, summary.new_cases = len(inputs.cases), len(inputs.new_cases)
        summary.failures = sum(case.bad is not None for case in inputs.cases)
        serving = serving_artifact(run.workspace)
        return cls(run, replayer, embedder, summary, documents, inputs, candidates, serving, withhold)

    @cached_property
    def everything(self) -> Evidence:
        return Evidence(Corpus.embed(screened(self.run, self.inputs.cases, self.inputs.catalogue), self.embedder))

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
        if last is None or force or last.outdated or last.inputs != self._fingerprint():
            return True
        summary.message = "Nothing is new since the last run, so nothing was learned or published."
        if last.version and last.withheld and not (last.served or last.rolled_back):
            summary.message += f" To serve {last.version}: afterword {_serving_command(last.version, last.verdict)}"
            # Learning again, even with more calls, would publish the same under another name.
            if not self.withhold:
                return False
        if last.budget < summary.budget:
            return True
        if last.version and not last.rolled_back:
            serving = self.serving.manifest.version if self.serving else None
            if last.served and serving is None:
                return True
            if last.version != serving and not is_whole(self.run.workspace, last.version):
                return True
        return False

    def hold_out(self) -> Training:
        run, inputs, corpus = self.run, self.inputs, self.everything.corpus
        budget = self.replayer.llms.budget.left
        lost = len(Failures.among(self.candidates).lost)
        allowance = Allowance.of(budget, inputs, run.settings, self.replayer.calls_per_trial, lost)
        rest, self.holdout = split_newest(corpus, allowance.holdout, spent=inputs.learned)
        documents = self.documents.index
        if documents and len(self.holdout):
            documents = index_documents(run, self.embedder, held_out=self.holdout.row_of.keys()).index
        current = [candidate for candidate in self.candidates if not candidate.outdated]
        learner = start_learner(run, inputs, self.embedder, self.serving, current)
        learner.precedence = self.documents.precedence
        evidence = Evidence(rest) if len(self.holdout) else self.everything
        return Training(run, inputs, learner, evidence, documents, self.replayer, allowance, self.summary)

    def gate(self, training: Training) -> tuple[Gate, Model]:
        """Learn from the holdout too, so that no correction is withheld, and judge the result."""
        # Repairs replace `everything`, and must not change what the holdout counts as right.
        logged = self.everything
        model = self._complete(training)
        judging = Judging(training, model, logged, self.holdout, self.serving, Failures.among(self.candidates))
        gate, self.objection = judging.decide()
        self.replayer.check_rejections(self.inputs.cases)
        return gate, model

    def _complete(self, training: Training) -> Model:
        learner = training.learner
        if training.summary.repaired:
            self.inputs = self.inputs.with_repairs(training.repairs)
            del self.everything
        everything = learner.mended(self.everything)
        learner.measurements = [m for m in learner.measurements if m.scorer != ONLINE] + measure_online(self.everything)
        learner.complete_network(everything)
        return learner.fit(everything, self.documents.index)

    def store(self, training: Training, gate: Gate, model: Model, learned_until: datetime, *, force: bool) -> None:
        run, summary, workspace = self.run, self.summary, self.run.workspace
        summary.gate, summary.tuning = gate, training.learner.tuning
        summary.contexts = {kind: len(index) for kind, index in model.retriever.indexes.items()}
        summary.mended = sum(case.ruling == "mended" for case in model.evidence.corpus.cases)
        summary.pending = [*(e.status for e in model.examples), *(i.status for i in model.instructions)].count(
            "pending"
        )
        summary.private = sum(e.status == "active" and bool(e.draft.restriction) for e in model.examples)
        refusal = self._refusal(gate)
        empty = not summary.contexts and self.serving is None
        taken = [candidate.version for candidate in self.candidates if candidate.version]
        with artifacts_lock(workspace, run.holder), recording_version(workspace, taken):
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
            with run.warehouse() as db:
                if summary.version:
                    folder = workspace.artifacts / summary.version
                    summary.contexts = cut_rejected(db, folder, model, self.inputs.catalogue).contexts
                store_measurements(db, [m for m in training.learner.measurements if m.scorer == ONLINE], ONLINE, run.id)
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
                    withheld=self.withhold,
                )
            prune_versions(workspace, run.settings.optimize.keep_versions)
        self._conclude(gate.verdict, refusal)

    def _refusal(self, gate: Gate) -> str | None:
        if gate.verdict == "fail":
            return "it failed the gate"
        if gate.verdict == "unverified" and self.run.settings.gate.require_pass:
            return "`require_pass` is set under [gate]"
        return self.objection

    def _conclude(self, verdict: str, refusal: str | None) -> None:
        summary = self.summary
        if summary.version:
            summary.status = "stored"
            command = _serving_command(summary.version, verdict)
            summary.message = f"Stored {summary.version}. To serve it: afterword {command}"
        elif summary.contexts or self.serving:
            summary.status = "refused"
            kept = f"{self.serving.manifest.version} keeps serving" if self.serving else "Nothing new is serving"
            summary.message = f"Not published, because {refusal}. {kept}; `--force` overrides the gate."
        else:
            summary.status = "nothing to learn"
            summary.message = (
                "Nothing to publish: no good response or correction can serve as an example, and no instruction was "
                "accepted. `afterword review list --status all` gives the reasons."
            )

    def _fingerprint(self) -> str:
        return self.inputs.fingerprint(self.run.settings, self.documents.fingerprint)


def _serving_command(version: str, verdict: str) -> str:
    """`promote` takes no version that failed the gate, even a forced one."""
    return "optimize --force" if verdict == "fail" else f"promote {version}"
