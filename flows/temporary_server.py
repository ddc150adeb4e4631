"""End Prefect's temporary server with the process that started it. Prefect does so only at an orderly exit."""

import subprocess
import sys
import threading
from functools import cache
from typing import Any

from prefect.settings import get_current_settings

# Its input ends when this process does, even by SIGKILL. A server that is migrating its database gets time to finish.
_GUARD = """
import os, signal, sys, time
server = int(sys.argv[1])
sys.stdin.read()
os.kill(server, signal.SIGTERM)
if os.name == "posix":
    for _ in range(150):
        time.sleep(0.2)
        os.kill(server, 0)
    os.kill(server, signal.SIGKILL)
"""


def guard_temporary_servers() -> None:
    """Prefect starts one by itself when a flow finds no API address, and has no hook for that."""
    if not get_current_settings().api.url:
        _guard()


@cache
def _guard() -> None:
    from prefect.server.api.server import SubprocessASGIServer

    start = SubprocessASGIServer._run_uvicorn_command

    def start_guarded(self: SubprocessASGIServer) -> subprocess.Popen[Any]:
        server = start(self)
        guard = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _GUARD, str(server.pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        threading.Thread(target=_dismiss, args=(guard, server), daemon=True).start()
        return server

    SubprocessASGIServer._run_uvicorn_command = start_guarded  # type: ignore[method-assign]


def _dismiss(guard: subprocess.Popen[Any], server: subprocess.Popen[Any]) -> None:
    """The id of a server that has ended may go to another process."""
    with guard:
        server.wait()
        guard.kill()
