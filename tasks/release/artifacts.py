"""Write a retriever out as a version's folder, or rewrite that folder without some of its contexts."""

import json
import random
import shutil
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from afterword.core.contexts import Context, Kind
from afterword.core.errors import DamagedArtifactError
from afterword.core.progress import log
from afterword.retrieval.artifact import ENCODER, MANIFEST, SHARING, Artifact, Manifest
from afterword.retrieval.documents.index import DocumentIndex
from afterword.retrieval.encoder import MODEL_FILE, TOKENIZER_FILE, Vectors
from afterword.retrieval.index import ContextIndex
from afterword.retrieval.retriever import Index, Retriever
from afterword.retrieval.vectors import RECALL_FILE
from afterword.storage.files import checksum, sync, write_text
from afterword.storage.workspace import Workspace
from afterword.tasks.models.embedder import Embedder
from afterword.tasks.release.cutting import cut_chunks, cut_contexts
from afterword.tasks.release.quantise import check_int8, quantised_encoder
from afterword.tasks.release.versions import stored_versions, versions_in_use

_STAGING = ".staging"
_REPLACED = ".replaced-"
_MOST_QUERIES = 300


def add_version(
    workspace: Workspace, retriever: Retriever, embedder: Embedder, *, taken: Sequence[str] = (), **options: Any
) -> str:
    """Store the next version, whole or not at all, without serving it.

    `taken` are names not to use again; `options` are those of `write_artifact`.
    """
    numbers = [int(name[1:]) for name in (*stored_versions(workspace), *taken)]
    version = f"v{max(numbers, default=0) + 1:04}"
    staging = workspace.artifacts / _STAGING
    shutil.rmtree(staging, ignore_errors=True)
    try:
        write_artifact(staging, retriever, embedder, version=version, **options)
        staging.rename(workspace.artifacts / version)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    sync(workspace.artifacts)
    return version


@contextmanager
def recording_version(workspace: Workspace, recorded: Collection[str | None]) -> Iterator[None]:
    """Hold this around `add_version` and its record in the warehouse, which cannot commit together.

    What an interrupted block stored is removed by the next, unless it is among the `recorded` or has been put to use.
    """
    before = workspace.state / "versions-before"
    if before.exists():
        orphans = set(stored_versions(workspace)) - versions_in_use(workspace)
        for version in orphans.difference(recorded, before.read_text().split()):
            shutil.rmtree(workspace.artifacts / version)
    write_text(before, " ".join(stored_versions(workspace)))
    yield
    before.unlink()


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


def load_or_remove(folder: Path) -> Artifact | None:
    """A damaged version cannot be searched for what must go."""
    try:
        return Artifact.load(folder)
    except DamagedArtifactError as error:
        log.warning("%s It is removed.", error.cause)
        shutil.rmtree(folder)
        return None


def cut_retriever(
    retriever: Retriever,
    remainder: Callable[[Context], Context | None],
    *,
    asked: bool = False,
    instruction_keys: Vectors | None = None,
) -> Retriever:
    """`remainder` gives each context as it stays, or None. Returns `retriever` itself if nothing goes.

    `asked`: what document retrieval remembers of interactions goes too. So do the `instruction_keys`.
    """

    def cut(kind: Kind, index: Index) -> Index | None:
        assert isinstance(index, ContextIndex | DocumentIndex)
        remainders = [remainder(context) for context in index.contexts]
        if isinstance(index, DocumentIndex):
            return cut_chunks(index, remainders, asked=asked)
        return cut_contexts(index, remainders, instruction_keys if kind == "instruction" else None)

    indexes = {kind: left for kind, index in retriever.indexes.items() if (left := cut(kind, index))}
    if all(indexes.get(kind) is index for kind, index in retriever.indexes.items()):
        return retriever
    examples = getattr(indexes.get("example"), "contexts", ())
    return Retriever(indexes, retriever.layout, retriever.states and retriever.states.only({c.id for c in examples}))


def replace_version(artifact: Artifact, retriever: Retriever) -> None:
    """A serving process keeps the files that it has open, and loads the new ones when it sees their manifest."""
    folder, artifacts = artifact.folder, artifact.folder.parent
    staging = artifacts / _STAGING
    staging.mkdir()
    retriever.save(staging)
    if (folder / ENCODER).exists():
        shutil.copytree(folder / ENCODER, staging / ENCODER)
    seal(staging, artifact.manifest, retriever)
    folder.rename(artifacts / f"{_REPLACED}{folder.name}")
    staging.rename(folder)
    sync(artifacts)
    clear_leftovers(artifacts)


def clear_leftovers(artifacts: Path) -> None:
    """A run that was killed between the two renames left its version under the other name."""
    for folder in [*artifacts.glob(f"{_REPLACED}*"), *artifacts.glob(_STAGING)]:
        version = folder.with_name(folder.name.removeprefix(_REPLACED))
        if version.exists():
            shutil.rmtree(folder)
        else:
            folder.rename(version)
