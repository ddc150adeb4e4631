"""Keep a workspace that serves what a server or a store does."""

import json
import os
import shutil
import tempfile
import time
import weakref
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

from filelock import FileLock

from afterword.core.errors import ArtifactError
from afterword.retrieval.artifact import CANARY, CURRENT, MANIFEST, Manifest, read_manifest, verify
from afterword.serving.experiments import Canary
from afterword.settings import Settings
from afterword.settings.reading import section_in
from afterword.settings.section import Section
from afterword.storage.files import checksum, write_text
from afterword.storage.workspace import Workspace

WITHDRAWN = "withdrawn.json"

_SERVING_SETTINGS: Any = {
    "serving": True,
    "composer": True,
    "documents": True,
    "decoding": {"enabled"},
    "models": {"target"},
    "optimize": {"require_approval"},
}
# A download that failed its checks is not fetched again at every poll.
_RETRY_SECONDS = 30


class Origin(Protocol):
    def state(self) -> dict[str, Any]:
        """As `state_of` gives it."""

    def download(self, version: str, stamp: str, name: str, target: Path) -> None: ...


def state_of(
    current: str | None, canary: Canary | None, manifests: Iterable[Manifest], settings: Settings
) -> dict[str, Any]:
    """What a mirror is told to serve."""
    return {
        "current": current,
        "canary": canary.model_dump() if canary else None,
        "versions": {manifest.version: manifest.stamp for manifest in manifests},
        "settings": settings.model_dump(mode="json", include=_SERVING_SETTINGS),
    }


class Mirror:
    """Workers share the folder, and so one download and one mapped copy of each version. By default it is temporary."""

    def __init__(self, origin: Origin, folder: Path | None = None) -> None:
        self.workspace = Workspace(folder or Path(tempfile.mkdtemp(prefix="afterword-replica-")))
        self._origin = origin
        self._owner = os.getpid()
        if folder is None:
            weakref.finalize(self, _remove, self.workspace.root, self._owner)
        self._refused: dict[str, tuple[float, ArtifactError]] = {}
        self._checked: set[str] = set()

    def pull(self) -> dict[str, Any]:
        """Return the state that was followed."""
        artifacts = self.workspace.artifacts
        self.workspace.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(self.workspace.root / "lock"):
            state = self._origin.state()
            artifacts.mkdir(exist_ok=True)
            _update(self.workspace.settings_file, "".join(_toml(state["settings"], Settings)))
            _update(self.workspace.root / WITHDRAWN, json.dumps(state.get("withdrawn", [])))
            for version, stamp in state["versions"].items():
                self._have(version, stamp)
            _update(artifacts / CURRENT, state["current"])
            _update(artifacts / CANARY, state["canary"] and json.dumps(state["canary"]))
            for folder in artifacts.iterdir():
                if folder.is_dir() and folder.name not in state["versions"]:
                    shutil.rmtree(folder, ignore_errors=True)
        return state

    def remove(self) -> None:
        _remove(self.workspace.root, self._owner)

    def _have(self, version: str, stamp: str) -> None:
        folder, staging = _inside(self.workspace.artifacts, version), self.workspace.artifacts / ".staging"
        with suppress(ArtifactError):
            # A copy from before this process may have been damaged since.
            if (read_manifest if stamp in self._checked else verify)(folder).stamp == stamp:
                self._checked.add(stamp)
                return
        if (refusal := self._refused.get(stamp)) and time.monotonic() < refusal[0]:
            raise refusal[1].with_traceback(None)
        shutil.rmtree(staging, ignore_errors=True)
        try:
            self._origin.download(version, stamp, MANIFEST, _inside(staging, MANIFEST))
            for name, expected in read_manifest(staging).checksums.items():
                if not self._reused(name, expected, staging):
                    self._origin.download(version, stamp, name, _inside(staging, name))
            verify(staging)
        except ArtifactError as error:
            self._refused = {stamp: (time.monotonic() + _RETRY_SECONDS, error)}
            raise
        shutil.rmtree(folder, ignore_errors=True)
        staging.rename(folder)
        self._checked.add(stamp)

    def _reused(self, name: str, expected: str, staging: Path) -> bool:
        """Most versions have the same encoder, which is often most of their size."""
        for manifest in self.workspace.artifacts.glob(f"[!.]*/{MANIFEST}"):
            with suppress(OSError, ArtifactError):
                if read_manifest(manifest.parent).checksums.get(name) == expected == checksum(manifest.parent / name):
                    _inside(staging, name).hardlink_to(manifest.parent / name)
                    return True
        return False


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


def _inside(folder: Path, name: str) -> Path:
    path = folder / name
    if folder.resolve() not in path.resolve().parents:
        raise ArtifactError(f"The published artifact names {name!r}, which lies outside it.", "Publish it again.")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _update(path: Path, text: str | None) -> None:
    if text is None:
        path.unlink(missing_ok=True)
    elif not path.exists() or path.read_text(encoding="utf-8") != text:
        write_text(path, text)


def _toml(values: dict[str, Any], section: type[Section], prefix: str = "") -> Iterator[str]:
    """Settings that only a newer server knows are left out."""
    for name, value in values.items():
        if field := section.model_fields.get(name):
            if isinstance(value, dict) and (inner := section_in(field.annotation)):
                yield from _toml(value, inner, f"{prefix}{name}.")
            elif isinstance(value, str | int | float | list):
                yield f"{prefix}{name} = {json.dumps(value, ensure_ascii=False)}\n"
