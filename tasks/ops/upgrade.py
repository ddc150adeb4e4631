"""Hold what was stored under earlier sharing rules to today's."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from afterword.core.contexts import QUESTION, question_key
from afterword.core.errors import DamagedArtifactError
from afterword.core.sharing.answers import Exchange
from afterword.retrieval.artifact import CANARY, SHARING, read_manifest
from afterword.serving.overlay.feedback import for_others
from afterword.serving.overlay.journal import Journal, Note, Position, notes_in
from afterword.tasks.release.artifacts import clear_leftovers, cut_retriever, load_or_remove, replace_version
from afterword.tasks.release.object_store import try_to_update_store
from afterword.tasks.release.versions import artifacts_lock, stored_versions
from afterword.tasks.run import Run
from afterword.tasks.warehouse.catalogue import read_records
from afterword.tasks.warehouse.statements import transaction


def apply_sharing_rules(run: Run) -> list[str]:
    """Returns the versions that were cut."""
    journal = Journal(run.workspace)
    if any(map(_unscreened, notes_in(journal.read(Position())[0]))):
        journal.revise(_screened)
    if cleaned := _cut_outdated_versions(run):
        try_to_update_store(run)
    return cleaned


def _cut_outdated_versions(run: Run) -> list[str]:
    """Leave only documents and reviewed contexts in the versions of earlier sharing rules, and name those versions.

    The warehouse is told first, so that the next run learns the whole log again even if this one gets no further.
    """
    artifacts = run.workspace.artifacts
    with artifacts_lock(run.workspace, run.holder):
        clear_leftovers(artifacts)
        rules = {version: _sharing_of(artifacts / version) for version in stored_versions(run.workspace)}
        if all(number is None or number >= SHARING for number in rules.values()):
            return []
        with run.warehouse() as db, transaction(db):
            db.execute("update store.versions set outdated = true; delete from store.learned_sessions")
            reviewed = {name for name, record in read_records(db).items() if record.vouched}
        # Its trial would go on between two other versions than it began with.
        (artifacts / CANARY).unlink(missing_ok=True)
        outdated = [version for version, number in rules.items() if number is None or number < SHARING]
        for version in outdated:
            if artifact := load_or_remove(artifacts / version):
                retriever = cut_retriever(
                    artifact.retriever, lambda c: c if c.kind == "document" or c.id in reviewed else None
                )
                manifest = artifact.manifest.model_copy(update={"sharing": SHARING})
                replace_version(replace(artifact, manifest=manifest), retriever)
    return outdated


def _sharing_of(folder: Path) -> int | None:
    with suppress(DamagedArtifactError):
        return read_manifest(folder).sharing
    return None


def _unscreened(note: Note) -> bool:
    feedback = note.role in ("correction", "strong response", "complaint")
    return feedback and QUESTION not in note.details and not note.scope.is_private


def _screened(note: Note) -> Note | None:
    if not _unscreened(note):
        return note
    note = replace(note, details={**note.details, QUESTION: question_key(note.texts[0])})
    own = note.scope.kept_to(note.author, None)
    return for_others(note, Exchange(note.texts[0], note.response, by_operator=note.role == "correction")) or (
        replace(note, scope=own) if own else None
    )
