"""`afterword compose`: show the prompt that serving would build. Nothing is recorded."""

import json
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from afterword.cli.output import print_json, printable
from afterword.core.errors import InputError
from afterword.core.messages import text_of
from afterword.core.progress import log
from afterword.core.text import decode
from afterword.serving.loading import load
from afterword.serving.placing import content_of, role_of
from afterword.serving.prompt import Prompt
from afterword.serving.request import Options, Request
from afterword.storage.workspace import Workspace

_BATCH = 256


def configure(parser: ArgumentParser) -> None:
    asked = parser.add_mutually_exclusive_group(required=True)
    asked.add_argument("query", nargs="?", help="what the user asks")
    asked.add_argument("--file", metavar="F.jsonl", help="one object a line, with `query` or `messages`; - is stdin")
    parser.add_argument("--explain", action="store_true", help="show why each context was chosen")
    parser.add_argument("--system", help="the app's own system prompt")
    parser.add_argument("--tenant")
    parser.add_argument("--task")
    parser.add_argument("--group", action="append", dest="groups", metavar="GROUP", help="may be repeated")
    parser.add_argument("--user", "--user-id", dest="user_id", metavar="ID")
    parser.add_argument("--session", "--session-id", dest="session_id", metavar="ID")


def run(args: Namespace, workspace: Workspace) -> None:
    records = [{"query": args.query}] if args.file is None else list(_records(args.file))
    records = [{"system": args.system, **record} for record in records]
    options = Options(
        tenant=args.tenant, task=args.task, groups=args.groups, user_id=args.user_id, session_id=args.session_id
    )
    with load(workspace.root, strict=True) as aw:
        if aw.version is None:
            log.info("Nothing is published in %s yet; `afterword optimize` publishes.", workspace.root)
        for start in range(0, len(records), _BATCH):
            for prompt in aw.compose_many(records[start : start + _BATCH], **options):
                _print(prompt, args)


def _records(name: str) -> Iterator[dict[str, Any]]:
    if name != "-" and not Path(name).is_file():
        raise InputError(f"{name} is not a file.", "Check the path.")
    data = sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes()
    for number, line in enumerate(decode(data).split("\n"), start=1):
        if line.strip():
            try:
                yield _record(line)
            except InputError as error:
                raise InputError(f"{name}, line {number}: {error.cause}", error.remedy) from None


def _record(line: str) -> dict[str, Any]:
    try:
        value = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise InputError(f"this is not JSON ({error}).", 'Write one {"query": "..."} a line.') from None
    record = value if isinstance(value, dict) else {"query": value}
    Request.from_record(record, {})
    return record


def _print(prompt: Prompt, args: Namespace) -> None:
    if args.json:
        print_json(prompt.to_dict() | ({"explanation": prompt.explain()} if args.explain else {}))
        return
    blocks = [f"[{role_of(message)}]\n{text_of(content_of(message))}" for message in prompt.messages]
    print(printable("\n\n".join([*blocks, *([prompt.explain()] if args.explain else [])])))
    if args.file is not None:
        print("-" * 40)
