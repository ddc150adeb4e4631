"""Load files as documents, one each."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from afterword.core.errors import InputError
from afterword.core.summary import plural
from afterword.storage.objects import is_store_url
from afterword.tasks.ingest.documents.parse import OWNER_FIELDS, parse_document
from afterword.tasks.ingest.documents.pdf import TEXTLESS
from afterword.tasks.ingest.loader import Loader
from afterword.tasks.ingest.rows import Item, Record, Reject, Row
from afterword.tasks.ingest.sources.paths import InputFile
from afterword.tasks.ingest.summary import FileReport, batch_name

_NAMED = 10


def load_documents(loader: Loader, files: Sequence[InputFile]) -> FileReport:
    report = FileReport(batch_name([found.name for found in files]), "documents")
    batch = loader.begin(report)
    textless: dict[str, list[int]] = {}
    batch.add(_rows(loader, files, textless))
    if textless:
        report.note(_textless_note(textless))
    if not batch.counts.total():
        [(report.error,)] = loader.db.execute("select min(reason) || '.' from staged_rejects").fetchall()
    with loader.committing(batch):
        loader.db.execute("delete from store.rejects where file in (select file from staged_documents)")
    return report


def prune_documents(loader: Loader, folder: Path) -> FileReport:
    """Remove the documents whose files have gone from `folder`."""
    query = "select distinct file from store.documents where format = 'documents'"
    paths = (Path(file) for (file,) in loader.db.execute(query).fetchall())
    gone = [str(path) for path in paths if path.is_relative_to(folder) and not path.exists()]
    if gone and not loader.dry_run:
        loader.db.execute("delete from store.documents where format = 'documents' and file in ?", [gone])
    return FileReport(str(folder), "documents", notes=[f"Pruned {plural(len(gone), 'document')} whose file is gone."])


def _rows(loader: Loader, files: Sequence[InputFile], textless: dict[str, list[int]]) -> Iterator[Item]:
    """A file keeps its id. A new one is named by its label, unless another file that still exists has that name.

    `textless` is given each PDF's pages that have no text.
    """
    query = "select file, id from store.documents where format = 'documents' and tenant = ?"
    ids = dict(loader.db.execute(query, [loader.options.set.get("tenant", "")]).fetchall())
    owners = {document_id: file for file, document_id in ids.items()}
    for found in files:
        record = Record(found.name, 1, None, "")
        try:
            parsed = parse_document(found.path)
        except InputError as error:
            yield Reject(record, f"{error.cause} {error.remedy}".strip().removesuffix("."))
            continue
        if parsed.metadata.get("format") == "pdf" and TEXTLESS in parsed.metadata:
            textless[found.label] = parsed.metadata[TEXTLESS]
        taken = found.label in owners and (is_store_url(owners[found.label]) or Path(owners[found.label]).exists())
        document_id = ids.get(found.name) or (found.name if taken else found.label)
        owners[document_id] = found.name
        stated = {name: parsed.metadata[name] for name in OWNER_FIELDS if name in parsed.metadata}
        fields = {"id": document_id, "source": document_id, "text": parsed.text, "title": parsed.title}
        yield Row("documents", fields | stated | {"metadata": parsed.metadata} | loader.options.set, record)


def _textless_note(textless: dict[str, list[int]]) -> str:
    places = [f"{name} page{'s' * (len(pages) > 1)} {_listed(pages, ', ')}" for name, pages in textless.items()]
    return (
        f"No text, so not searchable: {_listed(places, '; ')}. If these pages are scans, run OCR and ingest again. "
        f"`{TEXTLESS}` in a document's metadata lists them."
    )


def _listed(items: Sequence[object], separator: str) -> str:
    return separator.join(map(str, items[:_NAMED])) + (f" and {len(items) - _NAMED:,} more" if items[_NAMED:] else "")
