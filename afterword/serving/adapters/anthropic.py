"""Anthropic's client, also for Bedrock, Vertex and Foundry."""

from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter

from afterword.core.values import Body
from afterword.serving.adapters.calls import Calls
from afterword.serving.adapters.sdk import Library


def wrap(calls: Calls, client: Any, options: Mapping[str, Any]) -> Any:
    return ANTHROPIC.wrap(calls, client, options)


def _with_schemas(body: Body) -> Body:
    if wanted := body.pop("output_format", None):
        from anthropic import transform_schema

        if not isinstance(wanted, Mapping):
            wanted = {"type": "json_schema", "schema": transform_schema(TypeAdapter(wanted).json_schema())}
        body["output_config"] = {**body.get("output_config", {}), "format": wanted}
    if "tools" in body:
        body["tools"] = [tool.to_dict() if hasattr(tool, "to_dict") else tool for tool in body["tools"]]
    return body


ANTHROPIC = Library({"messages": "anthropic", "beta.messages": "anthropic"}, _with_schemas)
