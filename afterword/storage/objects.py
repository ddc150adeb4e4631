"""Reach object storage through fsspec, which is imported only here, and explain its failures."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from afterword.core.errors import AfterwordError, InputError

VERSIONS = "versions"
"""The folder of a store that holds its artifacts."""

_URL = re.compile(r"(?!https?:)[a-z][a-z0-9+]+://.", re.IGNORECASE)
_PASSWORD = re.compile(r"(?<=://)[^/@\s]*:[^/@\s]*@")
_DRIVERS = {"s3": '".[s3]"', "gs": "gcsfs", "gcs": "gcsfs", "az": "adlfs", "abfs": "adlfs", "abfss": "adlfs"}


class StoreError(AfterwordError):
    """Object storage could not be read or written."""


def is_store_url(location: object) -> bool:
    return isinstance(location, str) and bool(_URL.match(location))


def without_password(text: str) -> str:
    return _PASSWORD.sub("", text)


@contextmanager
def opened_store(url: str) -> Iterator[tuple[Any, str]]:
    """Yield the file system and the URL's path in it. Keys come from the driver's own configuration.

    fsspec keeps one connection for each process and thread, so this is cheap, and safe after a fork.
    """
    scheme, _, rest = url.partition("://")
    scheme, name = scheme.lower(), without_password(url)
    try:
        import fsspec

        fsspec.get_filesystem_class(scheme)
    except ImportError:
        raise InputError(
            f"{name} needs a driver for {scheme}://, which is not installed.",
            f"In a checkout of Afterword, run: pip install {_DRIVERS.get(scheme, 'fsspec, and its driver')}",
        ) from None
    except ValueError:
        raise InputError(
            f"{name}: {scheme}:// is no kind of storage.", "Give a URL such as s3://BUCKET/PATH."
        ) from None
    try:
        files, path = fsspec.url_to_fs(f"{scheme}://{rest}", use_listings_cache=False)
        if getattr(files, "local_file", False):
            files = type(files)(auto_mkdir=True)
        yield files, path.rstrip("/")
    except AfterwordError:
        raise
    except Exception as error:  # Each driver has errors of its own.
        said = without_password(" ".join(str(error).split()))[:300].rstrip(".")
        raise StoreError(
            f"Cannot use {name}: {type(error).__name__}: {said}.",
            "Check the address, the keys in the environment, the network and the free disk space.",
        ) from None
