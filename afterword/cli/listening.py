"""Run a web application on the `--host` and `--port` of a command."""

import socket
import sys
from argparse import Namespace
from collections.abc import Callable
from typing import TYPE_CHECKING

from afterword.cli.output import print_json
from afterword.core.errors import AfterwordError, InputError

if TYPE_CHECKING:
    from fastapi import FastAPI

_SHUTDOWN_SECONDS = 20


def listen(app: "FastAPI", args: Namespace, announcement: Callable[[str], str]) -> None:
    """Until the process is told to stop. `announcement` takes the URL."""
    import uvicorn

    if not 0 <= args.port <= 65535:
        raise InputError(f"--port is {args.port}.", "Give a number up to 65535.")
    with _listening(args.host, args.port) as listener:
        url = f"http://{f'[{args.host}]' if ':' in args.host else args.host}:{listener.getsockname()[1]}"
        if args.json:
            print_json({"url": url})
        else:
            print(announcement(url))
        sys.stdout.flush()
        level = "info" if args.verbose else "warning"
        config = uvicorn.Config(app, log_level=level, ws="none", timeout_graceful_shutdown=_SHUTDOWN_SECONDS)
        uvicorn.Server(config).run([listener])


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
