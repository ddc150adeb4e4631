"""What the page's requests share, and what each one is given."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import zip_longest
from typing import Annotated, Any
from urllib.parse import unquote, urlencode

from fastapi import Depends, Request
from fastapi.responses import HTMLResponse
from starlette.datastructures import FormData

from afterword.core.errors import InputError
from afterword.serving.client import Afterword, load
from afterword.storage.workspace import Workspace
from afterword.tasks.ops.review.calls import TypedCall, as_typed
from afterword.tasks.release.report.rendering import environment
from afterword.tasks.release.versions import Difference
from afterword.tasks.warehouse.statements import Connection
from afterword.ui.access import Access
from afterword.ui.background import LearningRun, Slow, Writer
from afterword.ui.figures import Figures, count_figures, stamp_of

NAME_COOKIE = "afterword_reviewer"
PAGE_SIZE = 20

_MOST_DIGITS = 9


class Site:
    def __init__(self, workspace: Workspace, access: Access, reviewer: str) -> None:
        self.workspace, self.access, self.reviewer = workspace, access, reviewer
        self.writer, self.run = Writer(workspace), LearningRun(workspace)
        self.deciding = threading.Lock()
        """Each decision is made knowing the one before it."""
        self.answering = threading.Lock()
        """A local model takes one caller at a time."""
        self.figures: Slow[Figures] = Slow()
        self.comparison: Slow[Difference] = Slow()
        self._afterword: Afterword | None = None
        self._loading = threading.RLock()
        self._is_closed = False

    @property
    def afterword(self) -> Afterword:
        """What an app would hold."""
        with self._loading:
            self._afterword = self._afterword or load(self.workspace.root)
            return self._afterword

    def warm_client(self) -> None:
        with self._loading:
            client = None if self._is_closed else self.afterword
        if client:
            client.refresh()

    def fresh_figures(self, db: Connection) -> Figures | None:
        return self.figures.get(stamp_of(db), partial(count_figures, self.workspace))

    def close(self) -> None:
        with self._loading:
            self._is_closed = True
            if self._afterword:
                self._afterword.close()
        self.writer.close()
        self.figures.wait()
        self.comparison.wait()


@dataclass(frozen=True)
class Visit:
    request: Request
    form: FormData = field(default_factory=FormData)
    """What was sent; on a page that is shown again after an error, what had been typed."""
    error: Exception | None = None

    @property
    def site(self) -> Site:
        site: Site = self.request.app.state.site
        return site

    @property
    def reviewer(self) -> str:
        return unquote(self.request.cookies.get(NAME_COOKIE, "")) or self.site.reviewer

    @property
    def page(self) -> int:
        given = self.asked("page") or ""
        return max(int(given), 1) if given.isdecimal() and len(given) <= _MOST_DIGITS else 1

    @property
    def window(self) -> dict[str, Any]:
        """One row more than a page shows, which tells whether there is another page."""
        return {"limit": PAGE_SIZE + 1, "offset": (self.page - 1) * PAGE_SIZE}

    @property
    def back(self) -> str:
        """The page that sent the form. It is never on another site."""
        path = self.typed("back")
        is_local = path.startswith("/") and not path.startswith(("//", "/\\")) and path.isascii() and path.isprintable()
        return path if is_local else "/"

    def asked(self, name: str) -> str | None:
        return self.request.query_params.get(name, "").strip() or None

    def typed(self, name: str) -> str:
        return _tidied(self.form.get(name))

    @property
    def typed_calls(self) -> list[TypedCall]:
        pairs = zip_longest(self.form.getlist("tool"), self.form.getlist("arguments"))
        return [TypedCall(_tidied(tool), _tidied(arguments)) for tool, arguments in pairs]

    def typed_number(self, name: str, most: int = 10**_MOST_DIGITS) -> int:
        text = self.typed(name)
        if not text.isdecimal() or len(text) > _MOST_DIGITS or int(text) > most:
            raise InputError(f"The {name} is {text!r}.", f"Give a whole number from 0 to {most:,}.")
        return int(text)

    def link(self, **changes: object) -> str:
        """This page, with those parameters changed, and without the notice of a decision."""
        given = {**self.request.query_params, "decided": None, **changes}
        kept = {name: value for name, value in given.items() if value is not None}  # An empty tenant names none.
        return self.request.url.path + (f"?{urlencode(kept)}" if kept else "")

    def render(self, template: str, values: Mapping[str, Any], status: int | None = None) -> HTMLResponse:
        common = {"page_size": PAGE_SIZE, "as_typed": as_typed, "needs_key": not self.site.access.admits(self.request)}
        page = environment("afterword.ui").get_template(template).render(values, visit=self, **common)
        return HTMLResponse(page.encode(errors="replace"), status or status_of(self.error))


def status_of(error: Exception | None) -> int:
    return 200 if error is None else 400 if isinstance(error, InputError) else 500


def _tidied(value: object) -> str:
    return value.replace("\r\n", "\n").strip() if isinstance(value, str) else ""


async def _visit(request: Request) -> Visit:
    if "failed" in request.scope:
        return Visit(request, *request.scope["failed"])
    request.state.form = await request.form(max_files=0)
    return Visit(request, request.state.form)


Visiting = Annotated[Visit, Depends(_visit)]
