"""The store stage: write the candidate as a version if it may be one, and what the run decided to the warehouse."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

import polars as pl
from pydantic_core import to_json

from afterword.tasks.learn.candidate import Candidate
from afterword.tasks.learn.inputs import Inputs, Repairs
from afterword.tasks.learn.instructions.stage import Clusters
from afterword.tasks.learn.instructions.vetting import vetted
from afterword.tasks.learn.tune.stored import tuning_record
from afterword.tasks.learn.utility.measurements import ONLINE, Utilities, store_measurements
from afterword.tasks.release.artifacts import add_version, recording_version
from afterword.tasks.release.gate.stage import Decision
from afterword.tasks.release.holds import cut_rejected
from afterword.tasks.release.outcome import NO_CONTEXTS, Outcome, refused, stored
from afterword.tasks.release.versions import artifacts_lock, prune_versions
from afterword.tasks.run import Run
from afterword.tasks.warehouse.catalogue import ContextRecord, store_records
from afterword.tasks.warehouse.statements import Connection, transaction


@dataclass(frozen=True)
class Learned:
    """What the learning stages and the gate returned."""

    candidate: Candidate
    repairs: Repairs
    clusters: Clusters
    utilities: Utilities
    decision: Decision


@dataclass(frozen=True)
class Stored:
    learned: Learned
    outcome: Outcome
    contexts: Mapping[str, int]
    changes: Mapping[str, int]
    pending: int


def store(run: Run, inputs: Inputs, learned: Learned, until: datetime, *, force: bool, withhold: bool) -> Stored:
    """`until` is when the run began to read. With `withhold`, the version waits for a person."""
    workspace, candidate, inputs = run.workspace, learned.candidate, inputs.with_repairs(learned.repairs)
    gate, refusal = learned.decision.gate, learned.decision.refusal
    instructions = vetted(candidate.instructions, run.settings, inputs, candidate.data)
    contexts: dict[str, int] = {kind: len(index) for kind, index in candidate.retriever.indexes.items()}
    empty, version = not contexts and inputs.serving is None, None
    taken = [record.version for record in inputs.versions if record.version]
    with artifacts_lock(workspace, run.holder), recording_version(workspace, taken):
        if not empty and (force or not refusal):
            version = add_version(
                workspace,
                candidate.retriever,
                run.embedder,
                taken=taken,
                gate=gate.verdict,
                queries=[step.query for step in inputs.steps],
                learned_until=until,
                int8=run.settings.serving.int8,
            )
        with run.warehouse() as db:
            if version:
                contexts = cut_rejected(db, workspace.artifacts / version, candidate, inputs.catalogue).contexts
            store_measurements(db, [m for m in candidate.measurements if m.scorer == ONLINE], ONLINE, run.id)
        with run.warehouse() as db, transaction(db):
            if empty or version:
                records = [*(example.record(candidate.data) for example in candidate.examples), *instructions]
                changes = store_records(db, records, run.id, whole_pool=True)
            else:
                changes = _keep_trials(db, run, inputs, instructions)
            _keep_progress(
                db, run, inputs, learned, judged=bool(empty or version or gate.is_decisive(run.settings.gate))
            )
            keep_version(
                db,
                run.id,
                version=version,
                inputs=inputs.fingerprint(run),
                budget=0 if run.models.cap.reached else run.models.budget.total,
                verdict=gate.verdict,
                reason=gate.reason,
                gate=gate,
                contexts=contexts,
                tuning=tuning_record(run, inputs, candidate),
                forced=bool(version and refusal),
                withheld=withhold,
            )
        prune_versions(workspace, run.settings.optimize.keep_versions)
    outcome = stored(version, gate.verdict) if version else NO_CONTEXTS if empty else refused(refusal, inputs)
    pending = [*(e.status for e in candidate.examples), *(i.status for i in instructions)].count("pending")
    return Stored(learned, outcome, contexts, changes, pending)


def keep_version(db: Connection, run_id: str, **columns: object) -> None:
    """`columns` are those of `store.versions`."""
    for name in ("gate", "contexts", "tuning"):
        columns[name] = to_json(columns[name], inf_nan_mode="null").decode()
    marks = ", ".join("?" * len(columns))
    db.execute(
        f"insert into store.versions (run_id, {', '.join(columns)}) values (?, {marks})", [run_id, *columns.values()]
    )


def _keep_trials(db: Connection, run: Run, inputs: Inputs, instructions: Sequence[ContextRecord]) -> Counter[str]:
    """Of a refused candidate only the new instructions are kept, as a record of their trials."""
    new = (record for record in instructions if record.context.id not in inputs.catalogue)
    return store_records(db, map(_discarded, new), run.id, whole_pool=False)


def _keep_progress(db: Connection, run: Run, inputs: Inputs, learned: Learned, *, judged: bool) -> None:
    """Note what the next run need not, or must not, do again.

    A candidate that was refused without being `judged` uses up neither its sessions nor its instructions. Otherwise
    runs that each see few new sessions would never have enough for a verdict.
    """
    if judged:
        _insert(db, "learned_sessions", ("tenant", "session"), {step.session for step in inputs.new_steps})
    repairs = [(*key, answer, run.id) for key, answer in learned.repairs.items()]
    _insert(db, "repairs", ("tenant", "interaction_id", "answer", "run_id"), repairs)
    columns = ("tenant", "id", "task", "interactions", "cost", "outcome", "instruction_id", "run_id", "setup")
    run_and_setup = run.id, inputs.writing_setup
    rows = [
        (c.tenant or "", c.id, c.task, c.interactions, c.cost, c.outcome, c.instruction_id, *run_and_setup)
        for c in learned.clusters.tried
        if judged or not c.instruction_id
    ]
    _insert(db, "failure_clusters", columns, rows)


def _discarded(record: ContextRecord) -> ContextRecord:
    if record.status not in ("active", "pending"):
        return record
    return replace(record, status="discarded", reason=f"{record.reason}, but the gate refused its version")


def _insert(db: Connection, table: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    if listed := list(rows):
        db.register("kept_rows", pl.DataFrame(listed, schema=list(columns), orient="row", infer_schema_length=None))
        db.execute(f"insert into store.{table} by name select * from kept_rows")
