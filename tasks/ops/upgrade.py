"""Hold what was stored under earlier sharing rules to today's."""

from dataclasses import replace

from afterword.core.contexts import QUESTION, question_key
from afterword.serving.journal import Journal, Note, Position, notes_in
from afterword.serving.lessons import for_others
from afterword.tasks.release.rewriting import clean_outdated
from afterword.tasks.release.store import try_to_update_store
from afterword.tasks.run import Run


def apply_sharing_rules(run: Run) -> list[str]:
    """Returns the versions that were cut."""
    journal = Journal(run.workspace)
    if any(map(_unscreened, notes_in(journal.read(Position())[0]))):
        journal.revise(_screened)
    if cleaned := clean_outdated(run):
        try_to_update_store(run)
    return cleaned


def _unscreened(note: Note) -> bool:
    feedback = note.role in ("correction", "strong response", "complaint")
    return feedback and QUESTION not in note.details and not (note.scope.user_id or note.scope.session_id)


def _screened(note: Note) -> Note | None:
    if not _unscreened(note):
        return note
    note = replace(note, details={**note.details, QUESTION: question_key(note.texts[0])})
    own = note.scope.kept_to(note.author, None)
    return for_others(note) or (replace(note, scope=own) if own else None)
