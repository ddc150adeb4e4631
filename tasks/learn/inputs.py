"""Everything that a run learns from, as the warehouse holds it."""

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from importlib.metadata import version

import polars as pl

from afterword.checks.user_code import code_of
from afterword.core.answer_keys import answer_key
from afterword.core.contexts import STATE, TOOLS, Context, Scope
from afterword.core.errors import DamagedArtifactError
from afterword.core.hashing import digest
from afterword.core.progress import log
from afterword.core.sharing.scrubbing import PLACEHOLDER
from afterword.core.steps import Action, Key, Step
from afterword.core.tool_calls import read_correction
from afterword.retrieval.artifact import Artifact, current_version
from afterword.settings.layout import Layout
from afterword.sql import sql_step
from afterword.storage.workspace import Workspace
from afterword.tasks.documents.stage import DocumentUpdate
from afterword.tasks.grading.kinds import with_kinds
from afterword.tasks.grading.match import MatchGrader
from afterword.tasks.learn.dataset.agents import as_agent_steps, with_agent_tasks
from afterword.tasks.learn.examples.drafts import differ_in_case, example_id
from afterword.tasks.learn.selection import select_steps
from afterword.tasks.learn.utility.measurements import Measurement, read_measurements, setup_of
from afterword.tasks.models.embedder import warn_of_language
from afterword.tasks.run import Run
from afterword.tasks.warehouse.catalogue import ContextRecord, read_records
from afterword.tasks.warehouse.partitions.tables import count_rows
from afterword.tasks.warehouse.tombstones import tombstones
from afterword.tasks.warehouse.versions import VersionRecord, read_versions

# Examples that have retired with their steps pile up night by night.
_IN_PLAY = """
    kind <> 'example' or status <> 'retired' or review is not null or authored or held
    or (tenant, sources[1]) in (select (tenant, interaction_id) from store.kept_steps)
"""
_SESSION = {"tenant": pl.String, "session": pl.String}
_LEARNING_SETTINGS = {
    "models",
    "encoder",
    "examples",
    "instructions",
    "utility",
    "tuning",
    "gate",
    "composer",
    "decoding",
}

Repairs = Mapping[Key, str | None]
"""The answer that passed the checker, or None where no round found one."""


@dataclass(frozen=True)
class Inputs:
    steps: Sequence[Step]
    catalogue: Mapping[str, ContextRecord]
    documents: DocumentUpdate
    versions: Sequence[VersionRecord]
    """Every earlier candidate, oldest first."""
    serving: Artifact | None
    layout: Layout
    """That of the settings, with what the log shows: an agent's tasks, and the order of examples."""
    setup: str
    """What the measurements depend on."""
    writing_setup: str
    """What the trials of instructions depend on."""
    measurements: Sequence[Measurement]
    learned: Set[Key]
    """Sessions that an earlier candidate has learned from."""
    clustered: Set[Key]
    """Failures that were in a cluster that an earlier run tried, with this `writing_setup`."""
    repaired: Set[Key]
    """Failures that the repair loop has worked on."""
    refused: Set[str]
    """The hashed texts of the instructions that were rejected and then erased."""
    held: Sequence[Step]
    """The steps behind what a rolled-back version added. They are not among `steps`."""
    passed_over: int = 0
    """How many more interactions have a reward than a run holds."""

    @property
    def new_steps(self) -> list[Step]:
        return [step for step in self.steps if step.session not in self.learned]

    def with_repairs(self, repairs: Repairs) -> "Inputs":
        steps = [
            replace(s, good=Action(*read_correction(text))) if (text := repairs.get(s.key)) else s for s in self.steps
        ]
        return replace(self, steps=steps)

    def superseded(self, record: ContextRecord) -> ContextRecord | None:
        """The record as it must stand if a document or the system prompt overrules it."""
        reason = None if record.review == "pinned" else self.documents.precedence.overruled(record.context)
        return replace(record, status="superseded", reason=reason) if reason else None

    def fingerprint(self, run: Run) -> str:
        """The same for two runs only if the second has nothing new to learn."""
        steps = sorted(map(_mark, (*self.steps, *self.held)))
        reviewed = ((name, x) for name, x in self.catalogue.items() if x.review or x.barred)
        reviews = sorted((name, x.review or "", x.barred, x.held) for name, x in reviewed)
        chosen = run.settings.model_dump(include=_LEARNING_SETTINGS), run.settings.optimize.require_approval
        files = self.setup, code_of(run.settings.gate.environment, run.workspace)
        return digest(steps, reviews, chosen, files, self.documents.fingerprint, version("afterword"))


def _mark(step: Step) -> str:
    answers = step.good.written or None, step.bad.written or None
    verdict = round(step.weight, 2), step.trusted, step.asker.to_dict(), step.complaint
    return digest(step.key, step.query, *answers, *verdict) + digest(
        step.public, step.visible_to, step.attributed, length=8
    )


