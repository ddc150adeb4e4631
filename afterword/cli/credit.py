"""`afterword credit`: work out rewards and KPI credit."""

from argparse import ArgumentParser, Namespace

from afterword.cli.output import print_summary
from afterword.workspace import Workspace


def configure(parser: ArgumentParser) -> None:
    pass


def run(args: Namespace, workspace: Workspace) -> None:
    from afterword.tasks.credit.stage import assign_credit
    from afterword.tasks.warehouse.runs import recorded_run

    with recorded_run(workspace, "credit") as current:
        current.summary = summary = assign_credit(current)
    print_summary(summary, as_json=args.json)
