"""Find the question and the answer in the arguments and the result of an app's own traced function."""

from collections.abc import Iterable
from typing import Any

from afterword.core.values import Body, dig, listed, mapping, parsed, snake_keys

_QUESTIONS = (
    *("query", "question", "user_query", "user_question", "user_message", "user_input", "user_prompt", "user_msg"),
    *("new_message", "message", "prompt", "prompts", "input", "inputs", "input_text", "query_str", "text", "task", "q"),
    *("request", "body", "payload", "params", "data", "conversation", "history", "chat_history"),
)
_ANSWERS = (
    *("answer", "final_answer", "final_output", "response", "reply", "output", "outputs", "output_text", "result"),
    *("completion", "generation", "generated_text", "text", "content", "message", "replies", "messages", "raw"),
    *("data", "update"),
)
# What a client library returns beside the text. An object with any other key may be the model's own JSON.
_TEXT_KEYS = ("content", "text", "completion", "output", "generation", "generated_text", "output_text", "parts")
_FACTS = {"id", "model", "usage", "finish_reason", "stop_reason", "reasoning", "reasoning_content", "thinking"}
_FACTS |= {"generation_id", "response_id", "meta", "chat_history"}
_FACTS |= {"tool_calls", "function_call", "refusal", "prompt_token_count", "generation_token_count", "files", "sources"}
_FACTS |= {"reasoning_text", "warnings", "token_usage", "token_usage_estimate", "provider_metadata"}


def question_in(body: Body) -> Any:
    """None if no argument is clearly the question."""
    if body and body.keys() <= {"args", "kwargs"}:
        named = mapping(body.get("kwargs"))
        if "messages" in named or "contents" in named or question_in(named) is not None:
            return named
        said = [one for one in listed(body.get("args")) if _may_ask(parsed(one))]
        # Beside an id or a name, the question is the text with the most words.
        return max(said, key=lambda one: one.count(" ") if isinstance(one, str) else 1 << 30, default=None)
    given = snake_keys(body)
    found = _first_filled(given, _QUESTIONS)
    if found is None and given.keys() == {"system", "user"}:
        return given["user"]
    return _only_text(body) if found is None else found


def answer_in(body: Body) -> Any:
    """None if no field is clearly the answer."""
    return _first_filled(snake_keys(body), _ANSWERS)


def text_in(body: Body) -> Body | None:
    """A model's reply that a client library has wrapped, as a message."""
    given = _filled(body)
    keys = given.keys() - _FACTS
    if keys == {"replies"} and "meta" in body:  # Haystack's generators.
        return {"role": "assistant", "content": dig(given, "replies", 0)}
    if len(keys) == 1 and (key := keys.pop()) in _TEXT_KEYS:
        # A model that is asked for JSON often gives its reasoning beside its answer.
        is_own = isinstance(given.get("reasoning"), str) and key != "content"
        return None if is_own else given | {"role": "assistant", "content": given[key]}
    return given | {"role": "assistant"} if not keys and given.get("tool_calls") else None


def body_in(body: Body) -> Body | None:
    """The one object that a wrapper holds beside its facts."""
    inner = [value for key, value in _filled(body).items() if key not in _FACTS]
    return inner[0] if len(inner) == 1 and isinstance(inner[0], dict) and "response" in body else None


def _first_filled(body: Body, keys: Iterable[str]) -> Any:
    return next((body[key] for key in keys if body.get(key) and isinstance(body[key], str | dict | list)), None)


def _filled(body: Body) -> Body:
    return {key: value for key, value in snake_keys(body).items() if value not in (None, "", [], {})}


def _may_ask(value: Any) -> bool:
    if isinstance(value, dict):
        return "messages" in value or "content" in value or question_in(value) is not None
    return bool(value) and isinstance(value, str | list)


def _only_text(body: Body) -> str | None:
    values = list(body.values())
    return values[0] if len(values) == 1 and isinstance(values[0], str) else None
