import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from stdnum import luhn

from endstop.guards.finders import classifiers, grounding, words
from endstop.guards.finders.text import Piece, covered, pieces, rewrite
from endstop.guards.searches import search_for
from endstop.policy.guard_section import FINDABLE
from tests.support import policy


def redactor(entry):
    search = search_for(policy(f"guards:\n  g: {entry}").guards[0])
    return lambda value: rewrite(value, lambda piece: covered(piece.text, search(None, [piece])[0], lambda hit: "#"))


everything = redactor(f"{{find: [{', '.join(FINDABLE)}]}}")
TEXT = st.text(st.characters(exclude_categories=()) | st.sampled_from('0123456789 -.@<|>"{}[]:\\'))


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("é 4111\u200b1111 １１１１ 1111 12/29 é", "é # 12/29 é"),
        ("\ud800 ٤١١١١١١١١١١١١١١١", "\ud800 #"),
        ("12 4111-1111-1111-1111", "12 #"),
        ("to BE68 5390 0754 7034 BIC X", "to # BIC X"),
        ("(josé@example.com).", "(#)."),
        ("+44 20 7946 0958 or (212) 555-0147", "# or #"),
        ("ssn 536904399, 390.533.447-05, 2341 2341 2346", "ssn #, #, #"),
        ("54362315K, 943 476 5919, 123-456-782, 2 95 10 99 126 111 93", "#, #, #, #"),
        ("postgres://app:pw@db/x", "postgres://app:#@db/x"),
        ("a -----BEGIN PRIVATE KEY-----\nMII-x\n-----END PRIVATE KEY----- b", "a # b"),
        ("a -----BEGIN PRIVATE KEY-----\nMII, cut short", "a #"),
        ("key sk-" + "a1" * 200 + ".", "key #."),
        ({"api_key": "abcdef", "n": 4111111111111111, "ok": True}, {"api_key": "#", "n": "#", "ok": True}),
        ({"a@example.com": 1, "b@example.com": 2}, {"#": 1, "# 2": 2}),
        ('{"a": 4111111111111111,  "a": 1.50, "password": "abcd"}', '{"a": "#",  "a": 1.50, "password": "#"}'),
    ],
)
def test_exactly_what_is_found_is_covered(text, left):
    assert everything(text) == left


@pytest.mark.parametrize(
    "text",
    [
        *(
            "4111111111111112",
            "3.4111111111111111",
            "DE89370400440532013001",
            "item 2125550147",
            "268.77 - 235.13",
            "(2125550147)",
            "2024-05-27/28",
        ),
        *("000-12-3456", "Your password is incorrect.", "password=[secret db]", "a < b || c > d", "2024-05-15"),
    ],
)
def test_look_alikes_are_left(text):
    assert everything(text) == text


@given(st.text("0123456789", min_size=14, max_size=14), st.sampled_from(["", " ", "-", "\xa0", " – "]), TEXT)
def test_any_visa_number_is_found(middle, gap, before):
    digits = f"4{middle}{luhn.calc_check_digit('4' + middle)}"
    assert everything(f"{before}, {gap.join(digits[at : at + 4] for at in (0, 4, 8, 12))}").endswith("#")


@given(st.recursive(TEXT | st.integers() | st.none(), lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner)))
def test_any_value_is_read_and_json_stays_json(value):
    assert rewrite(value, lambda piece: piece.text) == value
    assert len(json.loads(everything(json.dumps([value])))) == 1
    assert len(grounding.ungrounded(pieces(value), [value], ["figures", "ids"])) == len(pieces(value))


@given(TEXT)
def test_sentences_leave_nothing_unread(text):
    (hits,) = classifiers.flagged([Piece(text)], lambda some: [{"x": 1} for _ in some], ["x"], 0.5)
    assert "ab" not in covered(text, hits, lambda hit: " ")
    (hits,) = classifiers.flagged([Piece(long := "ab " * 400 + "ab" * 400)], lambda s: [{"x": 1}] * len(s), ["x"], 0.5)
    assert not covered(long, hits, lambda hit: "").strip()


def test_words():
    redact = redactor("{words: [Project Falcon, ass, C++, 机密, café], allow: [wild ass]}")
    assert redact("**PROJECT**-falcon's class, a wild ass, an ass") == "**#'s class, a wild ass, an #"
    assert redact("C++ and C, 这是机密文件, CAFE") == "# and C, 这是#文件, #"


def test_an_allowed_address_hides_no_other():
    redact = redactor("{find: email, allow: help@example.com}")
    assert redact("Help@example.com, x.help@example.com, help@example.com.au") == "Help@example.com, #, #"


def test_patterns_are_linear_and_bounded():
    assert redactor("{patterns: ['(a+)+b', 'é\\d']}")("a" * 5000 + " \ud800é1") == "a" * 5000 + " \ud800#"
    assert redactor("{patterns: x}")("x " * (words.MAX_MATCHES + 9) + "end") == "# " * words.MAX_MATCHES + "#"


SOURCE = {"id": "#W2378", "total": 1819.92, "items": [20.25, 30], "on": "2024-05-15T09:30:00", "card": "visa_9513926"}


@pytest.mark.parametrize(
    ("answer", "invented"),
    [
        ("w2378 is $1,819.92, or about $1,820, on May 15th, 2024 at 9:30.", []),
        ("$20.25 + $30.00 = $50.25, and 3 of the first are $60.75", []),
        ("1. The card ending in 3926\n12. Done", []),
        ("From 11 am–12 pm, or 1:00 AM+1, on a 3-hours-or-less flight", []),
        ("W2387 is $1,891.92", ["W2387", "1,891.92"]),
        ("$20.25 + $30.00 = $51.25", ["51.25"]),
        ("A fee of $5, or 15%, on 2024-05-16", ["5", "15", "16"]),
        ("Item 9513927, for ana@example.com", ["9513927", "ana@example.com"]),
        ("It is " + "9" * 80 + ".5", ["9" * 80 + ".5"]),
    ],
)
def test_grounding(answer, invented):
    (hits,) = grounding.ungrounded([Piece(answer)], [SOURCE], ["figures", "ids"])
    assert [answer[hit.start : hit.end] for hit in hits] == invented
