"""Which of a logged call's parameters a replay sends again."""

from typing import Any

from afterword.core.dialects import chat_tools
from afterword.core.steps import Step
from afterword.core.values import dig, listed, mapping

# Only what is known to shape the answer. Any other may have the provider search, run, store or sign in to something.
_REPLAYED = {
    *("temperature", "top_p", "top_k", "min_p", "seed", "stop", "stop_sequences", "logit_bias", "truncation"),
    *("frequency_penalty", "presence_penalty", "repetition_penalty", "verbosity"),
    *("max_tokens", "max_completion_tokens", "max_output_tokens"),
    *("response_format", "text", "output_config", "output_format", "structured_outputs"),
    *("guided_json", "guided_choice", "guided_regex", "guided_grammar"),
    *("reasoning", "reasoning_effort", "thinking", "enable_thinking", "thinking_budget", "chat_template_kwargs"),
    *("functions", "function_call", "betas", "provider", "inference_geo"),
}
# The app runs these itself. A provider runs the others: web search, code, MCP servers and the like.
_APP_TOOLS = (None, "function", "custom", "namespace")
# These rely on a tool of the provider's.
_NEEDS_BUILT_INS = ("defer_loading", "allowed_callers")


def replayed_parameters(step: Step) -> dict[str, Any]:
    """In the dialect that the result's `api` names. Empty if the log does not say how the call was made."""
    logged = mapping(step.metadata.get("request"))
    logged = logged | mapping(logged.get("extra_body"))
    api = logged.get("api") if logged.get("api") in ("responses", "anthropic") else "chat"
    kept = {name: value for name, value in logged.items() if name in _REPLAYED and value not in (None, [], {})}
    offered = listed(logged.get("tools"))
    tools = [
        {name: value for name, value in tool.items() if name not in _NEEDS_BUILT_INS}
        for tool in (chat_tools(offered) if api == "chat" else offered)
        if isinstance(tool, dict) and tool.get("type") in _APP_TOOLS
    ]
    if tools:
        kept["tools"] = tools
        choice = logged.get("tool_choice")
        if choice and (len(tools) == len(offered) or _is_still_possible(choice, tools)):
            kept["tool_choice"] = choice
        if isinstance(logged.get("parallel_tool_calls"), bool):
            kept["parallel_tool_calls"] = logged["parallel_tool_calls"]
    return kept | {"api": api} if logged else {}


def _is_still_possible(choice: Any, tools: list[dict[str, Any]]) -> bool:
    """A call that had to use some tool may have used one that is now left out."""
    names = [dig(one, "function", "name") or dig(one, "name") for one in (choice, *tools)]
    return (dig(choice, "type") or choice) in ("auto", "none") or bool(names[0] and names[0] in names[1:])
