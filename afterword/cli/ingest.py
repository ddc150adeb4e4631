"""`afterword ingest`: load files, or with none the declared sources and the inbox."""

import re
import sys
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from typing import Any, get_args

from pydantic import ValidationError

from afterword.cli.arguments import pair, scale
from afterword.cli.output import print_summary, printable
from afterword.core.errors import InputError
from afterword.settings.ingest import ReadOptions, RowKind
from afterword.settings.reading import read_settings
from afterword.storage.workspace import Workspace


def configure_ingest(parser: ArgumentParser) -> None:
    # Lets the value of `--score-scale -1..1` pass for a negative number instead of an option.
    parser._negative_number_matcher = re.compile(r"-\d")
    add = parser.add_argument
    add(
        "paths",
        nargs="*",
        metavar="PATH",
        help="files, folders, globs, s3:// URLs or - for stdin; default: the sources",
    )
    add("--kind", choices=get_args(RowKind), help="what the rows are; default: detected")
    add("--format", help="native, or a log format such as langfuse; default: detected")
    add("--map", action="append", type=pair, metavar="FIELD=COLUMN", help="read a field from a column, such as a.b[0]")
    add("--set", action="append", type=pair, metavar="FIELD=TEXT", help="fix a field; {COLUMN} inserts a column")
    add("--sheet", help="the sheet of a workbook")
    add("--score-scale", type=scale, metavar="WORST..BEST", help="the scale of the scores, such as 1..5")
    add("--clip-scores", action="store_true", help="move scores beyond the scale to its ends")
    add("--score", action="append", type=pair, dest="scores", metavar="NAME=up|down", help="count this named score")
    add("--dates", choices=("dmy", "mdy"), help="whether the day or the month comes first")
    add("--decimal", choices=("point", "comma"), help="the decimal mark")
    add("--timezone", metavar="ZONE", help="the zone of times that state none; default: UTC")
    add("--redact", action="store_true", help="mask e-mail addresses, phone and card numbers, IBANs and keys")
    add("--public", action=BooleanOptionalAction, help="the files hold nobody's private text, so all may be shared")
    add("--allow", action="append", metavar="CHECK", help="load a batch although it fails this check, or `all`")
    add("--prune", action="store_true", help="remove the documents whose files have gone from the named folders")
    add("--dry-run", action="store_true", help="show how the files would be read, and write nothing")


def run_ingest(args: Namespace, workspace: Workspace) -> int:
    from afterword.tasks.ingest.stage import drain_inbox, ingest_paths, pull_sources
    from afterword.tasks.run import Run, recorded_run

    options, settings = _options(args), read_settings(workspace)
    if not args.paths and (options.model_fields_set or args.dry_run or args.prune):
        raise InputError("The options apply to files, and none is named.", "Give a PATH, or - for standard input.")
    # A schedule may start before the app has recorded anything, so only a folder that is no workspace is a wrong call.
    if not args.paths and not any(p.exists() for p in (workspace.settings_file, workspace.snapshot, workspace.inbox)):
        raise InputError(
            "There is nothing to ingest.", "Give a PATH, or declare [ingest.sources.NAME] in the settings."
        )
    if args.dry_run:
        trial = Run("dry-run", "ingest", workspace, settings)
        summary = ingest_paths(trial, args.paths, options, dry_run=True, prune=args.prune)
    else:
        with recorded_run(workspace, "ingest") as run:
            if args.paths:
                summary = ingest_paths(run, args.paths, options, prune=args.prune)
            else:
                summary = drain_inbox(run) + pull_sources(run)
            run.record(summary, error=summary.error)
    if args.json or any(summary.lines()):
        print_summary(summary, as_json=args.json)
    elif not summary.errors:
        print("Nothing new.")
    for error in summary.errors:
        print(printable(error), file=sys.stderr)
    return 2 if any(report.error for report in summary.files) else 1 if summary.errors else 0


def _options(args: Namespace) -> ReadOptions:
    given: dict[str, Any] = {name: value for name in ReadOptions.model_fields if (value := getattr(args, name))}
    given |= {name: dict(given[name]) for name in ("map", "set", "scores") if name in given}
    given |= {"public": False} if args.public is False else {}
    try:
        return ReadOptions(**given)
    except ValidationError as error:
        fault = error.errors()[0]
        flag = str(fault["loc"][0]).replace("_", "-").removesuffix("s")
        raise InputError(f"--{flag}: {fault['msg'].removeprefix('Value error, ')}.", "Correct the option.") from None
