"""Screen the overlay's stored notes that no sharing rule has seen."""

from dataclasses import replace

from afterword.contexts import QUESTION, question_key
from afterword.serving.journal import Journal, Note, Position, notes_in
from afterword.serving.lessons import for_others
from afterword.tasks.warehouse.runs import Run


def screen_overlay(run: Run) -> None:
    journal = Journal(run.workspace)
    if any(map(_unscreened, notes_in(journal.read(Position())[0]))):
        journal.revise(_screened)


def _unscreened(note: Note) -> bool:
    feedback = note.role in ("correction", "strong response", "complaint")
    return feedback and QUESTION not in note.details and not (note.scope.user_id or note.scope.session_id)


def _screened(note: Note) -> Note | None:
    if not _unscreened(note):
        return note
    note = replace(note, details={**note.details, QUESTION: question_key(note.texts[0])})
    own = note.scope.kept_to(note.author, None)
    return for_others(note) or (replace(note, scope=own) if own else None)
