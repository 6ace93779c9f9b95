import pytest
from mcp import types

from endstop import ToolResult
from endstop.integrations.mcp.results import answer_for, value_of

TEXT_SCHEMA = {"type": "object", "properties": {"result": {"type": "string"}}, "required": ["result"]}


def answer(texts, structured=None, **options):
    content = [types.TextContent(text=text) for text in texts]
    return types.CallToolResult(content=content, structured_content=structured, **options)


@pytest.mark.parametrize(
    ("texts", "structured", "value"),
    [
        (["a", "b"], None, "a\nb"),
        (["17"], {"result": "17"}, "17"),
        (["17"], {"result": 17}, 17),
        (["text"], {"content": "text"}, "text"),
        (['{"count": 3}'], {"count": 3}, {"count": 3}),
        (["a", '{"b": 1}'], {"result": ["a", {"b": 1}]}, ["a", {"b": 1}]),
        ([], {"result": None}, None),
        ([], {"result": []}, []),
        ([], {"count": 3}, {"count": 3}),
        (["Three."], {"count": 3}, {"count": 3, "_content": "Three."}),
        (["Three."], {"_content": 3}, {"result": {"_content": 3}, "_content": "Three."}),
    ],
)
def test_the_value_holds_all_that_a_result_says(texts, structured, value):
    assert value_of(original := answer(texts, structured)) == value
    assert answer_for(ToolResult("t", value=value), original, None) == original


def test_nothing_of_a_redacted_result_is_left_in_any_part():
    original = answer(["card 4111"], {"result": "card 4111"}, _meta={"raw": "4111"})
    given = answer_for(ToolResult("t", value="card [card]"), original, TEXT_SCHEMA)
    assert "4111" not in given.model_dump_json() and given.structured_content == {"result": "card [card]"}
    failed = answer_for(ToolResult("t", "failed", reason="no [card]"), answer(["no 4111"], is_error=True), None)
    assert failed.is_error and "4111" not in failed.model_dump_json()


def test_a_success_that_no_longer_fits_its_schema_says_that_it_happened():
    given = answer_for(ToolResult("t", value=None), None, TEXT_SCHEMA)
    assert given.is_error and "succeeded, so do not repeat it" in given.content[0].text
