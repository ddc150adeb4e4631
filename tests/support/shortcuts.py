"""Spare the tests work whose result is known: loading and running the same encoder, and starting DuckDB."""

import hashlib
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

import xxhash

from afterword.core.errors import AfterwordError
from afterword.tasks.warehouse import connection

_KEPT_MODELS = 6


def remember_models(patch):
    """Digests, sessions and outputs go by the file's bytes, so a damaged or changed file is still noticed."""
    import onnxruntime

    real_digest, real_session = hashlib.file_digest, onnxruntime.InferenceSession
    digests, sessions, outputs = {}, {}, {}

    class Session(real_session):
        def run(self, names, inputs):
            given = [(name, ids.shape, ids.tobytes()) for name, ids in inputs.items()]
            key = self.key, repr(names), *given
            if key not in outputs:
                outputs[key] = super().run(names, inputs)
            return [array.copy() for array in outputs[key]]

    def file_digest(file, name):
        key = real_digest(file, xxhash.xxh3_128).digest(), name
        if key not in digests:
            file.seek(0)
            digests[key] = real_digest(file, name)
        return digests[key]

    def session(path, options, *others, **named):
        if not isinstance(path, Path):
            return real_session(path, options, *others, **named)
        with path.open("rb") as file:
            key = real_digest(file, xxhash.xxh3_128).digest(), options.intra_op_num_threads
        found = sessions[key] = sessions.pop(key, None) or Session(path, options, *others, **named)
        found.key = key
        for oldest in list(sessions)[:-_KEPT_MODELS]:
            sessions.pop(oldest, None)
        return found

    patch.setattr(hashlib, "file_digest", file_digest)
    patch.setattr(onnxruntime, "InferenceSession", session)


def start_warehouse(workspace):
    """Give a workspace that has no warehouse an empty one."""
    path = connection.private_file(workspace)
    if not path.exists() and not workspace.snapshot.exists():
        workspace.state.mkdir(parents=True, exist_ok=True)
        path.write_bytes(_empty_warehouse())


@contextmanager
def kept_open(workspace):
    """A run opens the warehouse some thirty times, which is quick while it is open already.

    No other process can open it meanwhile. The tests of crashes, flows and the manual do without this.
    """
    start_warehouse(workspace)
    with kept_open_if_any(workspace):
        yield


@contextmanager
def kept_open_if_any(workspace):
    """A warehouse that is missing, damaged or in use is left for the product to find so."""
    path = connection.private_file(workspace)
    with ExitStack() as stack:
        if path.exists():
            with suppress(AfterwordError):
                stack.enter_context(connection._connect(path, read_only=False))
        yield


@cache
def _empty_warehouse():
    with tempfile.TemporaryDirectory() as folder:
        with connection.empty_warehouse(Path(folder)):
            pass
        return (Path(folder) / "empty.duckdb").read_bytes()
