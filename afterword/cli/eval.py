"""`afterword eval`: answer a labelled file with no context, with similarity only and with the artifact."""

import json
from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from pathlib import Path

from afterword.cli.optimize import count
from afterword.cli.output import print_summary
from afterword.files import write_text
from afterword.settings.reading import read_settings
from afterword.workspace import Workspace


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=Path, help="a table with `query` or `messages`, and the answer in `expected`")
    parser.add_argument("--limit", type=count, metavar="N", help="answer only the first N rows")
    parser.add_argument("--version", dest="artifact", metavar="V", help="default: the serving version")
    parser.add_argument("--output", type=Path, metavar="F.jsonl", help="write every answer, grade and context here")


def run(args: Namespace, workspace: Workspace) -> None:
    from afterword.tasks.evaluation.labelled import read_labelled
    from afterword.tasks.evaluation.stage import evaluate
    from afterword.tasks.warehouse.runs import recorded_run

    checked_by_code = read_settings(workspace).utility.judge not in ("match", "llm")
    cases = read_labelled(args.file, needs_answers=not checked_by_code)[: args.limit or None]
    with recorded_run(workspace, "eval") as current:
        current.summary, answers = evaluate(current, cases, version=args.artifact)
    if args.output:
        rows = (
            {"id": case.id, "query": case.query, "expected": case.good}
            | {arm: asdict(given[number]) for arm, given in answers.items()}
            for number, case in enumerate(cases)
        )
        write_text(args.output, "".join(json.dumps(row) + "\n" for row in rows))
    print_summary(current.summary, as_json=args.json)
