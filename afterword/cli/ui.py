"""`afterword ui`: serve the review page."""

from argparse import ArgumentParser, Namespace

from afterword.cli.arguments import add_reviewer
from afterword.cli.listening import listen
from afterword.storage.workspace import Workspace


def configure_ui(parser: ArgumentParser) -> None:
    parser.add_argument("--host", default="127.0.0.1", help="any but loopback needs AFTERWORD_UI_KEY")
    parser.add_argument("--port", type=int, default=8800, help="default: 8800; 0 takes a free one")
    add_reviewer(parser)


def run_ui(args: Namespace, workspace: Workspace) -> None:
    from afterword.ui.access import Access
    from afterword.ui.app import create_app

    app = create_app(workspace, Access.for_host(args.host), args.reviewer)
    listen(app, args, lambda url: f"The review page of {workspace.root} is at {url}\nCtrl-C closes it.")
