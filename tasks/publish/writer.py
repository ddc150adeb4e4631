"""Write a retriever out as an artifact folder."""

import shutil
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from afterword.artifact import ENCODER, MANIFEST, Manifest
from afterword.encoder import MODEL_FILE, TOKENIZER_FILE
from afterword.files import checksum, sync
from afterword.retriever import Retriever
from afterword.tasks.retriever.embedder import Embedder


def write_artifact(
    folder: Path,
    retriever: Retriever,
    embedder: Embedder,
    *,
    version: str,
    gate: str,
    queries: Sequence[str] = (),
    learned_until: datetime | None = None,
) -> Manifest:
    """Fill the new `folder` and flush it to the disk. `queries` is a sample of the log, for checks on retrieval."""
    folder.mkdir(parents=True)
    retriever.save(folder)
    if embedder.folder:
        (folder / ENCODER).mkdir()
        for name in (MODEL_FILE, TOKENIZER_FILE):
            shutil.copyfile(embedder.folder / name, folder / ENCODER / name)
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    manifest = Manifest(
        version=version,
        created_at=datetime.now(UTC),
        gate=gate,
        encoder=embedder.settings,
        encoder_fingerprint=embedder.fingerprint,
        layout=retriever.layout,
        contexts={kind: len(index) for kind, index in retriever.indexes.items()},
        learned_until=learned_until,
        checksums={path.relative_to(folder).as_posix(): checksum(path) for path in files},
    )
    (folder / MANIFEST).write_text(manifest.model_dump_json(indent=2), encoding="utf-8")
    for path in (*folder.rglob("*"), folder):
        sync(path)
    return manifest
