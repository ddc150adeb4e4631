"""Fetch files from object storage, leaving out the logs that have not changed since they were loaded."""

import glob
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any

from afterword.core.errors import InputError
from afterword.core.hashing import digest
from afterword.core.progress import counting
from afterword.core.summary import plural
from afterword.settings.ingest import ReadOptions
from afterword.storage.objects import opened_store, without_password
from afterword.tasks.ingest.bookmarks import Bookmark, find_bookmark
from afterword.tasks.ingest.formats import known_formats
from afterword.tasks.ingest.formats.native import NATIVE
from afterword.tasks.ingest.sources.paths import InputFile, InputFiles, is_readable, is_unwanted
from afterword.tasks.ingest.summary import FileReport
from afterword.tasks.run import Run
from afterword.tasks.warehouse.statements import transaction

_AT_ONCE = 8
# What the drivers call the details that change with an object's content.
_REVISION = ("size", "ETag", "etag", "generation", "LastModified", "last_modified", "mtime", "updated", "created")


class NoObjectError(InputError):
    """The store answered, and holds nothing by that name."""


@dataclass(frozen=True)
class _Object:
    url: str
    """As it was given."""
    path: str
    name: str
    label: str
    named: bool
    revision: str


@contextmanager
def fetched(
    run: Run, urls: Sequence[str], inputs: InputFiles, options: ReadOptions, *, dry_run: bool = False
) -> Iterator[list[FileReport]]:
    """Add copies of the objects to `inputs`, for the length of the block, which adds its reports to the list."""
    objects = list({found.name: found for url in urls for found in _list(url, inputs)}.values())
    reading = digest(options.over(run.settings.ingest).reading())
    marks = {found.name: Bookmark(f"object {found.name}", reading, checksum=found.revision) for found in objects}
    reports: list[FileReport] = []
    if objects and not dry_run:
        with run.warehouse() as db:
            objects = [found for found in objects if find_bookmark(db, marks[found.name].file) != marks[found.name]]
        if unchanged := len(marks) - len(objects):
            note = f"Passed over {plural(unchanged, 'file')} loaded before and not changed since."
            reports.append(FileReport(", ".join(map(without_password, urls)), notes=[note]))
    with TemporaryDirectory(prefix="afterword-") as scratch:
        inputs.files += _download(objects, Path(scratch))
        yield reports
    done = [marks[report.file] for report in reports if report.file in marks and _stands_alone(report)]
    if done and not dry_run:
        with run.warehouse() as db, transaction(db):
            for mark in done:
                mark.save(db)


def _stands_alone(report: FileReport) -> bool:
    """Documents, and formats whose calls span files, are read together with their neighbours every time."""
    known = known_formats().get(report.format or "")
    return not report.error and (report.format == NATIVE or bool(known and not known.joins_files))


def _list(url: str, inputs: InputFiles) -> list[_Object]:
    shown = without_password(url)
    with opened_store(url) as (files, path):
        named = not glob.has_magic(path) and not url.endswith("/") and files.isfile(path)
        if named:
            entries = {path: files.info(path)}
        else:
            entries = files.glob(path, detail=True) if glob.has_magic(path) else {path: {"type": "directory"}}
        found = [
            _Object(url, key, without_password(files.unstrip_protocol(key)), label, named, _revision(entry))
            for key, label, entry in _expanded(files, entries, inputs)
        ]
    if not found:
        raise NoObjectError(f"{shown} holds no logs, tables or documents.", "Check the address. Nothing was loaded.")
    return found


def _expanded(files: Any, entries: dict[str, Any], inputs: InputFiles) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """A folder gives the same files as one on a disk."""
    for path, entry in sorted(entries.items()):
        if entry["type"] != "directory":
            yield path, PurePosixPath(path).name, entry
            continue
        for key, inner in sorted(files.find(path, detail=True).items()):
            label = PurePosixPath(key.removeprefix(path).lstrip("/"))
            if key.endswith("/") or any(map(is_unwanted, label.parts)):
                continue
            if is_readable(label):
                yield key, str(label), inner
            else:
                inputs.passed_over.append(label)


def _revision(entry: dict[str, Any]) -> str:
    return digest([str(entry.get(name)) for name in _REVISION])


def _download(objects: Sequence[_Object], scratch: Path) -> Iterable[InputFile]:
    def fetch(number: int) -> InputFile:
        found = objects[number]
        # A key may hold anything, so of its name only the end, which tells the type, is used.
        copy = scratch / str(number) / PurePosixPath(found.path).name.replace("\\", "_")[-60:]
        copy.parent.mkdir()
        files.get_file(found.path, str(copy))
        advance(1)
        return InputFile(copy, found.name, found.label, found.named)

    copies: list[InputFile] = []
    with counting("downloading", len(objects)) as advance:
        for url in dict.fromkeys(found.url for found in objects):
            with opened_store(url) as (files, _), ThreadPoolExecutor(_AT_ONCE) as pool:
                copies += pool.map(fetch, [number for number, found in enumerate(objects) if found.url == url])
    return copies
