"""The commands that list stored versions and choose the one that serves."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from afterword.cli.arguments import add_reviewer, share
from afterword.cli.output import print_json, print_summary, print_table
from afterword.core.contexts import KINDS
from afterword.core.errors import InputError
from afterword.settings.reading import read_settings
from afterword.storage.workspace import Workspace

if TYPE_CHECKING:
    from afterword.tasks.release.versions import StoredVersion


def configure_versions(parser: ArgumentParser) -> None:
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument("--push", action="store_true", help="make `scale.store` match the workspace")
    instead.add_argument("--take-over", action="store_true", help="push, and be the one workspace that publishes there")
    instead.add_argument("--diff", nargs=2, metavar=("A", "B"), help="show what changed from version A to version B")


def run_versions(args: Namespace, workspace: Workspace) -> None:
    from afterword.tasks.release.versions import compare_versions, list_versions

    if args.push or args.take_over:
        _push(args, workspace)
    elif args.diff:
        print_summary(compare_versions(workspace, *args.diff), as_json=args.json)
    elif args.json:
        print_json(list(list_versions(workspace)))
    elif rows := [_row(stored) for stored in list_versions(workspace)]:
        print_table(["version", "state", "created (UTC)", "gate", *(f"{kind}s" for kind in KINDS)], rows)
    else:
        print(f"Nothing is published in {workspace.root} yet; `afterword optimize` publishes.")


def _row(stored: "StoredVersion") -> list[object]:
    return [
        stored.version,
        "serving" if stored.serving else "canary" if stored.canary else "",
        f"{stored.created_at:%Y-%m-%d %H:%M}" if stored.created_at else "",
        stored.gate or "cannot be loaded",
        *(stored.contexts.get(kind, 0) for kind in KINDS),
    ]


def _push(args: Namespace, workspace: Workspace) -> None:
    from afterword.tasks.release.object_store import update_store
    from afterword.tasks.run import recorded_run

    if not read_settings(workspace).scale.store:
        raise InputError(
            f"{workspace.settings_file} names no store.", 'Under [scale], add store = "s3://BUCKET/FOLDER".'
        )
    with recorded_run(workspace, "push") as run:
        pushed = run.record(update_store(run, take_over=args.take_over))
    if pushed:
        print_summary(pushed, as_json=args.json)


def configure_promote(parser: ArgumentParser) -> None:
    parser.add_argument("version", help="as `afterword versions` lists it")
    how = parser.add_mutually_exclusive_group()
    how.add_argument("--share", type=share, default=1.0, help="of users, such as 0.1 or 10%%; 0 ends a canary")
    how.add_argument("--estimate", action="store_true", help="change nothing; estimate its reward from the logs")
    add_reviewer(parser)


def run_promote(args: Namespace, workspace: Workspace) -> None:
    from afterword.tasks.ops.review.storing import switch_version
    from afterword.tasks.ops.review.waiting import Decision, login_name
    from afterword.tasks.release.object_store import update_store
    from afterword.tasks.release.versions import stored_version
    from afterword.tasks.run import recorded_run

    version = stored_version(workspace, args.version)
    with recorded_run(workspace, "promote") as run:
        if args.estimate:
            from afterword.tasks.release.offpolicy import estimate_version

            print_summary(run.record(estimate_version(run, version)), as_json=args.json)
        else:
            reviewer = args.reviewer or login_name()
            decision = Decision("promoted", reviewer, move="promote", target=version, share=args.share)
            print_summary(run.record(switch_version(run, decision)), as_json=args.json)
            update_store(run)


def configure_rollback(parser: ArgumentParser) -> None:
    parser.add_argument("version", nargs="?", help="default: the one that served before")
    add_reviewer(parser)


def run_rollback(args: Namespace, workspace: Workspace) -> None:
    from afterword.tasks.ops.review.storing import switch_version
    from afterword.tasks.ops.review.waiting import Decision, login_name
    from afterword.tasks.release.object_store import update_store
    from afterword.tasks.run import recorded_run

    if not workspace.artifacts.exists():
        raise InputError(f"Nothing is published in {workspace.root}.", "Name another folder with --workspace.")
    with recorded_run(workspace, "rollback") as run:
        decision = Decision("rolled back", args.reviewer or login_name(), move="rollback", target=args.version)
        print_summary(run.record(switch_version(run, decision)), as_json=args.json)
        update_store(run)
