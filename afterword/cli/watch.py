"""`afterword watch`: keep learning from the inbox until stopped."""

import sys
import time
from argparse import ArgumentParser, Namespace
from math import inf

from afterword.cli.output import print_summary
from afterword.core.errors import AfterwordError, InputError
from afterword.core.progress import log
from afterword.storage.workspace import Workspace


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--interval", type=float, default=30, metavar="SECONDS", help="between looks; default: 30")
    parser.add_argument("--failures", type=int, default=3, metavar="N", help="that start a learning run; default: 3")
    parser.add_argument("--pause", type=float, default=120, metavar="SECONDS", help="after such a run; default: 120")
    parser.add_argument("--budget", type=int, metavar="N", help="LLM calls a run; default: optimize.budget")
    parser.add_argument("--once", action="store_true", help="look once and exit")


def run(args: Namespace, workspace: Workspace) -> None:
    for name, least in (("interval", 0.1), ("failures", 1), ("pause", 0), ("budget", 0)):
        if (value := getattr(args, name)) is not None and not least <= value < inf:
            raise InputError(f"--{name} is {value:g}.", f"Give a number from {least} up.")
    from afterword.flows.watch import Watcher
    from afterword.settings.reading import read_settings

    read_settings(workspace)
    watcher = Watcher(workspace, args.failures, args.budget, args.pause)
    if not args.once:
        log.info("Watching %s every %g seconds. Ctrl-C stops it.", workspace.inbox, args.interval)
    while True:
        try:
            if result := watcher.look():
                print_summary(result, as_json=args.json)
                sys.stdout.flush()
        except (AfterwordError, OSError) as error:
            if args.once or isinstance(error, BrokenPipeError):
                raise
            log.error("%s\nThe watch goes on, and will try again.", error)
        if args.once:
            return
        time.sleep(args.interval)
