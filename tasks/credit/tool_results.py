"""Grade a tool's result, as a sign of whether the call that asked for it was good."""

import json
import re
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

_EXIT_KEYS = ("exit_code", "exitcode", "exit_status", "returncode", "return_code")
_EXIT_CODE = re.compile(
    r"\b(?:exit(?:ed)?[ _-]?(?:with )?(?:exit )?(?:code|status)|return[ _]?code)\W{0,3}?(-?\d{1,9})", re.IGNORECASE
)
_ERROR_START = re.compile(
    r"[<\[*#! ]{0,3}(?:(?:tool[ _]?(?:use[ _])?|sql |syntax |runtime |parse |binder |catalog |internal server )?error\b"
    r"(?! (?:rate|count|code|log|message|handling)s?\b)"
    r"|[\w.]+(?:error|exception)\s*[:(]|exception\b|fatal\b|failed\b|failure:|panic:|an error (?:has )?occurred"
    r"|(?:permission|access) denied|unauthorized\b|forbidden\b|invalid (?:argument|input|parameter|request|syntax)"
    r"|(?:request |connection |query )?timed out|connection refused|http(?:/[\d.]+)? [45]\d\d\b"
    r"|[45]\d\d (?:bad|not found|unauth|forbidden|internal|service|too many|client error|server error))",
    re.IGNORECASE,
)
_ERROR_LINE = re.compile(
    r"^Traceback \(most recent call last\)|: (?:command not found|No such file or directory|Permission denied)$",
    re.MULTILINE,
)
_NOTHING = re.compile(
    r"|\[\s*\]|\{\s*\}|\(\s*\)|null|none|empty set.*|\(?(?:no|0) (?:result|row|match|record|hit)(?:s|es)?"
    r"(?: (?:were )?(?:found|returned))?\)?\.?",
    re.IGNORECASE,
)
_PAYLOAD_KEYS = ("results", "rows", "items", "hits", "matches", "records", "documents", "data", "result")
_EDGE = 2000


ToolFunction = Callable[[str, str, str], object]


class RewardSignal(NamedTuple):
    """What one outcome says. The reason is shown to analysts, so it never quotes the outcome."""

    reward: float
    confidence: float
    reason: str


FAILED = RewardSignal(0.0, 0.8, "the tool reported an error")
EMPTY = RewardSignal(0.3, 0.4, "the tool returned nothing")
SUCCEEDED = RewardSignal(0.8, 0.5, "the tool reported success")
# A wrong query runs as smoothly as a right one.
RAN = RewardSignal(0.6, 0.15, "the tool returned a result")


def grade_tool_call(function: ToolFunction | None, query: str, response: str, output: str) -> RewardSignal:
    """Ask the user's `function` first, if there is one."""
    reward = function(query, response, output) if function else None
    if reward is None:
        return grade_tool_output(output)
    if not isinstance(reward, Real | np.bool_) or not 0 <= float(reward) <= 1:
        raise ValueError("it must return a number from 0 to 1, or None")
    return RewardSignal(float(reward), 1.0, "your function graded the tool's result")


def grade_tool_output(output: str) -> RewardSignal:
    text = output.strip()
    if _NOTHING.fullmatch(text):
        return EMPTY
    if (fields := _json_object(text)) is not None:
        return _grade_fields({key.lower(): value for key, value in fields.items()})
    edges = text if len(text) <= 2 * _EDGE else f"{text[:_EDGE]}\n{text[-_EDGE:]}"
    if codes := _EXIT_CODE.findall(edges):
        return _grade_exit_code(int(codes[-1]))
    return FAILED if _ERROR_START.match(edges) or _ERROR_LINE.search(edges) else RAN


def _json_object(text: str) -> dict[str, Any] | None:
    try:
        return json.loads(text) if text.startswith("{") else None
    except (ValueError, RecursionError):
        return None


def _grade_exit_code(code: int) -> RewardSignal:
    return SUCCEEDED if code == 0 else FAILED._replace(reason=f"the tool exited with code {code}")


def _grade_fields(fields: Mapping[str, Any]) -> RewardSignal:
    for key in _EXIT_KEYS:
        if re.fullmatch(r"-?\d{1,9}", str(fields.get(key))):
            return _grade_exit_code(int(fields[key]))
    status = str(fields.get("status_code", fields.get("status"))).lower()
    flag = fields.get("success", fields.get("ok"))
    complained = any(fields.get(key) for key in ("error", "errors", "exception", "is_error", "iserror"))
    # "failed" is left out of the statuses: a look-up of a failed payment has itself succeeded.
    if complained or flag is False or re.fullmatch(r"error|[45]\d\d", status):
        return FAILED
    if any(fields.get(key) == [] for key in _PAYLOAD_KEYS):
        return EMPTY
    return SUCCEEDED if flag is True or re.fullmatch(r"ok|success|2\d\d", status) else RAN
