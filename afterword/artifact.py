"""Read a published version: a self-contained, checksummed folder under `artifacts/`."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from afterword.encoder import Encoder, HostedEncoder, OnnxEncoder, Vectors
from afterword.errors import ArtifactError, DamagedArtifactError
from afterword.files import checksum
from afterword.hashing import digest
from afterword.retriever import Retriever
from afterword.settings.layout import Layout
from afterword.settings.models import EncoderSettings
from afterword.workspace import Workspace

FORMAT = 1
MANIFEST = "manifest.json"
CURRENT = "CURRENT"
PREVIOUS = "PREVIOUS"
CANARY = "CANARY"
ENCODER = "encoder"

# A request waits this long for hosted embeddings, twice at most, and then goes on without contexts.
_HOSTED_SECONDS = 5
_REMEDY = "Serve another version with `afterword rollback`, or publish a new one with `afterword optimize`."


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
    checksums: dict[str, str]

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
            return OnnxEncoder(self.folder)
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
        try:
            return cls(folder, manifest, Retriever.load(folder, manifest.layout, embedding.queries), embedding)
        except (OSError, ValueError, KeyError, RuntimeError) as error:
            raise ArtifactError(f"The artifact {folder} cannot be read: {error}", _REMEDY) from error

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
    try:
        fields = json.loads((folder / MANIFEST).read_bytes())
        if fields["format"] > FORMAT:
            raise ArtifactError(
                f"The artifact {folder} has format {fields['format']}; this Afterword reads up to {FORMAT}.",
                "Upgrade Afterword where it serves.",
            )
        return Manifest.model_validate(fields)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise DamagedArtifactError(f"The artifact {folder} is damaged: {MANIFEST} cannot be read.", _REMEDY) from error


def verify(folder: Path) -> Manifest:
    """Check every file against the manifest before anything parses it."""
    manifest = read_manifest(folder)
    for name, expected in manifest.checksums.items():
        if not (folder / name).is_file():
            raise DamagedArtifactError(f"The artifact {folder} is damaged: {name} is missing.", _REMEDY)
        if checksum(folder / name) != expected:
            raise DamagedArtifactError(
                f"The artifact {folder} is damaged: {name} does not match its checksum.", _REMEDY
            )
    return manifest
