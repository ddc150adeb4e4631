import json

import pytest
from pydantic import BaseModel

from afterword.core.answer_keys import answer_key
from afterword.core.dialects import chat_format
from afterword.core.formats import format_fault, json_in, requested_format


class Item(BaseModel):
    name: str
    count: int
    parts: list["Item"] = []
    note: str | None = None


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        ('{"intent":"refund"}', '```json\n{"intent": "refund"}\n```', True),
        ('{"a": 1.0, "b": "é"}', '{"b": "\\u00e9", "a": 1}', True),
        ('{"a": "Refund"}', '{"a": "refund"}', False),
        ('{"a": 1}', '{"a": true}', False),
        ("[1, 2]", "[2, 1]", False),
        ("ls -r", "ls -R", False),
        ("`ls  -r`", "ls -r", True),
        ("rm -rf /tmp", "rm -rf / tmp", False),
        ("[a-z]+", "[A-Z]+", False),
        ("SELECT a,b FROM t;", "select a , b\nfrom t", True),
        ("select a from t where b = 'X'", "select a from t where b = 'x'", False),
        ("```\nif a:\n    b()\nc()\n```", "```\nif a:\n    b()\n    c()\n```", False),
        ("**Card_Arrival**.", "card_arrival", True),
        ("[FX] Rate", "[fx] rate", True),
    ],
)
def test_answers_are_the_same_only_where_their_reader_could_not_tell(first, second, same):
    assert (answer_key(first) == answer_key(second)) is same


@pytest.mark.parametrize(
    ("answer", "fits"),
    [
        ({"name": "bolt", "count": 2, "note": None, "parts": [{"name": "nut", "count": 1}]}, True),
        ({"name": "bolt"}, False),
        ({"name": "bolt", "count": True}, False),
        ({"name": "bolt", "count": 2, "note": 3}, False),
        ({"name": "bolt", "count": 2, "parts": [{"name": "nut"}]}, False),
        ([], False),
        ("bolt", False),
    ],
)
def test_an_answer_is_held_to_the_schema_at_every_level(answer, fits):
    assert (format_fault(json.dumps(answer), chat_format(Item)) is None) is fits


@pytest.mark.parametrize(
    ("schema", "fits"),
    [
        ({"properties": {"queue": {"enum": ["cards"]}}}, True),
        ({"properties": {"queue": {"enum": ["loans"]}}}, False),
        ({"properties": {"city": {}}}, False),
        ({"properties": {"queue": {}}, "additionalProperties": False}, False),
        ({"$ref": "#"}, True),
        ({"$ref": "https://example.com/schema", "required": 5, "properties": "none"}, False),
    ],
)
def test_any_schema_gets_a_verdict(schema, fits):
    wanted = {"type": "json_schema", "json_schema": {"schema": schema}}
    assert (format_fault('{"queue": "cards", "rank": 1}', wanted) is None) is fits


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"prefixItems": [{"type": "string"}], "items": {"type": "integer"}}, ["a", 1], [1, 1]),
        ({"items": [{"type": "string"}], "additionalItems": False}, ["a"], ["a", "b"]),
        ({"patternProperties": {"^n_": {"type": "integer"}}, "additionalProperties": False}, {"n_a": 1}, {"n_a": "1"}),
        ({"properties": {"a": {}}, "patternProperties": {"^n_": {}}}, {"n_a": 1}, {"b": 1}),
        ({"anyOf": [{"minimum": 1}], "oneOf": [{"maximum": 2}]}, 2, 3),
        ({"exclusiveMinimum": 0}, 0.5, 0),
        ({"minLength": 2, "minimum": 5}, "ab", "a"),
        ({"maxItems": 1}, [1], [1, 2]),
        ({"uniqueItems": True}, [1, True], [{"a": 1, "b": 2}, {"b": 2, "a": 1}]),
        ({"enum": [1]}, 1, True),
        ({"pattern": "^(a+)+$"}, "aa", "a" * 60 + "!"),
        ({"pattern": "(?=x)", "maxLength": 1}, "a", "ab"),
    ],
)
def test_bounds_patterns_and_tuples_decide_a_verdict(schema, good, bad):
    wanted = {"type": "json_schema", "json_schema": {"schema": {"items": schema}}}
    assert [format_fault(json.dumps([value]), wanted) is None for value in (good, bad)] == [True, False]


def test_json_that_is_too_deep_to_walk_is_not_json():
    assert json_in("[" * 500 + "]" * 500) is None


@pytest.mark.parametrize(
    "parameters",
    [
        {"response_format": {"type": "json_schema", "json_schema": {"name": "response", "schema": {"type": "array"}}}},
        {"text": {"format": {"type": "json_schema", "schema": {"type": "array"}}}},
        {"output_config": {"format": {"type": "json_schema", "schema": {"type": "array"}}}},
    ],
)
def test_each_dialects_format_is_read(parameters):
    assert requested_format({"request": parameters})["json_schema"] == {"name": "response", "schema": {"type": "array"}}
    assert requested_format({"request": {"response_format": {"type": "text"}}}) is None
