"""`afterword credit`: work out rewards and KPI credit, or explain one interaction's."""

from argparse import ArgumentParser, Namespace

from afterword.cli.output import print_summary
from afterword.core.errors import InputError
from afterword.storage.workspace import Workspace


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--explain", metavar="ID", help="show why this interaction has its reward, and change nothing")
    parser.add_argument("--tenant", help="with --explain: the tenant, where several have that id")


def run(args: Namespace, workspace: Workspace) -> None:
    from afterword.tasks.credit.explain import explain_reward
    from afterword.tasks.credit.stage import assign_credit
    from afterword.tasks.run import recorded_run

    if args.explain is not None:
        print_summary(explain_reward(workspace, args.explain, args.tenant), as_json=args.json)
        return
    if args.tenant is not None:
        raise InputError("--tenant needs --explain.", "Leave it out: credit is worked out for every tenant at once.")
    with recorded_run(workspace, "credit") as current:
        summary = current.record(assign_credit(current, current.models.judge))
    print_summary(summary, as_json=args.json)
