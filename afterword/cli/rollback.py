"""`afterword rollback`: serve an earlier version."""

from argparse import ArgumentParser, Namespace

from afterword.cli.output import print_summary
from afterword.core.errors import InputError
from afterword.storage.workspace import Workspace


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("version", nargs="?", help="default: the one that served before")


def run(args: Namespace, workspace: Workspace) -> None:
    from afterword.tasks.release.history import roll_back
    from afterword.tasks.release.store import update_store
    from afterword.tasks.run import recorded_run

    if not workspace.artifacts.exists():
        raise InputError(f"Nothing is published in {workspace.root}.", "Name another folder with --workspace.")
    with recorded_run(workspace, "rollback") as current:
        switch = current.record(roll_back(current, args.version))
        print_summary(switch, as_json=args.json)
        update_store(current)
