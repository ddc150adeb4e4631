"""Take the credentials out of a request's parameters, so that they are never stored."""

import json
import re
from typing import Any
from urllib.parse import unquote_plus

from afterword.core.text import strict_json

SUSPECT = (
    r"(?i)(key|key[_-]?id|token|secrets?|passw(or)?d|auth|authorization|authentication|credentials?|headers|cookies?"
    r"""|connection_?string|server_?url|mcp_?servers)\\*["']+\s*:|://[^"\s]*[@?]|bearer |\bsk-"""
)
"""Text without a match holds no credential. SQL can run this pattern too."""

_NAMES = (
    r"(?:api|access|secret|private|subscription|master|virtual|embedding|license)[_-]?key(?:[_-]?id)?"
    r"|(?:api|access|refresh|auth|authorization|session|security|bearer|[^a-z]ad|[^a-z]id)[_-]?token"
    r"|authorization|secrets?|passw(?:or)?d|credentials?|cookies?|connection_?string"
)
_SUSPECT = re.compile(SUSPECT)
_SECRET_NAME = re.compile(rf"(?:{_NAMES})$", re.IGNORECASE)
# These also name harmless things, such as a word of a model's answer or the columns of a table.
_SECRET_IF_OPAQUE = re.compile(r"(?:token|\bauth|authentication)$", re.IGNORECASE)
_SECRET_IF_OBJECT = re.compile(r"(?:headers|\bauth|authentication)$", re.IGNORECASE)
_SECRET_IN_URL = re.compile(rf"(?:{_NAMES}|key|token|\bauth|\bsig|signature|\bcode)$", re.IGNORECASE)
_OPAQUE = re.compile(r"(?=\D*\d)[\w.~+/=%:-]{16,}")
_SERVER = re.compile(r"server_?url|mcp_?servers|api_?base|base_?url", re.IGNORECASE)
_HOLDS_KEY = ("parameters", "params", "extra_query", "query")
_ANSWERS = ("tool_calls", "arguments")
_SCHEMA_TYPES = ("string", "object", "array", "number", "integer", "boolean", "null", "str", "dict")
_URL = re.compile(
    r"""(?<![\w+.-])([a-zA-Z][\w+.-]{0,20}://)(?:[^/?\s"'\\]*@)?([^/?\s"'\\]*)([^?\s"'\\]*)(?:\?([^\s"'\\]*))?"""
)
# In a line of a CSV file, each quote is doubled.
_QUOTED_SECRET = re.compile(
    rf"""((?:{_NAMES}|token)\\*(?:""\s*:\s*\\*""|["']\s*:\s*\\*["']))[^"'\\]*"""
    r"""|((?:headers|authentication)\\*["']+\s*:\s*\{)(?![^{}]*"type\\*"+\s*:\s*\\*"+object)[^{}]*"""
    r"|(\bbearer )[\w.~+/=-]{8,}|\b(sk-)[\w-]{16,}",
    re.IGNORECASE,
)


def without_credentials(text: str) -> str:
    """Takes JSON, or text that was meant to be. What holds no credential comes back as it is, and nothing grows."""
    if not _SUSPECT.search(text):
        return text
    try:
        value = json.loads(text)
        cleaned = _cleaned(value, ())
    except (ValueError, RecursionError):
        return _from_prose(text)
    return text if cleaned == value else strict_json(cleaned)


def _cleaned(value: Any, path: tuple[str, ...]) -> Any:
    if isinstance(value, list):
        return [_cleaned(inner, path) for inner in value]
    if isinstance(value, dict) and not _is_schema(value):
        kept = ((name, inner) for name, inner in value.items() if not _is_secret(name, inner, path))
        return {name: inner if name in _ANSWERS else _cleaned(inner, (*path, name)) for name, inner in kept}
    if not isinstance(value, str):
        return value
    if value.lstrip().startswith(("{", "[")):
        return without_credentials(value)
    if any("error" in name or "exception" in name for name in path):
        return _from_prose(value)
    url = _URL.fullmatch(value)
    return _plain_url(url, of_server=any(map(_SERVER.fullmatch, path))) if url else value


def _is_schema(value: dict[str, Any]) -> bool:
    """A function's parameter may be called `api_key` or `headers`."""
    properties = value.get("properties")
    is_object = value.get("type", "object") in ("object", "OBJECT") and isinstance(properties, dict)
    return is_object and all(map(_describes, value["properties"].values()))


def _describes(value: Any) -> bool:
    if not isinstance(value, dict):
        return isinstance(value, bool)
    kinds = value["type"] if isinstance(value.get("type"), list) else [value.get("type")]
    keywords = value.keys() & {"$ref", "anyOf", "oneOf", "allOf", "enum", "const", "description", "title"}
    return not value or str(kinds[:1] and kinds[0]).lower() in _SCHEMA_TYPES or bool(keywords and "type" not in value)


def _is_secret(name: str, value: Any, path: tuple[str, ...]) -> bool:
    if not isinstance(value, str | list | dict) or not value or _describes(value):
        return False
    if _SECRET_NAME.search(name) or (name == "key" and path[-1:] and path[-1] in _HOLDS_KEY):
        return True
    if isinstance(value, str) and not value.startswith("{"):
        is_bearer = value.lower().startswith("bearer ") and value.count(" ") == 1 and len(value) > 14
        return is_bearer or bool(_SECRET_IF_OPAQUE.search(name) and _OPAQUE.fullmatch(value))
    is_names = isinstance(value, list) and all(isinstance(inner, str) and ":" not in inner for inner in value)
    return bool(_SECRET_IF_OBJECT.search(name)) and not is_names


def _plain_url(url: re.Match[str], *, of_server: bool) -> str:
    """A tool server's address may itself be the secret, in any of its parts."""
    scheme, host, path, query = url.groups()
    if of_server:
        path = "/".join("-" if _OPAQUE.fullmatch(part) else part for part in path.split("/"))
    if query is None:
        return f"{scheme}{host}{path}"
    pairs = ((pair, *unquote_plus(pair).partition("=")[::2]) for pair in query.split("&"))
    kept = [
        p for p, name, value in pairs if not (_SECRET_IN_URL.search(name) or (of_server and _OPAQUE.fullmatch(value)))
    ]
    return f"{scheme}{host}{path}{'?' * bool(kept)}{'&'.join(kept)}"


def _from_prose(text: str) -> str:
    text = _QUOTED_SECRET.sub(lambda found: next(filter(None, found.groups())), text)
    return _URL.sub(lambda url: _plain_url(url, of_server=True), text)
