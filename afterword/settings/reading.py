"""Read `afterword.toml`, with errors that name the key and the remedy."""

import difflib
import re
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from afterword.core.errors import InputError
from afterword.core.text import decode
from afterword.settings import Settings
from afterword.settings.section import Section
from afterword.storage.workspace import Workspace


def read_settings(workspace: Workspace) -> Settings:
    """Return the workspace's settings, or the defaults where it has no file."""
    path = workspace.settings_file
    if not path.exists():
        return Settings()
    text = decode(path.read_bytes())
    try:
        return Settings.model_validate(tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        remedy = "Correct that line. A table has one heading, so put its keys under the one that the file already has."
        raise InputError(f"{path} is not valid TOML: {error}.", remedy) from None
    except ValidationError as error:
        causes = "\n".join(_describe(path, text, fault) for fault in error.errors())
        raise InputError(causes, "Correct the file; `afterword init --print` lists every setting.") from None


def section_in(annotation: Any) -> type[Section] | None:
    """Find the table type inside an annotation such as `dict[str, Table]` or `Table | None`."""
    if not get_args(annotation):
        return annotation if isinstance(annotation, type) and issubclass(annotation, Section) else None
    return next(filter(None, map(section_in, get_args(annotation))), None)


def _describe(path: Path, text: str, fault: ErrorDetails) -> str:
    keys = [str(key) for key in fault["loc"]]
    line = _line_of(keys, text)
    subject = f"{path}{f', line {line}' if line else ''}: `{'.'.join(keys)}`"
    if fault["type"] == "missing":
        return f"{subject} is missing."
    if fault["type"] != "extra_forbidden":
        found = "" if isinstance(fault["input"], dict) or keys[-1] == "api_key_env" else f" is {fault['input']!r}"
        return f"{subject}{found}: {fault['msg'].removeprefix('Value error, ').rstrip('.')}."
    if re.search("key|secret|token$", keys[-1]):
        return f"{subject} is not a setting. Keys come from the environment only."
    close = difflib.get_close_matches(keys[-1], _keys_beside(keys), n=1)
    return f"{subject} is not a setting." + (f" Did you mean `{close[0]}`?" if close else "")


def _keys_beside(keys: Sequence[str]) -> list[str]:
    section: type[Section] = Settings
    for key in keys[:-1]:
        if key in section.model_fields:
            section = section_in(section.model_fields[key].annotation) or section
    return list(section.model_fields)


def _line_of(keys: Sequence[str], text: str) -> int | None:
    """Find the first line that sets `keys`, or opens a table under it."""
    wanted = ".".join(key for key in keys if not key.isdigit()) + "."
    table = ""
    for number, line in enumerate(text.splitlines(), start=1):
        if header := re.match(r"\s*\[+([^\]]+)\]", line):
            table = found = header[1].strip() + "."
        else:
            found = table + line.partition("=")[0].strip() + "."
        if found.replace('"', "").startswith(wanted):
            return number
    return None
