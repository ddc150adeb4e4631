"""Replace each kept version that holds erased data by one of the same name without it."""

from collections.abc import Sequence

from afterword.core.contexts import Kind
from afterword.core.messages import Message
from afterword.retrieval.artifact import Artifact
from afterword.retrieval.documents.index import DocumentIndex
from afterword.retrieval.index import ContextIndex
from afterword.retrieval.query import embed_conversations
from afterword.retrieval.retriever import Index, Retriever
from afterword.storage.workspace import Workspace
from afterword.tasks.models.embedder import Embedder
from afterword.tasks.ops.forget.erasure import Erasure
from afterword.tasks.release.cutting import cut_chunks, cut_contexts
from afterword.tasks.release.rewriting import clear_leftovers, load_or_remove, replace_version
from afterword.tasks.release.versions import stored_versions

Chats = Sequence[Sequence[Message]]


def erase_versions(workspace: Workspace, erasure: Erasure, chats: Chats) -> list[str]:
    """Call with the artifacts lock. `chats` are the erased requests that instructions may be found by.

    Returns the versions that changed. A damaged one cannot be searched, and so is removed.
    """
    clear_leftovers(workspace.artifacts)
    changed = []
    for version in stored_versions(workspace):
        artifact = load_or_remove(workspace.artifacts / version)
        if artifact is None:
            changed.append(version)
            continue
        old = artifact.retriever.indexes
        new = {kind: index for kind in old if (index := _remainder(workspace, artifact, kind, erasure, chats))}
        if any(new.get(kind) is not old[kind] for kind in old):
            replace_version(artifact, Retriever(new, artifact.retriever.layout))
            changed.append(version)
    return changed


def _remainder(workspace: Workspace, artifact: Artifact, kind: Kind, erasure: Erasure, chats: Chats) -> Index | None:
    index = artifact.retriever.indexes[kind]
    assert isinstance(index, ContextIndex | DocumentIndex)
    remainders = [erasure.remainder(context) for context in index.contexts]
    if isinstance(index, DocumentIndex):
        return cut_chunks(index, remainders, asked=any(what == "interaction" for what, _, _ in erasure.names))
    keys = None
    if kind == "instruction" and chats:
        keys = embed_conversations(Embedder(workspace, artifact.manifest.encoder).queries, chats)
    return cut_contexts(index, remainders, keys)
