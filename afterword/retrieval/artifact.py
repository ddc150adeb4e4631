"""Read a published version: a self-contained, checksummed folder under `artifacts/`."""

import errno
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Self
from zipfile import BadZipFile

from pydantic import BaseModel, field_validator

from afterword.core.errors import AfterwordError, ArtifactError, DamagedArtifactError
from afterword.core.hashing import digest
from afterword.retrieval.encoder import Encoder, HostedEncoder, OnnxEncoder, Vectors
from afterword.retrieval.retriever import Retriever
from afterword.settings.layout import Layout
from afterword.settings.models import EncoderSettings
from afterword.storage.files import checksum
from afterword.storage.workspace import Workspace

FORMAT = 2
SHARING = 1
"""Raise this when the rules on whose text may be shared get stricter: the next run then replaces what was learned."""
MANIFEST = "manifest.json"
CURRENT = "CURRENT"
PREVIOUS = "PREVIOUS"
CANARY = "CANARY"
ENCODER = "encoder"

# A request waits this long for hosted embeddings, twice at most, and then goes on without contexts.
_HOSTED_SECONDS = 5
_REMEDY = "Serve another version with `afterword rollback`, or publish a new one with `afterword optimize`."
# FAISS reports the system's faults as text in a RuntimeError.
_SYSTEM_FAULTS = [
    os.strerror(getattr(errno, name))
    for name in ("EACCES", "EPERM", "EIO", "EMFILE", "ENFILE", "ENOMEM", "ENODEV", "ENOTCONN", "ESTALE", "ETIMEDOUT")
]


class Manifest(BaseModel):
    format: int = FORMAT
    version: str
    created_at: datetime
    gate: str
    encoder: EncoderSettings
    encoder_fingerprint: str
    layout: Layout
    contexts: dict[str, int]
    learned_until: datetime | None = None
    """Feedback from before this time is in the artifact, so the overlay no longer applies it."""
    needs_network: list[str] = []
    """What serving this version calls over the network; empty if nothing."""
    checks: dict[str, dict[str, Any]] = {}
    """What was measured at publish to allow int8 and approximate search."""
    sharing: int = 0
    """The sharing rules that its examples and instructions meet."""
    checksums: dict[str, str]

    @field_validator("layout", mode="before")
    @classmethod
    def _as_gated(cls, layout: Any) -> Any:
        """Format 1 put a conversation's examples before its history."""
        return {"keep_prefix": False, **layout} if isinstance(layout, dict) else layout

    @property
    def stamp(self) -> str:
        """Differs between two artifacts of the same name, as after `forget`."""
        return digest(self.version, self.checksums)


@dataclass
class _Embedding:
    """Opens the encoder on first use, since a batch run often has its own."""

    folder: Path
    settings: EncoderSettings

    @cached_property
    def encoder(self) -> Encoder:
        if not self.settings.base_url:
            return OnnxEncoder(self.folder, prompts=self.settings.prefixes)
        hurried = self.settings.model_copy(update={"timeout": min(self.settings.timeout, _HOSTED_SECONDS)})
        return HostedEncoder(hurried, retries=1)

    def queries(self, texts: Sequence[str]) -> Vectors:
        return self.encoder.encode([self.settings.query_prefix + text for text in texts])


@dataclass(frozen=True)
class Artifact:
    folder: Path
    manifest: Manifest
    retriever: Retriever
    _embedding: _Embedding

    @classmethod
    def load(cls, folder: Path, beside: "Artifact | None" = None) -> Self:
        """`beside` is an artifact already serving, whose encoder is used if it is the same one."""
        manifest = verify(folder)
        embedding = _Embedding(folder / ENCODER, manifest.encoder)
        if beside and _encoder_of(beside.manifest) == _encoder_of(manifest):
            embedding.encoder = beside.encoder
        with _reading(folder, "an index"):
            return cls(folder, manifest, Retriever.load(folder, manifest.layout, embedding.queries), embedding)

    @property
    def encoder(self) -> Encoder:
        return self._embedding.encoder

    def embed_queries(self, texts: Sequence[str]) -> Vectors:
        return self._embedding.queries(texts)


def _encoder_of(manifest: Manifest) -> object:
    return manifest.encoder, {name: value for name, value in manifest.checksums.items() if name.startswith(ENCODER)}


def current_version(workspace: Workspace, pointer: str = CURRENT) -> str | None:
    path = workspace.artifacts / pointer
    try:
        version = path.read_text(encoding="utf-8-sig", errors="replace").strip()
    except FileNotFoundError:
        return None
    if not version.isalnum():
        raise DamagedArtifactError(f"{path} is damaged: it does not name a version.", _REMEDY)
    return version


def read_manifest(folder: Path) -> Manifest:
    with _reading(folder, MANIFEST):
        fields = json.loads((folder / MANIFEST).read_bytes())
        if fields["format"] > FORMAT:
            raise ArtifactError(
                f"The artifact {folder} has format {fields['format']}; this Afterword reads up to {FORMAT}.",
                "Upgrade Afterword where it serves.",
            )
        return Manifest.model_validate(fields)


def verify(folder: Path) -> Manifest:
    """Check every file against the manifest before anything parses it."""
    manifest = read_manifest(folder)
    for name, expected in manifest.checksums.items():
        with _reading(folder, name):
            if checksum(folder / name) != expected:
                raise _damaged(folder, f"{name} does not match its checksum")
    return manifest


@contextmanager
def _reading(folder: Path, part: str) -> Iterator[None]:
    """Tell damage from a fault of the machine. A damaged version is replaced or removed, and the other must not be."""
    try:
        yield
    except AfterwordError:
        raise
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError) as error:
        raise _damaged(folder, f"{part} is missing") from error
    except (OSError, RuntimeError, ValueError, LookupError, TypeError, EOFError, BadZipFile) as error:
        if isinstance(error, OSError) or any(fault in str(error) for fault in _SYSTEM_FAULTS):
            raise ArtifactError(
                f"The artifact {folder} cannot be read just now: {error}",
                "It is left as it is. Check its permissions and its disk, then try again.",
            ) from error
        raise _damaged(folder, f"{part} cannot be read ({type(error).__name__})") from error


def _damaged(folder: Path, how: str) -> DamagedArtifactError:
    return DamagedArtifactError(f"The artifact {folder} is damaged: {how}.", _REMEDY)
