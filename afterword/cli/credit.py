"""`afterword credit`: work out rewards and KPI credit, or explain one interaction's."""

from argparse import ArgumentParser, Namespace

from afterword.cli.output import print_summary
from afterword.errors import InputError
from afterword.workspace import Workspace


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--explain", metavar="ID", help="show why this interaction has its reward, and change nothing")
    parser.add_argument("--tenant", help="with --explain: the tenant, where several have that id")


def run(args: Namespace, workspace: Workspace) -> None:
    from afterword.tasks.credit.explain import explain_reward
    from afterword.tasks.credit.stage import assign_credit
    from afterword.tasks.llm.client import open_models
    from afterword.tasks.warehouse.runs import recorded_run

    if args.explain is not None:
        print_summary(explain_reward(workspace, args.explain, args.tenant), as_json=args.json)
        return
    if args.tenant is not None:
        raise InputError("--tenant needs --explain.", "Leave it out: credit is worked out for every tenant at once.")
    with recorded_run(workspace, "credit") as current:
        judge = open_models(current, current.settings.optimize.budget).judge
        current.summary = summary = assign_credit(current, judge)
    print_summary(summary, as_json=args.json)
