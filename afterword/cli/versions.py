"""`afterword versions`: list the stored versions, compare two, or bring the store up to date."""

from argparse import ArgumentParser, Namespace

from afterword.cli.output import print_json, print_summary, print_table
from afterword.core.contexts import KINDS
from afterword.core.errors import InputError
from afterword.settings.reading import read_settings
from afterword.storage.workspace import Workspace


def configure(parser: ArgumentParser) -> None:
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument("--push", action="store_true", help="make `scale.store` match the workspace")
    instead.add_argument("--take-over", action="store_true", help="push, and be the one workspace that publishes there")
    instead.add_argument("--diff", nargs=2, metavar=("A", "B"), help="show what changed from version A to version B")


def run(args: Namespace, workspace: Workspace) -> None:
    from afterword.tasks.release.listing import compare_versions, list_versions

    if args.push or args.take_over:
        _push(args, workspace)
        return
    if args.diff:
        print_summary(compare_versions(workspace, *args.diff), as_json=args.json)
        return
    versions = list(list_versions(workspace))
    if args.json:
        print_json(versions)
    elif not versions:
        print(f"Nothing is published in {workspace.root} yet; `afterword optimize` publishes.")
    else:
        rows = [
            [
                stored.version,
                "serving" if stored.serving else "canary" if stored.canary else "",
                f"{stored.created_at:%Y-%m-%d %H:%M}" if stored.created_at else "",
                stored.gate or "cannot be loaded",
                *(stored.contexts.get(kind, 0) for kind in KINDS),
            ]
            for stored in versions
        ]
        print_table(["version", "state", "created (UTC)", "gate", *(f"{kind}s" for kind in KINDS)], rows)


def _push(args: Namespace, workspace: Workspace) -> None:
    from afterword.tasks.release.store import update_store
    from afterword.tasks.run import recorded_run

    if not read_settings(workspace).scale.store:
        raise InputError(
            f"{workspace.settings_file} names no store.", 'Under [scale], add store = "s3://BUCKET/FOLDER".'
        )
    with recorded_run(workspace, "push") as current:
        pushed = current.record(update_store(current, take_over=args.take_over))
    if pushed:
        print_summary(pushed, as_json=args.json)
