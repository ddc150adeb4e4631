"""Sort files into batches, and load each. One that fails leaves the others loaded."""

import shutil
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import TypeVar

from afterword.core.errors import AfterwordError, InputError
from afterword.core.progress import counting, log
from afterword.core.summary import plural
from afterword.core.text import one_line
from afterword.settings.ingest import ReadOptions
from afterword.tasks.ingest.documents.load import load_documents, prune_documents
from afterword.tasks.ingest.documents.parse import DOCUMENT_SUFFIXES, TABLE_SUFFIXES
from afterword.tasks.ingest.files.log_file import LogFile, open_log
from afterword.tasks.ingest.formats import known_formats
from afterword.tasks.ingest.formats.columns import UnknownTableError, check_field_names
from afterword.tasks.ingest.formats.native import NATIVE
from afterword.tasks.ingest.loader import STDIN, Loader
from afterword.tasks.ingest.rows import Record
from afterword.tasks.ingest.sources.paths import InputFile, InputFiles
from afterword.tasks.ingest.summary import FileReport, batch_name
from afterword.tasks.run import Run
from afterword.tasks.warehouse.connection import empty_warehouse, private_file

Result = TypeVar("Result")


def load_inputs(
    run: Run,
    inputs: InputFiles,
    options: ReadOptions,
    *,
    stdin: bool = False,
    dry_run: bool = False,
    prune: bool = False,
) -> list[FileReport]:
    options = options.over(run.settings.ingest)
    check_field_names(options)
    if options.format not in (None, NATIVE, *known_formats()):
        raise InputError(f"{options.format} is not a format.", f"Choose from {', '.join([NATIVE, *known_formats()])}.")
    if not (inputs.files or stdin or prune):
        if not inputs.folders:
            return []
        raise InputError(f"{inputs.folders[0]} holds no logs, tables or documents.", "Check the path.")
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(TemporaryDirectory(prefix="afterword-")))
        files = [_spooled(found, scratch) for found in [*inputs.files, *[InputFile(Path("-"), STDIN)] * stdin]]
        untouched = dry_run and not private_file(run.workspace).exists()
        loader = Loader(
            run, stack.enter_context(empty_warehouse(scratch) if untouched else run.warehouse()), options, dry_run
        )
        reports = list(_load(loader, files, scratch))
        reports += [prune_documents(loader, folder) for folder in inputs.folders if prune]
    if reports and (skipped := inputs.passed_over):
        reports[-1].note(f"Passed over {plural(len(skipped), 'file')} of other types, such as {skipped[0]}.")
    return reports


def _load(loader: Loader, files: list[InputFile], scratch: Path) -> Iterator[FileReport]:
    documents: list[InputFile] = []
    joined: defaultdict[str, list[LogFile]] = defaultdict(list)
    among_documents = any(found.path.suffix.lower() in DOCUMENT_SUFFIXES for found in files)
    with counting("files", len(files)) as advance:
        for found in files:
            own = Path(mkdtemp(dir=scratch))
            opened = _surviving([found.name], partial(_open, loader, found, own, among_documents=among_documents))
            if opened is None:
                documents.append(found)
            elif isinstance(opened, FileReport):
                yield opened
            elif opened.format.joins_files:
                joined[opened.format.name].append(opened)
            else:
                yield _surviving([found.name], partial(loader.load_files, [opened]))
                shutil.rmtree(own)
            advance(1)
    for logs in joined.values():
        yield _surviving([one.name for one in logs], partial(loader.load_files, logs))
    if documents:
        yield _surviving([found.name for found in documents], partial(load_documents, loader, documents))


def _surviving(names: list[str], load: Callable[[], Result]) -> Result | FileReport:
    """Whatever goes wrong with one batch, it is named and the others are tried."""
    try:
        return load()
    except Exception as error:
        log.debug("Loading failed.", exc_info=True)
        name = batch_name(names)
        if isinstance(error, AfterwordError):
            return FileReport(name, error=str(error) if names[0] in str(error) else f"{name}: {error}")
        cause = f"{type(error).__name__}: {one_line(str(error), 300)}"
        remedy = "Check free disk space and memory, or split it, and load it again."
        return FileReport(name, error=f"{name} could not be loaded ({cause}).\n{remedy}")


def _open(loader: Loader, found: InputFile, scratch: Path, *, among_documents: bool) -> LogFile | FileReport | None:
    """None for a document; a report for a file that is not read."""
    options, suffix = loader.options, found.path.suffix.lower()
    as_log = options.kind not in (None, "documents") or options.map or options.format
    if suffix in DOCUMENT_SUFFIXES and not (found.named and as_log) and not _is_log_as_text(loader, found, scratch):
        return (
            FileReport(found.name, notes=["Passed over: it is a document, and logs were asked for."])
            if as_log
            else None
        )
    try:
        if not found.named and not found.path.stat().st_size:
            return FileReport(found.name, notes=["Passed over: it is empty."])
        return open_log(found.path, found.name, options, scratch, list(loader.run.settings.kpis))
    except InputError as error:
        if options.kind == "documents" and suffix in TABLE_SUFFIXES and not options.map:
            return None
        if isinstance(error, UnknownTableError) and among_documents and not found.named and not as_log:
            return FileReport(found.name, notes=[f"Passed over: {error.cause} {error.remedy}"])
        return FileReport(found.name, error=str(error))
    except OSError as error:
        return FileReport(found.name, error=f"{found.name} cannot be read: {error.strerror}.\nCheck its permissions.")


def _is_log_as_text(loader: Loader, found: InputFile, scratch: Path) -> bool:
    """Logs and tables get saved as .txt too. Taken for a document, one would be served to every user."""
    if found.path.suffix.lower() != ".txt" or loader.options.kind == "documents":
        return False
    try:
        opened = open_log(found.path, found.name, loader.options, scratch, [])
    except (InputError, OSError):
        return False
    if opened.plan is None:
        return opened.format.name != NATIVE
    widths = [len(record.value) if isinstance(record, Record) else 0 for record in islice(opened.records(), 20)]
    return opened.plan.kind != "documents" and statistics.median(widths) > 1


def _spooled(found: InputFile, scratch: Path) -> InputFile:
    """Standard input and pipes can be read only once, so they are copied, before the warehouse is locked."""
    if found.name != STDIN and found.path.is_file():
        return found
    copy = Path(mkdtemp(dir=scratch)) / "input"
    with copy.open("wb") as target, ExitStack() as stack:
        source = sys.stdin.buffer if found.name == STDIN else stack.enter_context(found.path.open("rb"))
        shutil.copyfileobj(source, target)
    return replace(found, path=copy, name=STDIN)
