"""When two texts are the same answer: JSON by its value, code by its characters, and the rest whatever its case."""

import json
import re

from afterword.core.formats import json_in, unfenced
from afterword.core.sharing.code import is_code, is_sql
from afterword.core.text import canonical, is_label

# What no label has: a flag, a call, a variable or an operator.
_SHORT_CODE = re.compile(r"\s--?[^\W\d]|[\\*=;{}]|\w[(\[]|[)\]]\S|\$[^\d\s]|[|<>]\W*[(\[/]")
_QUOTED = r"""'[^']*'|"[^"]*\""""
_SQL_TOKEN = re.compile(rf"({_QUOTED})|(\w+|\S)")
_IDLE_SPACE = re.compile(rf"({_QUOTED})|(?<=\S)[ \t]*([,=|;\n])(?:(?<!\n)[ \t]+)?|(?<=\S)( )[ \t]+")


def looks_like_code(text: str) -> bool:
    return bool(_SHORT_CODE.search(canonical(text))) if is_label(text) else is_code(text)


def code_key(text: str) -> str:
    """Without the spacing that changes nothing. Case matters, except in SQL outside its strings."""
    if is_sql(code := unfenced(text).rstrip("; ")):
        return " ".join(quoted or word.casefold() for quoted, word in _SQL_TOKEN.findall(code))
    return _IDLE_SPACE.sub(lambda found: found[1] or found[2] or found[3], code)


def answer_key(text: str) -> str:
    """The same for two texts that are the same answer."""
    if (value := json_in(text)) is not None:
        return json.dumps(value, sort_keys=True, ensure_ascii=False)
    return code_key(text) if looks_like_code(text) else canonical(text)
