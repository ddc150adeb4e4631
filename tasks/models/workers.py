"""Where pieces of model work run: in this process, or on the Ray cluster that the settings name.

The caller keeps the caches, budget and warehouse, so a worker has no state.
"""

import socket
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TypeVar
from urllib.parse import urlsplit

from afterword.core.errors import AfterwordError

Item = TypeVar("Item")
Job = Callable[[], Iterable[Item]]
_CONNECT_SECONDS = 5
_WITHOUT = "To work in one process, remove `ray` under [scale] in afterword.toml."


class Workers:
    """Runs each job in turn, in this process. A flow supplies workers that make each a Prefect task."""

    remote = False
    """Whether jobs leave this process. They must then pickle, and their results arrive only when they end."""

    def slots(self) -> int:
        """How many jobs can run at once."""
        return 1

    def map(
        self, name: str, jobs: Iterable[Job[Item]], take: Callable[[Item], object], *, at_once: int | None = None
    ) -> None:
        """Pass all that the jobs yield to `take`, one item at a time, in this process and in any order.

        After a failure no job starts, and what the others had finished is taken before it is raised.
        """
        for job in jobs:
            for item in job():
                take(item)


IN_PROCESS = Workers()


def check_address(address: str) -> None:
    """Ray itself keeps trying a dead address for minutes."""
    if not find_spec("prefect_ray"):
        raise AfterwordError(
            "`scale.ray` needs prefect-ray, which is not installed.",
            f'In a checkout of Afterword, run: pip install ".[ray]". {_WITHOUT}',
        )
    parts = urlsplit(f"//{address.removeprefix('ray://')}")
    try:
        socket.create_connection((parts.hostname, parts.port or 0), _CONNECT_SECONDS).close()
    except (OSError, ValueError) as error:
        raise AfterwordError(
            f"Cannot reach the Ray cluster at {address}: {error}.", f"Start it, or correct the address. {_WITHOUT}"
        ) from error


def check_api_is_shared(api: str) -> None:
    """Call once connected. Workers report their tasks to the Prefect server."""
    import ray

    others = {node["NodeManagerHostname"] for node in ray.nodes() if node["Alive"]} - {socket.gethostname()}
    if others and urlsplit(api).hostname in ("127.0.0.1", "localhost", "::1"):
        raise AfterwordError(
            f"The Ray node {min(others)} cannot reach the Prefect server at {api}.",
            "Set PREFECT_API_URL to the address of a server that every node can reach.",
        )


@contextmanager
def explained_ray_failures(address: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        said = " ".join(str(error).split())[-400:]
        raise AfterwordError(
            f"The Ray cluster at {address} failed: {type(error).__name__}: {said}",
            "Check that it is up, its token, and that every node has the same Python, afterword[ray] and memory. "
            "From outside the cluster its address is ray://HOST:10001. Finished work is kept.",
        ) from error
