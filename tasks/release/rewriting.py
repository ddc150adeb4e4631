"""Replace a stored version by one of the same name without some of its contexts."""

import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from afterword.core.contexts import Context
from afterword.core.errors import DamagedArtifactError
from afterword.core.progress import log
from afterword.core.text import canonical
from afterword.retrieval.artifact import CANARY, ENCODER, SHARING, Artifact, Manifest, read_manifest
from afterword.retrieval.documents.index import DocumentIndex
from afterword.retrieval.index import ContextIndex
from afterword.retrieval.retriever import Index, Retriever
from afterword.storage.files import sync
from afterword.tasks.learn.candidate import Candidate
from afterword.tasks.release.cutting import cut_chunks, cut_contexts
from afterword.tasks.release.versions import STAGING, artifacts_lock, stored_versions
from afterword.tasks.release.writer import seal
from afterword.tasks.run import Run
from afterword.tasks.warehouse.catalogue import ContextRecord, read_records
from afterword.tasks.warehouse.connection import Connection, transaction

_REPLACED = ".replaced-"


def clean_outdated(run: Run) -> list[str]:
    """Leave only documents and reviewed contexts in the versions of earlier sharing rules, and name those versions.

    The warehouse is told first, so that the next run learns the whole log again even if this one gets no further.
    """
    artifacts = run.workspace.artifacts
    with artifacts_lock(run.workspace, run.holder):
        clear_leftovers(artifacts)
        rules = {version: _sharing_of(artifacts / version) for version in stored_versions(run.workspace)}
        if all(number is None or number >= SHARING for number in rules.values()):
            return []
        with run.warehouse() as db, transaction(db):
            db.execute("update store.versions set outdated = true; delete from store.learned_sessions")
            reviewed = {name for name, record in read_records(db).items() if record.vouched}
        # Its trial would go on between two other versions than it began with.
        (artifacts / CANARY).unlink(missing_ok=True)
        outdated = [version for version, number in rules.items() if number is None or number < SHARING]
        for version in outdated:
            if artifact := load_or_remove(artifacts / version):
                retriever = _keeping(artifact.retriever, lambda c: c.kind == "document" or c.id in reviewed)
                manifest = artifact.manifest.model_copy(update={"sharing": SHARING})
                replace_version(replace(artifact, manifest=manifest), retriever)
    return outdated


def cut_rejected(db: Connection, folder: Path, candidate: Candidate, before: Mapping[str, ContextRecord]) -> Manifest:
    """Take out of a new version what was rejected since its run read the reviews `before`.

    An example goes too if it gives a rejected one's answer on the word of the same interaction.
    """
    rejected = "select id, tenant, sources, response from store.contexts where status = 'rejected'"
    rows = [row for row in db.execute(rejected).fetchall() if not (row[0] in before and before[row[0]].barred)]
    answers = {(tenant, source, canonical(text)) for _, tenant, sources, text in rows if text for source in sources}
    names, steps = {row[0] for row in rows}, candidate.data.steps
    for example in candidate.examples if answers else ():
        behind = ((c.key[0], c.mended_by or c.id, canonical(c.good.text)) for c in (steps[r] for r in example.rows))
        if not example.draft.vouched and not answers.isdisjoint(behind):
            names.add(example.draft.context.id)
    if names:
        artifact = Artifact.load(folder)
        retriever = _keeping(artifact.retriever, lambda context: context.id not in names)
        if any(retriever.indexes.get(kind) is not index for kind, index in artifact.retriever.indexes.items()):
            replace_version(artifact, retriever)
    return read_manifest(folder)


def load_or_remove(folder: Path) -> Artifact | None:
    """A damaged version cannot be searched for what must go."""
    try:
        return Artifact.load(folder)
    except DamagedArtifactError as error:
        log.warning("%s It is removed.", error.cause)
        shutil.rmtree(folder)
        return None


def replace_version(artifact: Artifact, retriever: Retriever) -> None:
    """A serving process keeps the files that it has open, and loads the new ones when it sees their manifest."""
    folder, artifacts = artifact.folder, artifact.folder.parent
    staging = artifacts / STAGING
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
    for folder in [*artifacts.glob(f"{_REPLACED}*"), *artifacts.glob(STAGING)]:
        version = folder.with_name(folder.name.removeprefix(_REPLACED))
        if version.exists():
            shutil.rmtree(folder)
        else:
            folder.rename(version)


def _sharing_of(folder: Path) -> int | None:
    with suppress(DamagedArtifactError):
        return read_manifest(folder).sharing
    return None


def _keeping(retriever: Retriever, wanted: Callable[[Context], bool]) -> Retriever:
    def cut(index: Index) -> Index | None:
        assert isinstance(index, ContextIndex | DocumentIndex)
        left = [context if wanted(context) else None for context in index.contexts]
        if isinstance(index, DocumentIndex):
            return cut_chunks(index, left, asked=False)
        return cut_contexts(index, left, None)

    indexes = {kind: left for kind, index in retriever.indexes.items() if (left := cut(index))}
    return Retriever(indexes, retriever.layout)
