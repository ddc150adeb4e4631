"""Routes for apps in any language: the Python methods, with their arguments as a JSON object."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool

from afterword.core.errors import InputError
from afterword.server.access import NEEDS_TRUST, Refusal
from afterword.server.service import Service, json_response
from afterword.serving.concurrency import BoundedCache
from afterword.serving.prompt import Prompt
from afterword.serving.request import GENERATED_ID, check_options, name_from

_REMEMBERED_PROMPTS = 10_000


def routes(service: Service) -> APIRouter:
    router, afterword = APIRouter(prefix="/v1"), service.afterword
    prompts: BoundedCache[tuple[str | None, str], Prompt] = BoundedCache(_REMEMBERED_PROMPTS)

    def acknowledged(**fields: str) -> Response:
        """202 means that the disk refused the event, which waits in memory."""
        return json_response(fields, 202 if afterword.recorder.backlog.lines else 200)

    @router.post("/compose")
    async def compose(request: Request) -> Response:
        body = await service.read_object(request)
        check_options(body.keys() - {"query", "messages", "system", "explain"})
        [prompt] = await run_in_threadpool(afterword.compose_many, [body])
        prompts[_key(prompt.request.scope.tenant, prompt.id)] = replace(prompt, messages=[], passed_over=())
        return json_response(prompt.to_dict() | ({"explanation": prompt.explain()} if body.get("explain") else {}))

    @router.post("/record")
    async def record(request: Request) -> Response:
        body = await service.read_object(request)
        key = _key(name_from("tenant", body.pop("tenant", None)), name_from("id", body.pop("id", None)) or "")
        if (prompt := prompts.get(key)) is None:
            raise Refusal(
                404,
                f"This server has not composed a prompt with the `id` {key[1]!r} lately.",
                "Send the id and the tenant of a prompt to the server that composed it.",
            )
        return acknowledged(id=await _called(afterword.record, body, prompt))

    @router.post("/feedback")
    async def feedback(request: Request) -> Response:
        body = await service.read_object(request)
        if body.get("trusted") is True and not service.keys.trusts(request):
            raise Refusal(403, "This key cannot send trusted feedback. Nothing was recorded.", NEEDS_TRUST)
        await _called(afterword.feedback, body)
        return acknowledged(
            **{name: str(body[name]) for name in ("interaction_id", "session_id") if body.get(name) is not None}
        )

    @router.post("/documents")
    async def add_document(request: Request) -> Response:
        if not service.keys.trusts(request):
            raise Refusal(403, "This key cannot add documents.", NEEDS_TRUST)
        return acknowledged(id=await _called(afterword.add_document, await service.read_object(request)))

    return router


def _key(tenant: str | None, prompt_id: str) -> tuple[str | None, str]:
    """Several tenants may use the same id of their own."""
    return None if prompt_id.startswith(GENERATED_ID) else tenant, prompt_id


async def _called(method: Callable[..., Any], body: dict[str, Any], *first: object) -> Any:
    signature = inspect.signature(method)
    try:
        signature.bind(*first, **body)
    except TypeError as error:
        fields = ", ".join(list(signature.parameters)[len(first) :])
        raise InputError(f"The body does not fit: {error}.", f"The fields are {fields}.") from None
    return await run_in_threadpool(lambda: method(*first, **body))
