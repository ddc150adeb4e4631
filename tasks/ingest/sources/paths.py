"""Find the files behind a command's paths: files, folders and globs."""

import glob
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from afterword.core.errors import InputError
from afterword.storage.workspace import Workspace
from afterword.tasks.ingest.documents.parse import DOCUMENT_SUFFIXES

LOG_SUFFIXES = frozenset({".json", ".jsonl", ".ndjson", ".log", ".csv", ".tsv", ".xlsx", ".parquet", ".gz"})
_UNWANTED = ("__pycache__", "node_modules", "__MACOSX")


@dataclass(frozen=True)
class InputFile:
    path: Path
    name: str
    """What rows and messages call it: the absolute path, or the URL that it came from."""
    label: str = ""
    """Its path from the folder that was named."""
    named: bool = True
    """Whether it was given by its own name, not met in a folder or by a glob."""


@dataclass
class InputFiles:
    files: list[InputFile] = field(default_factory=list)
    folders: list[Path] = field(default_factory=list)
    passed_over: list[PurePath] = field(default_factory=list)


def list_files(paths: Iterable[str], workspace: Workspace) -> InputFiles:
    """Raises InputError for a path that matches nothing, before anything is loaded."""
    inputs = InputFiles()
    for given in paths:
        path = Path(given).expanduser()
        matches = [path] if path.exists() else sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
        if not matches:
            cause = f"No file matches {given}." if glob.has_magic(given) else f"{given} does not exist."
            raise InputError(cause, "Check the path. Nothing was loaded.")
        for match in matches:
            if match.is_dir():
                _add_folder(inputs, match.resolve(), workspace)
            else:
                inputs.files.append(_found(match, match.name, named=match is path))
    inputs.files = list({found.name: found for found in inputs.files}.values())
    return inputs


def is_readable(path: PurePath) -> bool:
    return path.suffix.lower() in DOCUMENT_SUFFIXES or any(suffix.lower() in LOG_SUFFIXES for suffix in path.suffixes)


def is_unwanted(name: str) -> bool:
    return name.startswith((".", "~$")) or name in _UNWANTED


def _add_folder(inputs: InputFiles, folder: Path, workspace: Workspace) -> None:
    inputs.folders.append(folder)
    for path in _walk(folder, workspace):
        if is_readable(path):
            inputs.files.append(_found(path, path.relative_to(folder).as_posix(), named=False))
        else:
            inputs.passed_over.append(path)


def _walk(folder: Path, workspace: Workspace) -> Iterator[Path]:
    """Leaves out hidden files, Office's lock files, linked folders and the workspace."""
    for path in sorted(folder.iterdir()):
        if is_unwanted(path.name) or path == workspace.root:
            continue
        if path.is_file():
            yield path
        elif path.is_dir() and not path.is_symlink():
            yield from _walk(path, workspace)


def _found(path: Path, label: str, *, named: bool) -> InputFile:
    name, label = (os.fsencode(text).decode(errors="replace") for text in (path.parent.resolve() / path.name, label))
    return InputFile(path, name, label, named)
