"""Put the screens and forms together behind the access checks."""

import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial

from fastapi import FastAPI, Request, Response
from fastapi.responses import PlainTextResponse, RedirectResponse
from starlette.datastructures import FormData
from starlette.exceptions import HTTPException
from starlette.types import Receive, Scope, Send

from afterword.core.errors import AfterwordError, InputError
from afterword.core.progress import log
from afterword.storage.workspace import Workspace
from afterword.tasks.ops.review.storing import upgrade_snapshot
from afterword.tasks.ops.review.waiting import login_name
from afterword.tasks.release.report.rendering import environment
from afterword.tasks.warehouse.connection import open_latest_snapshot
from afterword.ui import forms, pages
from afterword.ui.access import HEADERS, Access
from afterword.ui.site import Site, Visit

_ASSETS = {"/style.css": "text/css", "/keys.js": "text/javascript"}
_CONNECTION = ("type", "asgi", "http_version", "scheme", "server", "client", "headers")


def create_app(workspace: Workspace, access: Access, reviewer: str | None = None) -> FastAPI:
    """`reviewer` is whose decisions they are until a browser gives another name."""
    upgrade_snapshot(workspace)
    site = Site(workspace, access, reviewer or login_name())

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        site.writer.start()
        threading.Thread(target=_warm_up, args=(site,), daemon=True).start()
        yield
        site.close()

    app = FastAPI(lifespan=lifespan, openapi_url=None, redirect_slashes=False)
    app.state.site = site
    app.include_router(pages.router)
    app.include_router(forms.router)
    for path, kind in _ASSETS.items():
        text = environment("afterword.ui").get_template(path[1:]).render()
        app.add_route(path, partial(_asset, text, kind))
    app.add_exception_handler(HTTPException, _not_served)
    app.middleware("http")(_guarded)
    return app


def _warm_up(site: Site) -> None:
    """One thing at a time, which leaves a core to the pages. What fails is explained on the screen that needs it."""
    with suppress(Exception):
        templates = environment("afterword.ui")
        for name in templates.list_templates(["html"]):
            templates.get_template(name)
        with open_latest_snapshot(site.workspace) as db:
            site.fresh_figures(db)
        site.figures.wait()
        site.warm_client()


async def _asset(text: str, kind: str, _: Request) -> Response:
    return Response(text, media_type=kind)


async def _guarded(request: Request, proceed: Callable[[Request], Awaitable[Response]]) -> Response:
    access: Access = request.app.state.site.access
    if refusal := access.refusal(request):
        response: Response = PlainTextResponse(refusal, 403)
    elif not access.admits(request) and request.scope["path"] not in ("/sign-in", *_ASSETS):
        response = RedirectResponse("/sign-in", 303)
    else:
        try:
            response = await proceed(request)
        except Exception as error:
            response = _explained(request, error)
    response.headers.update(HEADERS)
    return response


def _explained(request: Request, error: Exception) -> Response:
    """A form that failed is shown again as it was typed. If its screen fails too, the error page shows the text."""
    if not isinstance(error, AfterwordError):
        log.error("%s %s failed", request.method, request.scope["path"], exc_info=error)
        error = AfterwordError(f"That did not work: {error}", "The terminal of `afterword ui` has the details.")
    form, first = request.scope.get("failed") or (getattr(request.state, "form", FormData()), error)
    visit = Visit(request, form, first)
    return _ShownAgain(visit) if request.method == "POST" else visit.render("error.html", {})


async def _not_served(request: Request, error: Exception) -> Response:
    status, detail = (error.status_code, error.detail) if isinstance(error, HTTPException) else (500, str(error))
    form, first = request.scope.get("failed") or (FormData(), InputError(f"{detail}.", "Choose a screen above."))
    return Visit(request, form, first).render("error.html", {}, status)


class _ShownAgain(Response):
    """Answers with the screen that the form was on."""

    def __init__(self, visit: Visit) -> None:
        super().__init__()
        self._visit = visit

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path, _, query = self._visit.back.partition("?")
        again = {name: scope[name] for name in _CONNECTION if name in scope}
        again |= {"method": "GET", "path": path, "query_string": query.encode()}
        await self._visit.request.app(again | {"failed": (self._visit.form, self._visit.error)}, receive, send)
