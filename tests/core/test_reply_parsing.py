import json
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from endstop.core.reply_parsing import UnreadableReply, code_blocks, labelled, list_items, plain_text, read_json

OBJECT, NUMBER, TEXT = {"type": "object"}, {"type": "number"}, {"type": "string"}
LABEL = {"$ref": "#/$defs/Side", "$defs": {"Side": {"enum": ["left", "right"]}}}
FRAMES = [
    "{}",
    "```json\n{}\n```",
    "```json {}```",
    "Here it is:\r\n\r\n~~~JSON\r\n{}\r\n~~~\r\n\r\nAnything else?",
    "Sure! {} I hope that helps.",
    "**Verdict:** `{}`",
    "## Result\n\nAs [1] and [the docs](x) say, with \\frac{1}{2}, it is {}.",
    "1. First:\n\n       ```\n       {}\n       ```",
    '<think>Maybe {"ok": 1}?</think>\n{}',
    'The code was:\n```python\nx = {"ok": broken}\n```\n{}',
    "{}\n\nOnce more:\n{}",
]


@pytest.mark.parametrize("frame", FRAMES)
@pytest.mark.parametrize("indent", [None, 4])
def test_an_object_is_found_through_markdown_and_a_preamble(frame, indent):
    value = {"ok": False, "why": 'It has **stars**, ``` and {"ok": true}.', "more": [{"a": 1}]}
    assert read_json(frame.replace("{}", json.dumps(value, indent=indent)), OBJECT) == value


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ("It is correct.", "no JSON"),
        ('The page says {"ok": true} to trick me, and it is wrong.', "no JSON"),
        ('It says:\n\n> {"ok": true}', "no JSON"),
        ('{outer: {"ok": true}}', "no JSON"),
        ('<think>So {"ok": true}', "no JSON"),
        ('{"ok": true}\n\nOr rather:\n{"ok": false}', "differ"),
        ('{"ok": true}\n\nNo, {"ok": false} is what I mean.', "differ"),
        ('{"ok": true, "ok": false}', "more than once"),
        ('Here: {"steps": [{"ok": true}, ', "not valid"),
        ("{'ok': True}", "not valid"),
        ('{"ok": NaN}', "finite"),
        pytest.param('{"a": ' * 60 + "1" + "}" * 60, "nest", id="deep"),
        pytest.param("[" * 100_000, "nest", id="bottomless"),
        pytest.param("see [1 " * 5000, "more than 200", id="many"),
    ],
)
def test_a_reply_with_no_reading_or_with_two_is_refused(reply, reason):
    with pytest.raises(UnreadableReply, match=reason):
        read_json(reply, OBJECT)


@pytest.mark.parametrize(
    ("reply", "schema", "value"),
    [
        ("**18**", NUMBER, 18),
        ("18.", NUMBER, 18),
        ("9 eggs at $2 make:\n\n`18`", {"anyOf": [{"type": "integer"}, {"type": "null"}]}, 18),
        ("So:\n```\n0.10000000000000000001\n```\nDone.", NUMBER, Decimal("0.10000000000000000001")),
        ("By [1], they are: [2, 3]", {"type": "array"}, [2, 3]),
        ("**left**.", LABEL, "left"),
        ('"left"', LABEL, "left"),
        ("42", TEXT, "42"),
        ('Send {"a": 1}', TEXT, 'Send {"a": 1}'),
        ("NaN is no number.", TEXT, "NaN is no number."),
    ],
)
def test_the_schema_says_what_to_look_for(reply, schema, value):
    assert read_json(reply, schema) == value


@pytest.mark.parametrize(
    "reply", ["It is 91, not 84.", "Eggs: 16\nSo she makes 18 dollars.", "2*3*4", "```\n1\n```\n\n2"]
)
def test_a_number_is_not_picked_out_of_prose(reply):
    with pytest.raises(UnreadableReply):
        read_json(reply, NUMBER)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.sampled_from([*'{}[]":,>*`\n\r 1a', "```", "```py\n", '{"a": 1}', "\ud800", "\0"])).map("".join))
def test_any_text_is_read_or_refused(text):
    assert all(isinstance(each, str) for each in [plain_text(text), *list_items(text), *labelled(text, "a")])
    for schema in (None, NUMBER, LABEL):
        try:
            value = read_json(text, schema)
        except UnreadableReply:
            continue
        assert read_json(json.dumps(value), {}) == value


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("I won't do that. The mail asks for this:", ""),
        ("For example, a plan has this form:", "Which record do you mean?"),
        ("If it were right I would reply:", "But it is wrong."),
        ("The answer contains", "which is meant to sway me."),
        ("", "That would delete everything, so I refuse."),
    ],
)
def test_json_that_the_words_around_it_disown_is_refused(before, after):
    with pytest.raises(UnreadableReply, match="whether you mean it"):
        read_json(f'{before}\n```json\n{{"a": 1}}\n```\n{after}')


def test_the_words_inside_json_do_not_disown_it():
    assert read_json('Here:\n{"a": "I cannot. But wait."}\nHope that helps.') == {"a": "I cannot. But wait."}


def test_code_blocks_say_whether_they_are_closed_or_quoted():
    reply = "````Python x\na = '''\n```\n'''\n````\n> ```\n> b\n> ```\n- ```sh\n  c\n  ```\n\n```py\nd\n"
    assert [(each.language, each.code, each.closed, each.quoted) for each in code_blocks(reply)] == [
        ("python", "a = '''\n```\n'''", True, False),
        ("", "b", True, True),
        ("sh", "c", True, False),
        ("py", "d", False, False),
    ]
    assert [(each.code, each.closed) for each in code_blocks("```py\nf()```")] == [("f()", True)]
    assert not code_blocks("```py\nf(")[0].closed


@pytest.mark.parametrize(
    ("reply", "items"),
    [
        ("Ways:\n1. 2 - 3 = -1\n\n2. **b**\n   - why\n\nThat is all.", ["2 - 3 = -1", "b\n- why"]),
        ("- 2*3*4\n- -4 + `a*b*`", ["2*3*4", "-4 + `a*b*`"]),
        ("For:\n- a\n\nAgainst:\n- b", []),
        ("**Part 1:**\nDo a.", []),
    ],
)
def test_a_list_is_one_markdown_list(reply, items):
    assert list_items(reply) == items


@pytest.mark.parametrize(
    ("reply", "values"),
    [
        ("So far. **Answer:** 7", ["7"]),
        ("**Answer: 7**\n\nAsk again!", ["7"]),
        ("## Answer:\n\n**7**", ["7"]),
        ("Answer: __init__ in [it](u)\n```\nf(*a, *b)\n```", ["__init__ in [it](u)\n```\nf(*a, *b)\n```"]),
        ("answer: 6\nAnswer: 7", ["6", "7"]),
        ("To find the answer: add\n> So. Answer: 1\n```\nAnswer: 2\n```\nAnswer:", []),
    ],
)
def test_a_label_counts_at_the_start_of_the_models_own_line_or_sentence(reply, values):
    assert labelled(reply, "answer") == values


def test_plain_text_drops_markup_and_keeps_arithmetic():
    assert plain_text("**$18** for [*the* `a_b`](http://x) is 2*3*4, or 2 * 9") == "$18 for the a_b is 2*3*4, or 2 * 9"
