"""`afterword serve`: a proxy for OpenAI's and Anthropic's APIs, with routes for feedback and replicas."""

import pkgutil
import socket
import sys
from argparse import ArgumentParser, Namespace

from afterword.cli.output import print_json
from afterword.core.errors import AfterwordError, InputError
from afterword.serving.moderation import Moderator
from afterword.storage.objects import is_store_url
from afterword.storage.workspace import Workspace

_SHUTDOWN_SECONDS = 20


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--host", default="127.0.0.1", help="any but loopback needs AFTERWORD_API_KEY")
    parser.add_argument("--port", type=int, default=8000, help="default: 8000; 0 takes a free one")
    parser.add_argument("--upstream", metavar="URL", help="the model's base URL; default: models.target.base_url")
    parser.add_argument("--store", metavar="URL", help="serve what is published there, such as s3://BUCKET/FOLDER")
    parser.add_argument("--moderate", metavar="MODULE:FUNCTION", help="a hook for contexts and responses")


def run(args: Namespace, workspace: Workspace) -> None:
    import uvicorn

    from afterword.server.access import Keys
    from afterword.server.app import create_app

    if args.upstream and not args.upstream.startswith(("http://", "https://")):
        raise InputError(f"--upstream is {args.upstream!r}.", "Give a base URL, such as https://api.openai.com/v1.")
    if args.store is not None and not is_store_url(args.store):
        raise InputError(f"--store is {args.store!r}.", "Give a URL, such as s3://BUCKET/FOLDER.")
    if not 0 <= args.port <= 65535:
        raise InputError(f"--port is {args.port}.", "Give a number up to 65535.")
    app = create_app(workspace, Keys.for_host(args.host), args.upstream, args.store, _hook(args.moderate))
    with _listening(args.host, args.port) as listener:
        url = f"http://{f'[{args.host}]' if ':' in args.host else args.host}:{listener.getsockname()[1]}"
        if args.json:
            print_json({"url": url})
        else:
            print(f"Serving {workspace.root} at {url}. Give Anthropic's clients that base URL, OpenAI's {url}/v1.")
        sys.stdout.flush()
        level = "info" if args.verbose else "warning"
        config = uvicorn.Config(app, log_level=level, ws="none", timeout_graceful_shutdown=_SHUTDOWN_SECONDS)
        uvicorn.Server(config).run([listener])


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


def _listening(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise AfterwordError(
            f"Cannot listen on {host}, port {port}: {error.strerror}.", "Choose another --port or --host."
        ) from error
    # Connections inherit this. Without it, a body sent after its headers waits 40 ms for their acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
