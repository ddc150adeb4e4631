"""Put the routes together behind the key check."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import Depends, FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from afterword.core.errors import InputError
from afterword.server import api, replicas
from afterword.server.access import Keys, Refusal
from afterword.server.metrics import Health, Measured
from afterword.server.proxy import Proxy
from afterword.server.service import Service, json_response
from afterword.serving.client import Afterword
from afterword.serving.moderation import Moderator
from afterword.serving.recorder import LocalRecorder
from afterword.serving.remote.store import StoreSource
from afterword.serving.source import local_source
from afterword.serving.versions import Versions
from afterword.storage.workspace import Workspace


def create_app(
    workspace: Workspace,
    keys: Keys,
    upstream: str | None = None,
    store: str | None = None,
    moderator: Moderator | None = None,
) -> FastAPI:
    """`upstream` is the model's base URL, in place of `models.target.base_url`. Versions come from `store`."""
    registry = CollectorRegistry()
    versions = Versions(StoreSource(store, workspace) if store else local_source(workspace), strict=False)
    service = Service(Afterword(versions, LocalRecorder(versions), moderator=moderator), keys)
    target = versions.lineup.settings.models.target
    proxy = Proxy(service, target.model_copy(update={"base_url": upstream or target.base_url}))
    registry.register(Health(service.afterword))

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with service.afterword:
            async with proxy.client:
                yield

    async def allowed(request: Request) -> None:
        keys.check(request)

    app = FastAPI(lifespan=lifespan, openapi_url=None)
    app.add_middleware(Measured, registry=registry)
    for router in (proxy.routes(), api.routes(service), replicas.routes(service)):
        app.include_router(router, dependencies=[Depends(allowed)])
    for kind in (Refusal, InputError, HTTPException, ClientDisconnect):
        app.add_exception_handler(kind, _explained)

    @app.get("/health")
    async def health(request: Request) -> Response:
        """200 even when degraded, since prompts are still served. A probe without the key gets the status alone."""
        report = service.afterword.health()
        try:
            keys.check(request)
        except Refusal:
            report = {"status": report["status"]}
        return json_response(report)

    @app.get("/metrics", dependencies=[Depends(allowed)])
    async def metrics() -> Response:
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    return app


async def _explained(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        error = Refusal(error.status_code, f"There is no {request.method} {request.url.path}.", "See docs/server.md.")
    status = error.status if isinstance(error, Refusal) else 400
    kind = "invalid_request_error" if status < 500 else "server_error"
    return json_response(
        {"type": "error", "error": {"message": " ".join(str(error).splitlines()), "type": kind}}, status
    )
