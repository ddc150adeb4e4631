"""`afterword forget`: erase a user, an interaction or a document."""

import sys
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from typing import get_args

from afterword.cli.output import print_summary, printable
from afterword.core.errors import AfterwordError, InputError
from afterword.storage.workspace import Workspace


def configure(parser: ArgumentParser) -> None:
    subject = parser.add_mutually_exclusive_group(required=True)
    for kind in ("user", "interaction", "document"):
        subject.add_argument(f"--{kind}", metavar="ID", action="extend", nargs="+", help=f"one or more {kind} ids")
    parser.add_argument("--tenant", help='only in this tenant, or with "" only what has none; default: in all')
    parser.add_argument("--yes", action="store_true", help="do not ask first")


def run(args: Namespace, workspace: Workspace) -> None:
    from afterword.tasks.ops.forget.erasure import Request, Subject
    from afterword.tasks.ops.forget.stage import forget, survey
    from afterword.tasks.release.store import update_store
    from afterword.tasks.run import recorded_run

    [kind] = [kind for kind in get_args(Subject) if getattr(args, kind)]
    request = Request(kind, [name.strip() for name in getattr(args, kind)], args.tenant)
    if not all(request.ids):
        raise InputError(f"--{kind} is empty.", "Give the id as it is in your logs.")
    if not (workspace.snapshot.exists() or workspace.state.exists() or workspace.inbox.exists()):
        raise InputError(f"{workspace.root} holds no data.", "Name another folder with --workspace.")
    with recorded_run(workspace, "forget") as current:
        if not args.yes:
            _confirm(survey(current, request).found or "nothing that is loaded now")
        summary = current.record(forget(current, request))
        print_summary(summary, as_json=args.json)
        update_store(current)


def _confirm(found: str) -> None:
    notice = printable(f"This erases {found}, for good, and keeps the id out of later loads.")
    if not sys.stdin.isatty():
        raise InputError(f"{notice} Nothing has been erased yet.", "Add --yes to go ahead.")
    print(f"{notice} Go ahead? [y/N] ", end="", file=sys.stderr, flush=True)
    with suppress(EOFError):
        if input().strip().lower() in ("y", "yes"):
            return
    raise AfterwordError("Nothing was erased.")
