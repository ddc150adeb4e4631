"""`afterword eval`: answer a labelled file with no context, with similarity only and with the artifact."""

import json
from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from pathlib import Path

from afterword.cli.arguments import count
from afterword.cli.output import print_summary
from afterword.core.errors import InputError
from afterword.settings.reading import read_settings
from afterword.storage.files import write_text
from afterword.storage.workspace import Workspace


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=Path, help="a table with `query` or `messages`, and the answer in `expected`")
    parser.add_argument("--limit", type=count, metavar="N", help="answer only the first N rows")
    parser.add_argument("--version", dest="artifact", metavar="V", help="default: the serving version")
    parser.add_argument("--output", type=Path, metavar="F.jsonl", help="write every answer, grade and context here")
    parser.add_argument("--k", type=count, default=5, help="score this many chunks against the column `relevant`")
    parser.add_argument("--retrieval-only", action="store_true", help="answer nothing, and so call no model")


def run(args: Namespace, workspace: Workspace) -> None:
    from afterword.tasks.release.evaluation.documents import RELEVANT
    from afterword.tasks.release.evaluation.labelled import read_labelled
    from afterword.tasks.release.evaluation.stage import evaluate
    from afterword.tasks.run import recorded_run

    checked_by_code = read_settings(workspace).utility.judge not in ("match", "llm")
    rows = read_labelled(args.file, needs_answers=not checked_by_code)[: args.limit or None]
    steps = [] if args.retrieval_only else [step for step in rows if step.good or checked_by_code]
    if not steps and not any(RELEVANT in step.metadata for step in rows):
        raise InputError(f"No row of {args.file} names its documents.", f"Give their ids in the column `{RELEVANT}`.")
    if not args.k:
        raise InputError("--k is 0.", "Give 1 or more.")
    with recorded_run(workspace, "eval") as current:
        summary, answers = evaluate(current, steps, version=args.artifact, searched=rows, k=args.k)
        current.record(summary)
    if args.output:
        written = (
            {"id": step.id, "query": step.query, "expected": step.good.text or None}
            | {arm: asdict(given[number]) for arm, given in answers.items()}
            for number, step in enumerate(steps)
        )
        write_text(args.output, "".join(json.dumps(row) + "\n" for row in written))
    print_summary(summary, as_json=args.json)
