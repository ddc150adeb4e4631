"""`afterword demo`: run the whole loop on a small sample."""

import os
from argparse import ArgumentParser, Namespace

from afterword.cli.flows import before_flow
from afterword.cli.output import print_summary
from afterword.storage.workspace import Workspace


def configure(parser: ArgumentParser) -> None:
    parser.epilog = "Unless a workspace is named, the demo works in ./demo-workspace, apart from your own."


def run(args: Namespace, workspace: Workspace) -> None:
    from afterword.tasks.ops.demo import prepare_demo

    if not (args.workspace or os.environ.get("AFTERWORD_WORKSPACE")):
        workspace = Workspace.locate("demo-workspace")
    prepare_demo(workspace)
    before_flow(workspace, verbose=args.verbose)
    from afterword.flows.demo import demo_flow

    print_summary(demo_flow(str(workspace.root)), as_json=args.json)
