"""Write a retriever out as an artifact folder."""

import json
import random
import shutil
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from afterword.retrieval.artifact import ENCODER, MANIFEST, SHARING, Manifest
from afterword.retrieval.encoder import MODEL_FILE, TOKENIZER_FILE
from afterword.retrieval.retriever import Retriever
from afterword.retrieval.vectors import RECALL_FILE
from afterword.storage.files import checksum, sync
from afterword.tasks.models.embedder import Embedder
from afterword.tasks.release.quantise import check_int8, quantised_encoder

_MOST_QUERIES = 300


def write_artifact(
    folder: Path,
    retriever: Retriever,
    embedder: Embedder,
    *,
    version: str,
    gate: str,
    queries: Sequence[str] = (),
    learned_until: datetime | None = None,
    int8: bool = True,
) -> Manifest:
    """Fill the new `folder` and flush it to the disk. `queries` is a sample of the log, for checks on retrieval."""
    folder.mkdir(parents=True)
    sample = random.Random(0).sample(list(queries), min(len(queries), _MOST_QUERIES))
    retriever.save(folder, embedder.queries(sample) if sample else None)
    checks = {path.parent.name: json.loads(path.read_bytes()) for path in folder.glob(f"*/{RECALL_FILE}")}
    if source := embedder.folder:
        if int8:
            source, checks["int8"] = _fastest_encoder(source, retriever, embedder, sample)
        (folder / ENCODER).mkdir()
        for name in (MODEL_FILE, TOKENIZER_FILE):
            shutil.copyfile(source / name, folder / ENCODER / name)
    manifest = Manifest(
        version=version,
        created_at=datetime.now(UTC),
        gate=gate,
        encoder=embedder.settings,
        encoder_fingerprint=embedder.fingerprint,
        layout=retriever.layout,
        contexts={},
        learned_until=learned_until,
        needs_network=_needs_network(retriever, embedder),
        checks=checks,
        sharing=SHARING,
        checksums={},
    )
    return seal(folder, manifest, retriever)


def seal(folder: Path, manifest: Manifest, retriever: Retriever) -> Manifest:
    """Write the manifest, with the counts and checksums of what `folder` now holds, and flush it all to the disk."""
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    contents = {
        "contexts": {kind: len(index) for kind, index in retriever.indexes.items()},
        "checksums": {path.relative_to(folder).as_posix(): checksum(path) for path in files},
    }
    manifest = manifest.model_copy(update=contents)
    (folder / MANIFEST).write_text(manifest.model_dump_json(indent=2), encoding="utf-8")
    for path in (*folder.rglob("*"), folder):
        sync(path)
    return manifest


def _fastest_encoder(
    exported: Path, retriever: Retriever, embedder: Embedder, queries: Sequence[str]
) -> tuple[Path, dict[str, Any]]:
    try:
        small = quantised_encoder(exported)
    except Exception as error:  # Not every architecture can be quantised, and the full encoder serves as well.
        return exported, {"used": False, "error": str(error)}
    check = check_int8(small, retriever, embedder, queries)
    return small if check["used"] else exported, check


def _needs_network(retriever: Retriever, embedder: Embedder) -> list[str]:
    """An index that calls a model while it searches says so in a `needs_network` of its own."""
    needs = [f"embeddings from {embedder.settings.base_url}"] if embedder.settings.base_url else []
    return needs + [need for index in retriever.indexes.values() for need in getattr(index, "needs_network", ())]
