"""Write and remove the files, in the workspace's own folder or under the URL that `scale.warehouse` names."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from afterword.storage.files import replacing, sync
from afterword.storage.objects import StoreError, opened_store
from afterword.storage.workspace import Workspace
from afterword.tasks.warehouse.origin import marks_of

_OWNER = "OWNER"


@contextmanager
def writing(workspace: Workspace, root: str | None, name: str) -> Iterator[Path]:
    """Yield a local path to write to."""
    if root is None or root.startswith("file://"):
        folder = Path(root.removeprefix("file://")) if root else workspace.partitions
        with replacing(folder / name) as scratch:
            yield scratch
        for parent in Path(name).parents[1:]:
            sync(folder / parent)
        return
    scratch = workspace.state / ".partition.tmp"
    try:
        yield scratch
        with opened_store(root) as (files, prefix):
            files.put_file(str(scratch), f"{prefix}/{name}")
    finally:
        scratch.unlink(missing_ok=True)


def list_files(workspace: Workspace, root: str | None, kinds: tuple[str, ...]) -> list[str]:
    """All that lie where partitions would, even half-written ones."""
    with opened_store(root or f"file://{workspace.partitions}") as (files, folder):
        names = [path.removeprefix(f"{folder}/") for path in files.find(folder)]
    return [name for name in names if name.startswith(tuple(f"{kind}/month=" for kind in kinds))]


def remove_files(workspace: Workspace, root: str | None, names: list[str]) -> None:
    with opened_store(root or f"file://{workspace.partitions}") as (files, folder):
        for name in names:
            with suppress(FileNotFoundError):
                files.rm_file(f"{folder}/{name}")


def owns(workspace: Workspace, root: str | None) -> bool:
    """The first workspace to ask does. A copy of it reads the same files, and must neither replace nor remove them."""
    if root is None:
        return True
    workspace.artifacts.mkdir(exist_ok=True)
    marks = marks_of(workspace)
    with opened_store(root) as (files, folder):
        path = f"{folder}/{_OWNER}"
        noted = tuple(files.cat_file(path).decode().split()) if files.exists(path) else ()
        if noted and set(noted).isdisjoint(marks):
            return False
        if noted != marks:
            files.pipe_file(path, " ".join(marks).encode())
    return True


def check_owner(workspace: Workspace, root: str | None) -> None:
    if not owns(workspace, root):
        raise StoreError(
            f"Another workspace keeps its warehouse in {root}, or this one is a copy of it.",
            f"Name another folder as `scale.warehouse`. If this workspace replaces the other, delete {root}/{_OWNER}.",
        )
