"""Check the Ray cluster that the settings name, and explain its failures."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from urllib.parse import urlsplit

from afterword.core.errors import AfterwordError

_CONNECT_SECONDS = 5
_WITHOUT = "To work in one process, remove `ray` under [scale] in afterword.toml."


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
