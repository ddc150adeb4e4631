"""`afterword optimize`: drain the inbox, credit, learn, gate and publish."""

from argparse import ArgumentParser, Namespace

from afterword.cli.arguments import count
from afterword.cli.flows import before_flow
from afterword.cli.output import print_summary
from afterword.core.errors import InputError
from afterword.storage.workspace import Workspace


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--budget", type=count, metavar="N", help="the most LLM calls; 0 makes none")
    parser.add_argument("--no-publish", action="store_true", help="store the new version without serving it")
    parser.add_argument("--dry-run", action="store_true", help="estimate calls, tokens and cost, and make no call")
    parser.add_argument("--force", action="store_true", help="publish even against the gate; this is recorded")


def run(args: Namespace, workspace: Workspace) -> None:
    if not workspace.snapshot.exists() and not any(workspace.inbox.glob("*")):
        raise InputError(
            f"{workspace.root} holds no logs to learn from.",
            "Load some with `afterword ingest`, or name another folder with --workspace.",
        )
    if args.dry_run:
        from afterword.tasks.ops.estimate import estimate_run

        print_summary(estimate_run(workspace, args.budget), as_json=args.json)
        return
    before_flow(workspace, verbose=args.verbose)
    from afterword.flows.optimize import optimize_flow

    summary = optimize_flow(str(workspace.root), args.budget, publish=not args.no_publish, force=args.force)
    print_summary(summary, as_json=args.json)
