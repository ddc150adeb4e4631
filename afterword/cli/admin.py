"""The commands that look after a workspace: `init`, `doctor` and `forget`."""

import sys
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from typing import get_args

from afterword.cli.output import print_json, print_summary, printable
from afterword.core.errors import AfterwordError, InputError
from afterword.settings.reading import read_settings
from afterword.settings.template import settings_template
from afterword.storage.files import write_text
from afterword.storage.workspace import Workspace


def configure_init(parser: ArgumentParser) -> None:
    parser.add_argument("--print", action="store_true", help="print the settings file instead of writing it")


def run_init(args: Namespace, workspace: Workspace) -> None:
    if args.print:
        print(settings_template(), end="")
        return
    path = workspace.settings_file
    created = not path.exists()
    if created:
        write_text(path, settings_template())
    read_settings(workspace)
    if args.json:
        print_json({"settings": path, "created": created})
    else:
        print(f"Wrote {path}. Next: afterword ingest LOGS" if created else f"{path} exists and is left as it is.")


def configure_doctor(parser: ArgumentParser) -> None:
    parser.epilog = "It exits with 1 if a check fails."


def run_doctor(args: Namespace, workspace: Workspace) -> int:
    from afterword.tasks.ops.doctor import run_checks

    checks = []
    for check in run_checks(workspace):
        checks.append(check)
        if not args.json:
            print(printable(f"{'ok' if check.ok else 'FAILED':6}  {check.name:9}  {check.message}"), flush=True)
    healthy = all(check.ok for check in checks)
    if args.json:
        print_json({"ok": healthy, "checks": checks})
    return 0 if healthy else 1


def configure_forget(parser: ArgumentParser) -> None:
    subject = parser.add_mutually_exclusive_group(required=True)
    for kind in ("user", "interaction", "document"):
        subject.add_argument(f"--{kind}", metavar="ID", action="extend", nargs="+", help=f"one or more {kind} ids")
    parser.add_argument("--tenant", help='only in this tenant, or with "" only what has none; default: in all')
    parser.add_argument("--yes", action="store_true", help="do not ask first")


def run_forget(args: Namespace, workspace: Workspace) -> None:
    from afterword.tasks.ops.forget.erasure import Request, Subject
    from afterword.tasks.ops.forget.stage import forget, survey
    from afterword.tasks.release.object_store import update_store
    from afterword.tasks.run import recorded_run

    [kind] = [kind for kind in get_args(Subject) if getattr(args, kind)]
    request = Request(kind, [name.strip() for name in getattr(args, kind)], args.tenant)
    if not all(request.ids):
        raise InputError(f"--{kind} is empty.", "Give the id as it is in your logs.")
    if not (workspace.snapshot.exists() or workspace.state.exists() or workspace.inbox.exists()):
        raise InputError(f"{workspace.root} holds no data.", "Name another folder with --workspace.")
    with recorded_run(workspace, "forget") as run:
        if not args.yes:
            _confirm(survey(run, request).found or "nothing that is loaded now")
        summary = run.record(forget(run, request))
        print_summary(summary, as_json=args.json)
        update_store(run)


def _confirm(found: str) -> None:
    notice = printable(f"This erases {found}, for good, and keeps the id out of later loads.")
    if not sys.stdin.isatty():
        raise InputError(f"{notice} Nothing has been erased yet.", "Add --yes to go ahead.")
    print(f"{notice} Go ahead? [y/N] ", end="", file=sys.stderr, flush=True)
    with suppress(EOFError):
        if input().strip().lower() in ("y", "yes"):
            return
    raise AfterwordError("Nothing was erased.")