def read_inputs(run: Run, documents: DocumentUpdate) -> Inputs:
    setup, helpers = setup_of(run.settings, run.workspace), (run.settings.models.writer, run.settings.models.judge)
    writing = digest(setup, [model and (model.model, model.base_url) for model in helpers], length=12)
    steps = select_steps(run)
    with run.warehouse() as db:
        passed_over = max(count_rows(db, "rewards") - run.settings.optimize.max_interactions, 0)
        catalogue = read_records(db, where=_IN_PLAY if passed_over else "true")
        measurements, versions = read_measurements(db, setup), read_versions(db)
        db.register("sessions", pl.DataFrame([step.session for step in steps], _SESSION, orient="row"))
        learned = set(db.execute("from store.learned_sessions semi join sessions using (tenant, session)").fetchall())
        tried = "select tenant, unnest(interactions) from store.failure_clusters where setup = ?"
        clustered = set(db.execute(tried, [writing]).fetchall())
        repaired = set(db.execute("select tenant, interaction_id from store.repairs").fetchall())
        refused = tombstones(db, "rejected instruction")
        holds = set(db.execute(sql_step("learning_held")).fetchall())
    held, steps = [step for step in steps if step.key in holds], [step for step in steps if step.key not in holds]
    layout = with_agent_tasks(run.settings.composer, steps)
    steps = as_agent_steps(steps, layout)
    by_key = {step.key: step for step in steps}
    authored = [step_of(example, by_key) for example in _self_standing(catalogue, by_key)]
    steps = sorted([*_with_reviews(steps, catalogue), *authored], key=lambda step: step.time)
    grader = MatchGrader(run.embedder)
    steps = with_kinds(steps, grader, run.settings.utility.answers)
    learned |= {step.session for step in authored}
    warn_of_language(run.settings.encoder, [step.query for step in steps])
    serving = _serving_artifact(run.workspace)
    return Inputs(
        steps,
        catalogue,
        documents,
        versions,
        serving,
        _with_example_order(layout, steps, grader),
        setup,
        writing,
        measurements,
        learned,
        clustered,
        repaired,
        refused,
        held,
        passed_over,
    )


def _with_example_order(layout: Layout, steps: Sequence[Step], grader: MatchGrader) -> Layout:
    """A model takes the shape of JSON and code mostly from the example next to the query."""
    if "example_order" in layout.model_fields_set:
        return layout
    copied = [not step.of_agent and grader.kind_of(step.good).structured for step in steps if step.good]
    return layout.model_copy(update={"example_order": "best_last"}) if 2 * sum(copied) > len(copied) else layout


def _serving_artifact(workspace: Workspace) -> Artifact | None:
    """A damaged one counts as none, so that a run can replace it."""
    try:
        name = current_version(workspace)
        return Artifact.load(workspace.artifacts / name) if name else None
    except DamagedArtifactError as error:
        log.warning("%s", error.cause)
        return None


def _with_reviews(steps: Sequence[Step], catalogue: Mapping[str, ContextRecord]) -> Iterator[Step]:
    """Vouching for a mended example says nothing for the answer that was logged."""
    barred, vouched = set(), set()
    for record in catalogue.values():
        context = record.context
        for source in context.sources if context.kind == "example" and (record.barred or record.vouched) else ():
            key = context.scope.tenant or "", source
            if record.barred:
                barred.add(key)
            else:
                vouched.add((key, answer_key(context.action)))
    for step in steps:
        if step.key in barred:
            yield replace(step, reviewed="barred")
        elif vouched and (step.key, answer_key(step.good.written)) in vouched:
            yield replace(step, reviewed="vouched")
        else:
            yield step


def _self_standing(catalogue: Mapping[str, ContextRecord], steps: Mapping[Key, Step]) -> Iterator[ContextRecord]:
    """The examples that a person wrote, and the pinned ones whose interactions are gone or were since corrected."""
    for record in catalogue.values():
        context = record.context
        if context.kind == "example" and not record.barred and not record.held:
            gone = record.review == "pinned" and not any(_gives(step, context) for step in _sources(context, steps))
            if record.authored or gone:
                yield record


def _sources(example: Context, steps: Mapping[Key, Step]) -> list[Step]:
    return [steps[key] for key in ((example.scope.tenant or "", name) for name in example.sources) if key in steps]


def _gives(step: Step, example: Context) -> bool:
    """An example's response may have stand-ins, but its id is that of the logged one."""
    scope = Scope(example.scope.tenant, example.scope.groups, example.scope.task)
    named = example.id.startswith(example_id(scope, step.situation, step.good.written))
    return step.good.written == example.action or (named and not differ_in_case(step.good.written, example.action))


def step_of(example: ContextRecord, logged: Mapping[Key, Step]) -> Step:
    """An example that a person wrote or pinned has the standing of a trusted correction.

    Unless a person reworded its query, it is asked, found and screened as the `logged` step behind it is.
    """
    context, groups = example.context, example.context.scope.groups or None
    masked = PLACEHOLDER.search(context.text)
    if STATE in context.details and (own := next(iter(_sources(context, logged)), None)):
        good = own.good if _gives(own, context) else Action(context.response or "", context.tool_calls)
        return replace(own, id=context.id, good=good, corrected=True, trusted=True, weight=1.0, reviewed="vouched")
    source = next((step for step in _sources(context, logged) if masked or step.query == context.text), None)
    return Step(
        context.id,
        source.query if source else context.text,
        Action(context.response or "", context.tool_calls),
        corrected=True,
        asker=context.scope,
        time=example.created_at,
        metadata={"request": {"tools": [{"name": name} for name in context.details[TOOLS]]}}
        if TOOLS in context.details
        else {},
        visible_to=groups,
        reviewed="vouched",
        public=context.scope.is_private or (source.public if source else True),
    )
