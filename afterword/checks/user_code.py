"""Load a function that the settings name."""

import importlib
import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from afterword.core.errors import InputError
from afterword.core.hashing import digest
from afterword.storage.workspace import Workspace


def load_function(name: str, workspace: Workspace, *, setting: str) -> Callable[..., Any]:
    """`name` is "file.py:function" or "module:function". A file is looked for in the workspace, then from here."""
    source, _, attribute = name.rpartition(":")
    try:
        module = _run_file(source, workspace) if source.endswith(".py") else importlib.import_module(source)
        function: Callable[..., Any] = getattr(module, attribute)
        if not callable(function):
            raise TypeError(f"{attribute} is not a function")
    except (Exception, SystemExit) as error:
        raise InputError(
            f"Cannot load {name}: {type(error).__name__}: {error}",
            f'Check `{setting}` in afterword.toml. It takes "file.py:function" or "module:function".',
        ) from error
    return function


def code_of(name: str | None, workspace: Workspace) -> list[str]:
    """A digest of the file that `name` is loaded from, if any, so that an edit sets aside what it had decided."""
    source = (name or "").rpartition(":")[0]
    path = _find(source, workspace) if source.endswith(".py") else None
    return [digest(path.read_bytes().hex())] if path else []


def _find(source: str, workspace: Workspace) -> Path | None:
    return next((place for place in (workspace.root / source, Path(source)) if place.is_file()), None)


def _run_file(source: str, workspace: Workspace) -> ModuleType:
    path = _find(source, workspace)
    spec = path and importlib.util.spec_from_file_location(f"user_{digest(str(path.resolve()))}", path)
    if not spec or not spec.loader:
        raise FileNotFoundError(f"{source} is neither in {workspace.root} nor in {Path.cwd()}")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
