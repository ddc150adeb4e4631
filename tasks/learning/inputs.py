"""Everything that a run learns from, read in one short visit to the warehouse."""

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from importlib.metadata import version

from afterword.contexts import Context, Scope
from afterword.hashing import digest
from afterword.settings import Settings
from afterword.sharing.scrubbing import PLACEHOLDER
from afterword.sql import step
from afterword.tasks.cases.answers import canonical
from afterword.tasks.cases.case import Case, Key, load_cases
from afterword.tasks.catalogue import Listing, read_listings
from afterword.tasks.examples.drafts import example_id
from afterword.tasks.ingest.forgotten import buried
from afterword.tasks.utility.measurements import Measurement, read_measurements, setup_of
from afterword.tasks.warehouse.runs import Run

_LEARNING_SETTINGS = {"models", "encoder", "examples", "instructions", "utility", "tuning", "gate", "composer"}


@dataclass(frozen=True)
class Inputs:
    cases: Sequence[Case]
    catalogue: Mapping[str, Listing]
    setup: str
    writing_setup: str
    measurements: Sequence[Measurement]
    learned: Set[Key]
    """Sessions that an earlier candidate has learned from."""
    clustered: Set[Key]
    """Failures that were in a cluster that an earlier run tried, with this `writing_setup`."""
    repaired: Set[Key]
    """Failures that the repair loop has worked on."""
    refused: Set[str]
    """The hashed texts of the instructions that were rejected and then erased."""
    held: Sequence[Case]
    """The cases behind what a rolled-back version added. They are not among `cases`."""

    @property
    def new_cases(self) -> list[Case]:
        return [case for case in self.cases if case.session not in self.learned]

    def with_repairs(self, answers: Mapping[Key, str | None]) -> "Inputs":
        return replace(self, cases=[replace(c, good=answers[c.key]) if answers.get(c.key) else c for c in self.cases])

    def fingerprint(self, settings: Settings, documents: str) -> str:
        """The same for two runs only if the second has nothing new to learn."""
        cases = sorted(
            digest(c.key, c.query, c.good, c.bad, round(c.weight, 2), c.trusted, c.asker.to_dict(), c.complaint)
            + digest(c.public, c.visible_to, c.attributed, length=8)
            for c in (*self.cases, *self.held)
        )
        reviewed = ((name, x) for name, x in self.catalogue.items() if x.review or x.barred)
        reviews = sorted((name, x.review or "", x.barred, x.held) for name, x in reviewed)
        chosen = settings.model_dump(include=_LEARNING_SETTINGS), settings.optimize.require_approval
        return digest(cases, reviews, chosen, documents, version("afterword"))


def read_inputs(run: Run) -> Inputs:
    setup, helpers = setup_of(run.settings), (run.settings.models.writer, run.settings.models.judge)
    writing = digest(setup, [model and (model.model, model.base_url) for model in helpers], length=12)
    with run.warehouse() as db:
        cases, catalogue = load_cases(db, run.settings.optimize.max_interactions), read_listings(db)
        measurements = read_measurements(db, setup)
        learned = set(db.execute("select tenant, session from store.learned_sessions").fetchall())
        tried = "select tenant, unnest(interactions) from store.failure_clusters where setup = ?"
        clustered = set(db.execute(tried, [writing]).fetchall())
        repaired = set(db.execute("select tenant, interaction_id from store.repairs").fetchall())
        refused = buried(db, "rejected instruction")
        holds = set(db.execute(step("learning_held")).fetchall())
    held, cases = [case for case in cases if case.key in holds], [case for case in cases if case.key not in holds]
    by_key = {case.key: case for case in cases}
    authored = [case_of(example, by_key) for example in _self_standing(catalogue, by_key)]
    cases = sorted([*_with_reviews(cases, catalogue), *authored], key=lambda case: case.time)
    learned |= {case.session for case in authored}
    return Inputs(cases, catalogue, setup, writing, measurements, learned, clustered, repaired, refused, held)


def _with_reviews(cases: Sequence[Case], catalogue: Mapping[str, Listing]) -> Iterator[Case]:
    """Vouching for a mended example says nothing for the answer that was logged."""
    barred, vouched = set(), set()
    for listing in catalogue.values():
        context = listing.context
        for source in context.sources if context.kind == "example" and (listing.barred or listing.vouched) else ():
            key = context.scope.tenant or "", source
            if listing.barred:
                barred.add(key)
            else:
                vouched.add((key, canonical(context.response or "")))
    for case in cases:
        if case.key in barred:
            yield replace(case, reviewed="barred")
        elif vouched and (case.key, canonical(case.good or "")) in vouched:
            yield replace(case, reviewed="vouched")
        else:
            yield case


def _self_standing(catalogue: Mapping[str, Listing], cases: Mapping[Key, Case]) -> Iterator[Listing]:
    """The examples that a person wrote, and the pinned ones whose interactions are gone or were since corrected."""
    for listing in catalogue.values():
        context = listing.context
        if context.kind == "example" and not listing.barred and not listing.held:
            gone = listing.review == "pinned" and not any(_gives(case, context) for case in _sources(context, cases))
            if listing.authored or gone:
                yield listing


def _sources(example: Context, cases: Mapping[Key, Case]) -> list[Case]:
    return [cases[key] for key in ((example.scope.tenant or "", name) for name in example.sources) if key in cases]


def _gives(case: Case, example: Context) -> bool:
    """An example's response may have stand-ins, but its id is that of the logged one."""
    scope = Scope(example.scope.tenant, example.scope.groups, example.scope.task)
    return case.good == example.response or example.id.startswith(example_id(scope, case.query, case.good or ""))


def case_of(example: Listing, logged: Mapping[Key, Case]) -> Case:
    """An example that a person wrote or pinned has the standing of a trusted correction.

    Unless a person reworded its query, it is asked, found and screened as the `logged` case behind it is.
    """
    context, groups = example.context, example.context.scope.groups or None
    masked, private = PLACEHOLDER.search(context.text), context.scope.user_id or context.scope.session_id
    source = next((case for case in _sources(context, logged) if masked or case.query == context.text), None)
    return Case(
        context.id,
        source.query if source else context.text,
        context.response,
        corrected=True,
        asker=context.scope,
        time=example.created_at,
        visible_to=groups,
        reviewed="vouched",
        public=bool(private) or (source.public if source else True),
    )
