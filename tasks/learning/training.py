"""The part of a run that spends calls to learn: utility, instructions, repairs, rewriting and the layout."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from afterword.progress import log
from afterword.retriever import Index
from afterword.tasks.cases.case import Key
from afterword.tasks.cases.evidence import Evidence
from afterword.tasks.instructions.repair import repair_failures
from afterword.tasks.learning.allowance import Allowance
from afterword.tasks.learning.inputs import Inputs
from afterword.tasks.learning.instructing import Tried, improve_instructions
from afterword.tasks.learning.learner import Learner
from afterword.tasks.learning.summary import OptimizeSummary
from afterword.tasks.model import Model
from afterword.tasks.retriever.layouts import choose_layout
from afterword.tasks.retriever.rewriting import rewrite_queries
from afterword.tasks.utility.checker import CheckerJudge
from afterword.tasks.utility.measurements import Measurement, store_measurements
from afterword.tasks.utility.online import measure_online
from afterword.tasks.utility.pairs import measure_pairs
from afterword.tasks.utility.replay import Replayer
from afterword.tasks.utility.retrial import Retrial
from afterword.tasks.utility.scorers import choose_scorer
from afterword.tasks.warehouse.runs import Run

_RETRIAL_SHARE = 0.8


@dataclass
class Training:
    """Works on `evidence`, which leaves out the holdout. What it finds goes into `learner` and `summary`."""

    run: Run
    inputs: Inputs
    learner: Learner
    evidence: Evidence
    documents: Index | None
    replayer: Replayer
    allowance: Allowance
    summary: OptimizeSummary
    repairs: dict[Key, str | None] = field(default_factory=dict)
    model: Model = field(init=False)

    def curate_examples(self) -> None:
        log.info("Curating examples from %s rated interactions", f"{len(self.evidence.corpus):,}")
        self.learner.measurements += measure_online(self.evidence)
        self.model = self.learner.fit(self.learner.mended(self.evidence), self.documents)

    def write_instructions(self) -> None:
        budget, rounds = self.replayer.llms.budget, self.run.settings.instructions.repair_rounds
        with budget.limited_to(self.allowance.instructions):
            if isinstance(self.replayer.judge, CheckerJudge):
                with budget.limited_to(budget.left // 3):
                    embedder, tried = self.learner.embedder, self.inputs.repaired
                    self.repairs = repair_failures(self.model, self.replayer, embedder, rounds=rounds, tried=tried)
                self.repairs = {key: a for key, a in self.repairs.items() if key not in self.replayer.rejected}
                self.summary.repaired = sum(map(bool, self.repairs.values()))
            clusters, waiting = improve_instructions(self.learner, self.model, self.replayer, self.inputs)
        self.summary.clusters, self.summary.waiting_clusters = list(filter(self._had_a_trial, clusters)), waiting
        self.model = self.learner.with_instructions(self.model, self.learner.instructions)

    def choose_wording(self) -> None:
        settings, budget = self.run.settings, self.replayer.llms.budget
        if settings.tuning.rewriting:
            with budget.limited_to(self.allowance.search):
                self.learner.rewrites = rewrite_queries(self.model, self.replayer.llms.writer, self.learner.embedder)
        if settings.tuning.layout:
            with budget.limited_to(self.allowance.search):
                self.learner.layout = choose_layout(self.model, self.replayer, settings.composer.model_fields_set)
            self.model = self.learner.with_instructions(self.model, self.learner.instructions)

    def measure_utility(self) -> None:
        budget = self.replayer.llms.budget
        with budget.limited_to(self.allowance.utility):
            if budget.left < 3 or not self.model.retriever.indexes:
                return
            scorer = choose_scorer(self.run.settings.utility, self.replayer)
            log.info("Measuring utility by %s, with up to %s calls", scorer.name, f"{budget.left:,}")
            retrial, learner = Retrial(self.evidence), self.learner
            self._keep(retrial.measure(scorer, learner.layout, learner.measurements, int(_RETRIAL_SHARE * budget.left)))
            if self.summary.measured:
                self.model = learner.fit(learner.mended(self.evidence), self.documents)
            known = {(m.tenant, m.interaction_id, m.context_id) for m in self.inputs.measurements}
            for batch in measure_pairs(self.model, scorer, known, lambda: budget.left):
                self._keep(batch)
        self.summary.scorer = scorer.name

    def tune_retriever(self) -> None:
        log.info("Tuning the retriever")
        self.learner.tune(self.model.evidence)
        self.model = self.learner.fit(self.model.evidence, self.documents)

    def _had_a_trial(self, cluster: Tried) -> bool:
        """Not if the endpoint rejected its requests."""
        keys = {(cluster.tenant or "", name) for name in cluster.interactions}
        return keys.isdisjoint(self.replayer.rejected) or not keys.isdisjoint(self.replayer.answered)

    def _keep(self, measurements: Sequence[Measurement]) -> None:
        if measurements:
            with self.run.warehouse() as db:
                store_measurements(db, measurements, self.inputs.setup, self.run.id)
            self.learner.measurements += measurements
            self.summary.measured += len(measurements)
