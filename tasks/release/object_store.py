"""Make the object storage of `scale.store` match the workspace. It can be run again at any time."""

import json
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from afterword.core.errors import AfterwordError, ArtifactError
from afterword.core.hashing import digest
from afterword.core.progress import log
from afterword.core.summary import plural
from afterword.retrieval.artifact import CURRENT, MANIFEST, current_version, read_manifest, verify
from afterword.serving.experiments import Canary
from afterword.serving.overlay.journal import withdrawn_ids
from afterword.serving.remote.mirror import state_of
from afterword.serving.remote.store import FORMAT, Notices, Store, folder_of
from afterword.settings import Settings
from afterword.sql import sql_step
from afterword.storage.objects import VERSIONS, StoreError, opened_store
from afterword.storage.workspace import Workspace
from afterword.tasks.release.holds import held_lessons, renew_withdrawals
from afterword.tasks.release.ownership import (
    NotOwnerError,
    Pointer,
    check_not_a_copy,
    check_owner,
    is_signed_here,
    new_signature,
)
from afterword.tasks.release.versions import artifacts_lock, stored_versions
from afterword.tasks.run import Run
from afterword.tasks.warehouse.origin import become_original

# Nothing else in a store is ever deleted.
_OUR_FOLDER = re.compile(rf"{VERSIONS}/v\d+-[0-9a-f]{{32}}(?=/)")
_OUR_NOTICES = re.compile(rf"{VERSIONS}/notices-[0-9a-f]{{32}}\.json")

_ERASED = """
    select kind || ' ' || hash as name from store.tombstones
    where kind in ('user', 'interaction', 'document') order by name
"""


@dataclass(frozen=True)
class Pushed:
    store: str
    serving: str | None
    uploaded: int
    removed: int
    """Files, both."""

    def lines(self) -> Iterator[str]:
        moved = f"{plural(self.uploaded, 'file')} uploaded, {self.removed:,} removed"
        yield f"{self.store} serves {self.serving or 'no version'} ({moved})."


def update_store(run: Run, *, take_over: bool = False) -> Pushed | None:
    """Upload what serves, swap `CURRENT`, then delete what the workspace no longer has. None if no store is set."""
    if run.settings.scale.store is None:
        return None
    try:
        with artifacts_lock(run.workspace, run.holder):
            return _push(run, Store(run.settings.scale.store), take_over=take_over)
    except AfterwordError as error:
        then = (
            "" if isinstance(error, NotOwnerError) else " Then `afterword versions --push` is all that is left to do."
        )
        raise StoreError(
            f"The workspace is up to date, but not its store, nor the apps that load from there. {error.cause}",
            f"{error.remedy}{then}",
        ) from error


def try_to_update_store(run: Run) -> None:
    """For a step that others follow, which a store that is down must not hold up."""
    try:
        update_store(run)
    except StoreError as error:
        log.warning("%s", error)


def wanted_state(workspace: Workspace, settings: Settings) -> dict[str, Any]:
    """What the store's `CURRENT` should say, apart from who wrote it."""
    current = current_version(workspace)
    canary = Canary.read(workspace, current)
    serving = [read_manifest(workspace.artifacts / name) for name in (current, canary and canary.version) if name]
    return state_of(current, canary, serving, settings) | {"format": FORMAT, "withdrawn": withdrawn_ids(workspace)}


def own_state(workspace: Workspace, store: Store) -> dict[str, Any] | None:
    """What `CURRENT` says now. Raises unless this workspace wrote it."""
    state = store.read()
    if state:
        check_owner(workspace, store, str(state.pop("owner", "")))
        state.pop("notices", None)
    else:
        check_not_a_copy(workspace, store)
    return state


def _push(run: Run, store: Store, *, take_over: bool) -> Pushed:
    workspace = run.workspace
    workspace.artifacts.mkdir(exist_ok=True)
    with opened_store(store.url) as (files, root):
        pointer = Pointer.read(files, f"{root}/{CURRENT}")
        before = store.parse(pointer.data) if pointer.data is not None else None
        signature = str(before.pop("owner", "")) if before else ""
        listed = files.find(f"{root}/{VERSIONS}", detail=True)
        sizes = {path.removeprefix(f"{root}/"): entry["size"] for path, entry in listed.items()}
        if before and not take_over:
            check_owner(workspace, store, signature)
        elif not take_over and not any(map(_OUR_FOLDER.match, sizes)):
            check_not_a_copy(workspace, store)
        renew_withdrawals(run)
        state = wanted_state(workspace, run.settings)
        uploaded = sum(_upload(files, root, sizes, workspace, version) for version in state["versions"])
        if (notices := _notices(run, state["current"])) != Notices():
            state["notices"] = name = f"{VERSIONS}/notices-{digest(notices.encoded().decode(), length=32)}.json"
            if sizes.get(name) != len(notices.encoded()):
                files.pipe_file(f"{root}/{name}", notices.encoded())
        if state != before or take_over or not is_signed_here(workspace, signature):
            if not pointer.swap(json.dumps(state | {"owner": new_signature(workspace)}, indent=2).encode()):
                raise NotOwnerError(
                    f"Another workspace wrote to {store.name} during this upload.",
                    "Run `afterword doctor` in both to see which one publishes there.",
                )
            become_original(workspace)
        stale = _stale_objects(workspace, sizes, state.get("notices"))
        for name in stale:
            files.rm_file(f"{root}/{name}")
    if state != before or uploaded or stale:
        log.info("Updated %s", store.name)
    return Pushed(store.name, state["current"], uploaded, len(stale))


def _upload(files: Any, root: str, sizes: dict[str, int], workspace: Workspace, version: str) -> int:
    """Send what the store lacks of a version, so an upload that was cut goes on where it stopped."""
    folder = workspace.artifacts / version
    manifest = read_manifest(folder)
    places = {name: f"{folder_of(version, manifest.stamp)}/{name}" for name in (*manifest.checksums, MANIFEST)}
    lacking = [name for name, place in places.items() if sizes.get(place) != (folder / name).stat().st_size]
    if lacking:
        verify(folder)
    for name in lacking:
        files.put_file(str(folder / name), f"{root}/{places[name]}")
    return len(lacking)


def _stale_objects(workspace: Workspace, names: Collection[str], notices: str | None) -> list[str]:
    kept = set()
    for version in stored_versions(workspace):
        with suppress(ArtifactError):
            kept.add(folder_of(version, read_manifest(workspace.artifacts / version).stamp))
    versions = [name for name in names if (folder := _OUR_FOLDER.match(name)) and folder[0] not in kept]
    return versions + [name for name in names if _OUR_NOTICES.fullmatch(name) and name != notices]


def _notices(run: Run, serving: str | None) -> Notices:
    """What the apps that follow a store must know to keep their own overlays right."""
    before = read_manifest(run.workspace.artifacts / serving).created_at if serving else None
    with run.warehouse() as db:
        erased = [name for (name,) in db.execute(_ERASED).fetchall()]
        loaded = dict(db.execute(sql_step("store_loaded_segments"), {"before": before}).fetchall())
        return Notices(erased, sorted(held_lessons(db)), loaded)
