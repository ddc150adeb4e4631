"""Ask a model at an endpoint for a reply, through an API that it serves and with the parameters that it takes."""

import json
import logging
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from afterword.core.dialects import Reply, decode_reply
from afterword.core.dialects.parameters import TOKEN_LIMITS
from afterword.core.errors import ModelError
from afterword.core.messages import Message
from afterword.core.values import Body, dig
from afterword.providers.bodies import conversation_in, parameters_in
from afterword.providers.endpoint import EndpointClient, StatusError
from afterword.settings.models import ModelSettings

_APIS = ("chat", "anthropic", "responses")
# Reasoning models refuse the first two, and some servers the third.
_OFTEN_REFUSED = ("max_tokens", "temperature", "seed")
# Without one of these it would be another request, or its text could go elsewhere.
_ESSENTIAL = (
    *("tools", "functions", "tool_choice", "response_format", "text", "output_config", "output_format"),
    *("provider", "inference_geo", *TOKEN_LIMITS),
)
# Hidden reasoning counts against the limit.
_REASONING_TOKENS = 4096
_LEAST_OUTPUT_TOKENS = 16
# Servers show reasoning in the text, in a field or an item of its own, or only in the usage.
_REASONED = re.compile(
    r'<think>|"reasoning(_content)?": "[^"]|"reasoning_tokens": [1-9]|"type": "(thinking|reasoning)"'
)

_log = logging.getLogger("afterword")


class HostedModel:
    """Remembers what the endpoint cannot work with, and does not send that again."""

    def __init__(self, settings: ModelSettings) -> None:
        self._settings = settings
        self._client = EndpointClient(settings, retries=settings.retries)
        self._missing_apis: set[str] = set()
        self._refused: set[str] = set()
        self._needs_room = False

    def complete(
        self,
        messages: Sequence[Message],
        max_tokens: int,
        logged: Mapping[str, Any] | None = None,
        sampling: Mapping[str, Any] | None = None,
    ) -> Reply:
        """`logged` are a call's parameters, and its `api`. They outrank `max_tokens` and `sampling`."""
        parameters = dict(logged or {})
        logged_api, failures = parameters.pop("api", None), {}
        for api in self._apis(logged_api):
            own = parameters_in(api, parameters, logged_api or "chat") | self._settings.parameters
            # Anthropic takes no temperature beside these, and only chat completions take a seed.
            free = api != "anthropic" or not {"thinking", "top_p"} & own.keys()
            ours = {
                name: value for name, value in (sampling or {}).items() if api == "chat" or (free and name != "seed")
            }
            try:
                reply = self._complete(api, conversation_in(api, messages), ours | own, max_tokens)
            except StatusError as error:
                if error.status not in (404, 405):
                    raise
                failures[api] = error
            else:
                self._missing_apis.update(failures)
                return reply
        raise next(iter(failures.values()))

    def chat(self, messages: Sequence[Message], **parameters: Any) -> Any:
        """The body of a chat completion, with exactly these parameters."""
        return self._post("chat", {"messages": list(messages), **parameters})

    def _apis(self, logged: str | None) -> list[str]:
        settings = self._settings
        if settings.api != "auto":
            return [settings.api]
        usual = "anthropic" if settings.is_anthropic or settings.model.startswith("claude") else "chat"
        return [api for api in dict.fromkeys((logged, usual, *_APIS)) if api in _APIS and api not in self._missing_apis]

    def _complete(self, api: str, conversation: Body, parameters: Body, max_tokens: int) -> Reply:
        own_limit = next((name for name in reversed(TOKEN_LIMITS) if name in parameters), None)
        renamed = api == "chat" and "max_tokens" in self._refused
        has_room = not own_limit and (self._needs_room or renamed)
        room = _REASONING_TOKENS * has_room + (dig(parameters, "thinking", "budget_tokens") or 0)
        tokens = parameters[own_limit] if own_limit else max_tokens + room
        sent = {
            name: value
            for name, value in parameters.items()
            if name not in TOKEN_LIMITS and _refusal_key(name, value) not in self._refused
        }
        if api == "responses":
            sent = {"store": False} | sent | {"max_output_tokens": max(tokens, _LEAST_OUTPUT_TOKENS)}
        else:
            sent["max_completion_tokens" if renamed else own_limit or "max_tokens"] = tokens
        try:
            body = self._send(api, conversation | sent, has_room=has_room)
        except StatusError as error:
            if error.status not in (400, 422) or error.is_overflow or not self._drop_refused(error, sent, api):
                raise
            return self._complete(api, conversation, parameters, max_tokens)
        reply = self._decoded(body)
        cut = reply.finish_reason == "length" and not reply.tool_calls
        if cut and not (own_limit or has_room) and (not reply.text or _REASONED.search(json.dumps(body))):
            self._needs_room = True
            return self._complete(api, conversation, parameters, max_tokens)
        return reply

    def _drop_refused(self, error: StatusError, sent: Body, api: str) -> bool:
        """Whether the error names a parameter that can be done without. One from the settings cannot."""
        cause, optional = error.details, sent.keys() - self._settings.parameters.keys()
        named = {
            name
            for name in optional & {*_OFTEN_REFUSED}
            if name in cause and (api == "chat" or name not in TOKEN_LIMITS)
        }
        if not named:
            quoted = re.findall(r"""['"`](\w+)""", cause)
            named = optional.intersection(quoted).difference(_ESSENTIAL, ["store"])
            for name in named:
                _log.warning("%s refuses the logged `%s`, which is left out.", self._settings.model, name)
        self._refused.update(_refusal_key(name, sent[name]) for name in named)
        return bool(named)

    def _send(self, api: str, body: Body, *, has_room: bool) -> Any:
        """Where the room for reasoning does not fit the context, the server is left to give what does."""
        try:
            return self._post(api, body)
        except StatusError as error:
            if not has_room or api == "anthropic" or error.status != 400 or not error.is_overflow:
                raise
        return self._post(api, {name: value for name, value in body.items() if name not in TOKEN_LIMITS})

    def _post(self, api: str, body: Body) -> Any:
        if api != "anthropic":
            return self._client.post("/responses" if api == "responses" else "/chat/completions", body)
        headers: dict[str, str | None] = {"x-api-key": self._client.key, "anthropic-version": "2023-06-01"}
        if betas := body.get("betas"):
            headers["anthropic-beta"] = betas if isinstance(betas, str) else ",".join(betas)
        if self._settings.is_anthropic:
            headers["Authorization"] = None
        # Anthropic's own address is written without /v1.
        path = "/messages" if self._client.ends_in_v1 else "/v1/messages"
        return self._client.post(path, {name: value for name, value in body.items() if name != "betas"}, headers)

    def _decoded(self, body: Any) -> Reply:
        # Gemini answers a blocked prompt with no choice.
        if isinstance(body, dict) and (not body.get("choices", True) or dig(body, "choices", 0, "message", "refusal")):
            return Reply(finish_reason="content_filter", usage=body.get("usage"))
        with suppress(ValueError):
            if isinstance(body, dict) and not (reply := decode_reply(body)).bare:
                return reply
        raise ModelError(
            f"{self._settings.base_url} answered with something other than a chat completion.",
            "Check `base_url` in afterword.toml; it usually ends in /v1.",
        )


def _refusal_key(name: str, value: Any) -> str:
    """A logged parameter may be refused for its value alone."""
    return name if name in _OFTEN_REFUSED else f"{name}={json.dumps(value, sort_keys=True)}"
