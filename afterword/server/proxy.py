"""OpenAI's and Anthropic's routes: add contexts, relay the model's answer byte for byte, and record it."""

import json
import os
from functools import lru_cache
from typing import TypeGuard
from urllib.parse import quote

import httpx2
from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool

from afterword.server.access import Refusal
from afterword.server.relay import Relay, is_stream, screened
from afterword.server.service import Service
from afterword.serving.adapters.calls import OPTIONS_FIELD, Call, Calls
from afterword.serving.messages import Dialect
from afterword.settings.models import Endpoint

_ID_HEADER = "x-afterword-id"

_OPTION_HEADERS = {
    f"x-afterword-{name.replace('_', '-')}".encode(): name
    for name in ("id", "tenant", "groups", "task", "user_id", "session_id")
}
_SENT_ON = ("openai-", "anthropic-", "idempotency-key", "traceparent", "tracestate")
_PASSED_BACK = (
    *("content-type", "retry-after", "x-request-id", "request-id", "x-ratelimit-", "x-should-retry"),
    *("openai-", "anthropic-"),
)
_KEY_VARIABLES = {"api.openai.com": "OPENAI_API_KEY", "api.anthropic.com": "ANTHROPIC_API_KEY"}
# As long as the openai client waits.
_READ_SECONDS = 600


class Proxy:
    def __init__(self, service: Service, upstream: Endpoint) -> None:
        self._service = service
        self._calls = Calls.of(service.afterword)
        self._upstream = upstream
        self.client = httpx2.AsyncClient(
            timeout=httpx2.Timeout(max(upstream.timeout, _READ_SECONDS), connect=10),
            limits=httpx2.Limits(max_connections=1000, max_keepalive_connections=100),
        )

    def routes(self) -> APIRouter:
        router = APIRouter(prefix="/v1")

        @router.post("/chat/completions")
        async def chat_completions(request: Request) -> Response:
            return await self._composed(request, "chat/completions", "chat")

        @router.post("/responses")
        async def responses(request: Request) -> Response:
            return await self._composed(request, "responses", "responses")

        @router.post("/messages")
        async def messages(request: Request) -> Response:
            return await self._composed(request, "messages", "anthropic")

        @router.get("/models")
        @router.get("/models/{name:path}")
        @router.get("/responses/{name}")
        @router.post("/responses/{name}/cancel")
        @router.post("/conversations")
        @router.post("/embeddings")
        @router.post("/moderations")
        @router.post("/messages/count_tokens")
        async def unchanged(request: Request) -> Response:
            name = request.path_params.get("name", "")
            if {".", ".."} & set(name.split("/")):
                raise Refusal(404, f"{name!r} is not an id.", "Give the id of a model or a response.")
            path = request.scope["route"].path_format.removeprefix("/v1/").format(name=quote(name, safe="/:"))
            answer = await self._send(request, path, await self._service.read_bytes(request))
            if path.startswith("responses/") and answer.is_success:
                return await _answered(self._calls.resumed(name), answer)
            return Response(answer.content, answer.status_code, _passed_back(answer))

        return router

    async def _composed(self, request: Request, path: str, dialect: Dialect) -> Response:
        body = await self._service.read_object(request)
        options = body.pop(OPTIONS_FIELD, None)
        call = await run_in_threadpool(self._calls.begin, dialect, body, _options_in(request), options)
        try:
            answer = await self._send(request, path, json.dumps(call.body).encode())
            if call.falls_back(answer.status_code):
                answer = await self._send(request, path, json.dumps(call.body).encode())
        except Refusal as refusal:
            call.finish(f"HTTP {refusal.status}")
            raise
        return await _answered(call, answer)

    async def _send(self, request: Request, path: str, content: bytes) -> httpx2.Response:
        """The answer has been read, unless it is a stream."""
        if not (base_url := self._upstream.base_url):
            raise Refusal(503, "There is no model to call.", "Start with --upstream, or set `models.target.base_url`.")
        url = _url_of(base_url, path, _is_anthropics(request))
        if query := request.scope["query_string"]:
            url = url.copy_with(params=httpx2.QueryParams(query.decode()).merge(url.params))
        try:
            outgoing = self.client.build_request(
                request.method, url, content=content, headers=self._headers(request, url)
            )
            answer = await self.client.send(outgoing, stream=True)
            if not is_stream(answer):
                await answer.aread()
        except httpx2.HTTPError as error:
            raise Refusal(
                504 if isinstance(error, httpx2.TimeoutException) else 502,
                f"The model at {url.netloc.decode()} did not answer ({type(error).__name__}).",
                "Check that it is running, and the server's --upstream.",
            ) from error
        return answer

    def _headers(self, request: Request, url: httpx2.URL) -> dict[bytes, bytes]:
        """The caller's key goes on only where it cannot be one of this server's."""
        keys, wanted = self._service.keys, [*_SENT_ON]
        headers = {b"content-type": b"application/json"}
        variable, anthropics = self._upstream.api_key_env, _is_anthropics(request)
        if "api_key_env" not in self._upstream.model_fields_set:  # No provider is sent the other's key.
            variable = _KEY_VARIABLES.get(url.host, "ANTHROPIC_API_KEY" if anthropics else "OPENAI_API_KEY")
        if key := os.environ.get(variable, "").strip():
            apart = anthropics and "x-api-key" in request.headers
            headers |= {b"x-api-key": key.encode()} if apart else {b"authorization": f"Bearer {key}".encode()}
        elif not keys.ordinary and not keys.trusts(request):
            wanted += ["authorization", "x-api-key"]
        return headers | {name: value for name, value in request.headers.raw if name.decode().startswith((*wanted,))}


async def _answered(call: Call, answer: httpx2.Response) -> Response:
    headers = _passed_back(answer) | ({_ID_HEADER: call.id.encode().decode("latin-1")} if _fits(call.id) else {})
    if is_stream(answer):
        return Relay(answer, call, headers)
    content = answer.content
    if answer.is_success:
        if call.calls.moderator:
            [content] = await screened(call, [content])
        call.observe(lambda: json.loads(content))
    call.finish(None if answer.is_success else f"HTTP {answer.status_code}")
    return Response(content, answer.status_code, headers)


@lru_cache
def _url_of(base_url: str, path: str, is_anthropics: bool) -> httpx2.URL:
    url = httpx2.URL(base_url)
    base = url.path.rstrip("/")
    if is_anthropics:  # Its clients take a base URL without the version.
        base = base.removesuffix("/v1") + "/v1"
    return url.copy_with(path=f"{base}/{path}")


def _is_anthropics(request: Request) -> bool:
    return "anthropic-version" in request.headers or request.scope["route"].path_format.startswith("/v1/messages")


def _options_in(request: Request) -> dict[str, object]:
    given = {_OPTION_HEADERS[name]: value for name, value in reversed(request.headers.raw) if name in _OPTION_HEADERS}
    texts = {option: value.decode(errors="backslashreplace") for option, value in given.items()}
    return {**texts, "groups": [group.strip() for group in texts.get("groups", "").split(",")]}


def _fits(interaction_id: str | None) -> TypeGuard[str]:
    """An id of the app's own may not be able to stand in a header. The app knows it anyway."""
    return bool(interaction_id and interaction_id.isprintable() and interaction_id == interaction_id.strip())


def _passed_back(answer: httpx2.Response) -> dict[str, str]:
    headers = ((name.decode("latin-1").lower(), value.decode("latin-1")) for name, value in answer.headers.raw)
    return {name: value for name, value in headers if name.startswith(_PASSED_BACK)}
