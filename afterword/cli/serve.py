"""The commands that serve: `compose` shows a prompt and records nothing, and `serve` runs the proxy."""

import json
import pkgutil
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from afterword.cli.listening import listen
from afterword.cli.output import print_json, printable
from afterword.core.errors import InputError
from afterword.core.messages import text_of
from afterword.core.progress import log
from afterword.core.text import decode
from afterword.serving.client import load
from afterword.serving.messages import content_of, role_of
from afterword.serving.moderation import Moderator
from afterword.serving.prompt import Prompt
from afterword.serving.request import Options, Request
from afterword.storage.objects import is_store_url
from afterword.storage.workspace import Workspace

_BATCH = 256

_BASE_URLS = "Give Anthropic's clients that base URL, OpenAI's {url}/v1."


def configure_compose(parser: ArgumentParser) -> None:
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


def run_compose(args: Namespace, workspace: Workspace) -> None:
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


def configure_serve(parser: ArgumentParser) -> None:
    parser.add_argument("--host", default="127.0.0.1", help="any but loopback needs AFTERWORD_API_KEY")
    parser.add_argument("--port", type=int, default=8000, help="default: 8000; 0 takes a free one")
    parser.add_argument("--upstream", metavar="URL", help="the model's base URL; default: models.target.base_url")
    parser.add_argument("--store", metavar="URL", help="serve what is published there, such as s3://BUCKET/FOLDER")
    parser.add_argument("--moderate", metavar="MODULE:FUNCTION", help="a hook for contexts and responses")


def run_serve(args: Namespace, workspace: Workspace) -> None:
    from afterword.server.access import Keys
    from afterword.server.app import create_app

    if args.upstream and not args.upstream.startswith(("http://", "https://")):
        raise InputError(f"--upstream is {args.upstream!r}.", "Give a base URL, such as https://api.openai.com/v1.")
    if args.store is not None and not is_store_url(args.store):
        raise InputError(f"--store is {args.store!r}.", "Give a URL, such as s3://BUCKET/FOLDER.")
    app = create_app(workspace, Keys.for_host(args.host), args.upstream, args.store, _hook(args.moderate))
    listen(app, args, lambda url: f"Serving {workspace.root} at {url}. {_BASE_URLS.format(url=url)}")


def _hook(name: str | None) -> Moderator | None:
    if name is None:
        return None
    remedy = "Give MODULE:FUNCTION, with the module installed or on PYTHONPATH."
    try:
        hook: Moderator = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"--moderate cannot load {name!r}: {error}.", remedy) from error
    if not callable(hook):
        raise InputError(f"--moderate names {name!r}, which is not a function.", remedy)
    return hook
