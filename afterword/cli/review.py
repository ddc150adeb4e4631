"""`afterword review`: look at what was learned and decide on it, correct answers, fill knowledge gaps, and undo."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, get_args

from afterword.cli.arguments import add_reviewer, count
from afterword.cli.output import print_json, print_summary, print_table
from afterword.core.contexts import KINDS, Scope
from afterword.core.errors import InputError
from afterword.core.summary import Summary
from afterword.settings.reading import read_settings
from afterword.storage.workspace import Workspace

if TYPE_CHECKING:
    from afterword.tasks.ops.review.waiting import Decision, ReviewSession
    from afterword.tasks.warehouse.catalogue import Review

_REVIEWS: dict[str, "Review"] = {"approve": "approved", "reject": "rejected", "pin": "pinned"}
_ACTIONS = ("list", "show", *_REVIEWS, "edit", "add", "correct", "gaps", "answer", "decisions", "undo")
_LISTED = ("id", "kind", "status", "review", "text", "response", "tool_calls", "reason")
_DECISIONS = ("id", "decided_at", "reviewer", "action", "contexts", "interaction_id", "target", "reason", "undone")


@dataclass(frozen=True)
class Decided:
    review: str
    ids: Sequence[str]
    decision: str
    reviewer: str

    def lines(self) -> Iterator[str]:
        effect = (
            "No longer served" if self.review == "rejected" else "This takes effect with the next `afterword optimize`"
        )
        yield f"{self.review.capitalize()} {', '.join(self.ids)}. {effect}."
        if self.review != "undone":
            yield f"To undo it: afterword review undo {self.decision}"


def configure_review(parser: ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", default="list", choices=_ACTIONS)
    parser.add_argument(
        "ids", nargs="*", metavar="ID", help="of a context, gap or decision, or the start of it; of an interaction"
    )
    listing = parser.add_argument_group("list")
    listing.add_argument("--kind", choices=KINDS)
    listing.add_argument("--status", help="one status, or all; default: active and pending")
    listing.add_argument("--search", metavar="TEXT", help="only contexts that hold this text")
    listing.add_argument("--limit", type=count, default=50)
    parser.add_argument("--reason", help="with approve, reject and pin: kept in the context's history")
    add_reviewer(parser)
    writing = parser.add_argument_group("add, edit, correct and answer")
    writing.add_argument("--text", help="an instruction, an example's query, or the answer to a gap")
    writing.add_argument(
        "--response", help="an example's answer, or the correction; without it, add writes an instruction"
    )
    writing.add_argument(
        "--call",
        dest="calls",
        action="append",
        nargs="*",
        metavar=("TOOL", "NAME=VALUE"),
        help="a tool call that the answer makes; may be repeated. With edit, a bare --call removes the calls",
    )
    writing.add_argument(
        "--for",
        dest="queries",
        action="append",
        metavar="QUERY",
        help="serve the instruction only to queries like this; may be repeated. With answer: its title",
    )
    writing.add_argument("--tenant")
    writing.add_argument("--task")


def run_review(args: Namespace, workspace: Workspace) -> None:
    from afterword.tasks.ops.review.reading import evidence_for
    from afterword.tasks.ops.review.storing import review_run
    from afterword.tasks.ops.review.waiting import open_review

    _check(args)
    if args.action != "add" and not workspace.snapshot.exists():
        raise InputError(
            f"{workspace.root} has no warehouse yet.",
            "Run `afterword ingest`, or name another folder with --workspace.",
        )
    with open_review(workspace, args.reviewer) as session:
        if args.action in ("list", "gaps", "decisions"):
            return _list(args, session)
        if args.action == "show":
            return print_summary(evidence_for(session.db, args.ids[0]), as_json=args.json)
        decision, summary = _decide(args, session)
    with review_run(workspace) as run:
        with run.warehouse() as db:
            failed = db.execute("select error from store.decisions where id = ? and error is not null", [decision.id])
            for (error,) in failed.fetchall():
                raise InputError(error)
        return print_summary(run.record(summary), as_json=args.json)


def _check(args: Namespace) -> None:
    if args.action in _REVIEWS:
        wanted, fits = "one or more ids", bool(args.ids)
    elif args.action in ("show", "edit", "correct", "answer", "undo"):
        wanted, fits = "one id", len(args.ids) == 1
    else:
        wanted, fits = "no id", not args.ids
    if not fits:
        raise InputError(f"`review {args.action}` takes {wanted}.", "See `afterword review --help`.")
    if args.text is None and args.action == "answer":
        raise InputError("`review answer` needs --text.", "Give the answer in quotes.")
    has_answer = (args.response, args.calls) != (None, None)
    if not has_answer and args.action == "correct":
        raise InputError("`review correct` needs --response or --call.", "Give what should have been answered.")
    if args.text is None and (args.action == "add" or (args.action == "edit" and not has_answer)):
        raise InputError(f"`review {args.action}` needs --text.", "For an example's answer, give --response or --call.")


def _list(args: Namespace, session: "ReviewSession") -> None:
    from afterword.core.steps import Action
    from afterword.tasks.ops.review.gaps import list_gaps
    from afterword.tasks.ops.review.reading import Filters, list_contexts, list_decisions
    from afterword.tasks.warehouse.catalogue import Status

    if args.status not in (None, "all", *get_args(Status)):
        raise InputError(f"There is no status {args.status!r}.", f"Use all, {', '.join(get_args(Status))}.")
    if args.action == "gaps":
        rows = list_gaps(session.db, search=args.search, limit=args.limit)
    elif args.action == "decisions":
        rows = [{name: row[name] for name in _DECISIONS} for row in list_decisions(session.db, limit=args.limit)]
    else:
        kinds = [args.kind] if args.kind else ["instruction", "example"]
        statuses = None if args.status == "all" else [args.status] if args.status else ["active", "pending"]
        found = list_contexts(session.db, Filters(kinds=kinds, statuses=statuses, search=args.search), limit=args.limit)
        rows = [{name: row[name] for name in _LISTED} for row in found]
        for row in () if args.json else rows:
            row["response"] = Action(row["response"] or "", row.pop("tool_calls")).plainly
    if args.json:
        print_json(rows)
    elif rows:
        print_table(list(rows[0]), (list(row.values()) for row in rows), width=48)
    else:
        print(f"No {'context' if args.action == 'list' else args.action.removesuffix('s')} matches.")


def _decide(args: Namespace, session: "ReviewSession") -> tuple["Decision", Summary]:
    from afterword.serving.client import load
    from afterword.tasks.ops.review import decisions, gaps
    from afterword.tasks.ops.review.calls import TypedCall

    calls = args.calls and [TypedCall(words[0], "\n".join(words[1:])) for words in args.calls if words]
    settings, scope = read_settings(session.workspace), Scope(tenant=args.tenant, task=args.task)
    if args.action in ("answer", "correct"):
        with load(session.workspace.root) as aw:
            if args.action == "answer":
                return gaps.answer_gap(session, aw, args.ids[0], args.text, " ".join(args.queries or ()))
            decision = decisions.correct(session, aw, args.ids[0], args.tenant, args.response or "", calls or ())
    elif args.action in _REVIEWS:
        decision = decisions.decide(session, args.ids, _REVIEWS[args.action], args.reason)
    elif args.action == "undo":
        decision = decisions.undo(session, args.ids[0])
    elif args.action == "edit":
        decision = decisions.edit(session, args.ids[0], args.text, args.response, args.reason, calls)
    elif args.response is not None or calls:
        decision = decisions.add_example(session, args.text, args.response or "", scope, calls or ())
    else:
        places = settings.composer.instructions
        decision = decisions.add_instruction(session, args.text, args.queries or (), scope, places)
    return decision, _summary(decision)


def _summary(decision: "Decision") -> Decided:
    if written := next((change for change in decision.changes if change.written), None):
        return Decided(str(written.after.review), [written.context_id], decision.id, decision.reviewer)
    subject = decision.undoes or decision.interaction_id
    ids = [subject] if subject else [change.context_id for change in decision.changes]
    return Decided(decision.action, ids, decision.id, decision.reviewer)
