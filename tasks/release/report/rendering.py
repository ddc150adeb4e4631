"""The templates' environment. Everything that a template prints is escaped."""

from datetime import datetime
from functools import cache

from jinja2 import ChainableUndefined, ChoiceLoader, Environment, PackageLoader
from markupsafe import Markup

from afterword.core.messages import text_of
from afterword.core.summary import plural
from afterword.core.tool_calls import ToolCall, calls_of, calls_written_in, json_or_text, read_correction


@cache
def environment(*packages: str, longest: int | None = None) -> Environment:
    """Finds templates in `packages`, then here. Texts are cut at `longest` characters, and None is blank."""

    def shown(value: object) -> object:
        if longest and type(value) is str and len(value) > longest:
            return value[:longest] + "…"
        return "" if value is None else value

    templates = Environment(
        loader=ChoiceLoader([PackageLoader(name) for name in (*packages, str(__package__))]),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=ChainableUndefined,
        finalize=shown,
    )
    templates.filters |= {"plural": plural, "count": "{:,}".format, "signed": _signed, "moment": _moment}
    templates.filters |= {"sentence": _sentence, "text_of": text_of, "calls": _calls}
    templates.filters |= {"read_correction": read_correction, "calls_written_in": calls_written_in}
    return templates


def _signed(value: float | None) -> str:
    return "?" if value is None else f"{value:+.2f}"


def _moment(value: datetime | None) -> str:
    return f"{value.day} {value:%b %Y, %H:%M} UTC" if value else ""


def _sentence(text: str | None) -> Markup:
    """One of Afterword's own messages, with a capital, a full stop, and its commands set as code."""
    text = (text or "").strip()
    text = text[:1].upper() + text[1:] + "." * text[-1:].isalnum()
    parts = enumerate(text.split("`"))
    return Markup().join(Markup("<code>{}</code>").format(part) if place % 2 else part for place, part in parts)


def _calls(logged: object) -> tuple[ToolCall, ...]:
    """Metadata may hold anything under that key."""
    return calls_of({"tool_calls": json_or_text(logged) if isinstance(logged, str) else logged})
