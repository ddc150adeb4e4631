"""`afterword report`: open the report of a learning run."""

import sys
import webbrowser
from argparse import ArgumentParser, Namespace

from afterword.cli.output import print_json
from afterword.storage.workspace import Workspace


def configure_report(parser: ArgumentParser) -> None:
    parser.add_argument("run_id", nargs="?", metavar="RUN", help="a run's id; default: the latest learning run")
    parser.add_argument("--no-open", action="store_true", help="only print the path, as when the output is piped")


def run_report(args: Namespace, workspace: Workspace) -> None:
    from afterword.tasks.release.report.stage import find_report

    path = find_report(workspace, args.run_id)
    if args.json:
        print_json({"run": path.stem, "report": path})
        return
    print(path)
    if sys.stdout.isatty() and not args.no_open:
        webbrowser.open(path.as_uri())
