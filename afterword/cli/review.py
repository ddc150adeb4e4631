"""`afterword review`: look at what was learned, and approve, reject, pin, edit or add to it; answer knowledge gaps."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, get_args

from afterword.cli.arguments import count
from afterword.cli.output import print_json, print_summary, print_table
from afterword.core.contexts import KINDS, Scope
from afterword.core.errors import InputError
from afterword.core.summary import Summary
from afterword.storage.workspace import Workspace

if TYPE_CHECKING:
    from afterword.tasks.run import Run
    from afterword.tasks.warehouse.catalogue import Review

_REVIEWS: dict[str, "Review"] = {"approve": "approved", "reject": "rejected", "pin": "pinned"}
_ACTIONS = ("list", "show", *_REVIEWS, "edit", "add", "gaps", "answer")


def configure_review(parser: ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", default="list", choices=_ACTIONS)
    parser.add_argument("ids", nargs="*", metavar="ID", help="a context's or a gap's id, or the start of it")
    listing = parser.add_argument_group("list")
    listing.add_argument("--kind", choices=KINDS)
    listing.add_argument("--status", help="one status, or all; default: active and pending")
    listing.add_argument("--search", metavar="TEXT", help="only contexts that hold this text")
    listing.add_argument("--limit", type=count, default=50)
    parser.add_argument("--reason", help="with approve, reject and pin: kept in the context's history")
    writing = parser.add_argument_group("add, edit and answer")
    writing.add_argument("--text", help="an instruction, an example's query, or the answer to a gap")
    writing.add_argument("--response", help="an example's answer; without it, add writes an instruction")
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
    from afterword.tasks.ops.review.reading import dossier
    from afterword.tasks.release.object_store import update_store
    from afterword.tasks.run import recorded_run
    from afterword.tasks.warehouse.connection import open_snapshot

    _check(args)
    if args.action in ("list", "gaps"):
        _list(args, workspace)
    elif args.action == "show":
        with open_snapshot(workspace) as db:
            print_summary(dossier(db, args.ids[0]), as_json=args.json)
    else:
        with recorded_run(workspace, "review") as current:
            summary = current.record(_change(args, current))
            print_summary(summary, as_json=args.json)
            update_store(current)


def _check(args: Namespace) -> None:
    if args.action in _REVIEWS:
        wanted, fits = "one or more ids", bool(args.ids)
    elif args.action in ("show", "edit", "answer"):
        wanted, fits = "one id", len(args.ids) == 1
    else:
        wanted, fits = "no id", not args.ids
    if not fits:
        raise InputError(f"`review {args.action}` takes {wanted}.", "See `afterword review --help`.")
    if args.text is None and args.action == "answer":
        raise InputError("`review answer` needs --text.", "Give the answer in quotes.")
    if args.text is None and (args.action == "add" or (args.action == "edit" and args.response is None)):
        raise InputError(f"`review {args.action}` needs --text.", "For an example's answer, give --response.")


def _list(args: Namespace, workspace: Workspace) -> None:
    from afterword.tasks.ops.review.gaps import list_gaps
    from afterword.tasks.ops.review.reading import list_contexts
    from afterword.tasks.warehouse.catalogue import Status
    from afterword.tasks.warehouse.connection import open_snapshot

    if args.status not in (None, "all", *get_args(Status)):
        raise InputError(f"There is no status {args.status!r}.", f"Use all, {', '.join(get_args(Status))}.")
    with open_snapshot(workspace) as db:
        if args.action == "gaps":
            rows = list_gaps(db, search=args.search, limit=args.limit)
        else:
            rows = list_contexts(db, kind=args.kind, status=args.status, search=args.search, limit=args.limit)
    if args.json:
        print_json(rows)
    elif rows:
        print_table(list(rows[0]), (list(row.values()) for row in rows), width=48)
    else:
        print(f"No {'gap' if args.action == 'gaps' else 'context'} matches.")


def _change(args: Namespace, current: "Run") -> Summary:
    from afterword.tasks.ops.review import decisions, gaps

    if args.action == "answer":
        return gaps.answer_gap(current, args.ids[0], args.text, " ".join(args.queries or ()))
    if args.action in _REVIEWS:
        return decisions.decide(current, args.ids, _REVIEWS[args.action], args.reason)
    if args.action == "edit":
        return decisions.edit(current, args.ids[0], args.text, args.response)
    scope = Scope(tenant=args.tenant, task=args.task)
    if args.response is not None:
        return decisions.add_example(current, args.text, args.response, scope)
    return decisions.add_instruction(current, args.text, args.queries or (), scope)
