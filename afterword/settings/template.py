"""Write the settings out as a commented TOML file, from their definitions."""

import json
from collections.abc import Iterator
from typing import get_origin

from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from afterword.settings import Settings
from afterword.settings.reading import section_in
from afterword.settings.section import Section

_HEADER = """\
# Afterword's settings. Each has a default; remove the "# " before a line to change it.
# API keys come from the environment, never from this file."""


def settings_template() -> str:
    return "\n".join([_HEADER, *_tables(Settings, "")]) + "\n"


def _tables(section: type[Section], prefix: str) -> Iterator[str]:
    for name, field in section.model_fields.items():
        table = section_in(field.annotation)
        if table is None:
            continue
        keys = {key: own for key, own in table.model_fields.items() if own.repr and not section_in(own.annotation)}
        if keys:
            yield ""
            yield f"## {field.description}"
            yield _heading(prefix + name, field)
            if field.default is not None:
                yield from (f"# {key} = {_value(inner)}  # {inner.description}" for key, inner in keys.items())
        yield from _tables(table, f"{prefix}{name}.")


def _heading(name: str, field: FieldInfo) -> str:
    """Tables that exist only once declared are commented out."""
    if get_origin(field.annotation) is dict:
        return f"# [{name}.{field.examples[0] if field.examples else 'name'}]"
    return f"# [{name}]" if field.default is None else f"[{name}]"


def _value(field: FieldInfo) -> str:
    default = None if field.is_required() else field.get_default(call_default_factory=True)
    return _toml(to_jsonable_python(field.examples[0] if default in (None, {}) and field.examples else default))


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{json.dumps(key)} = {_toml(inner)}" for key, inner in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False)
