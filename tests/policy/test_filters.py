import pytest

from endstop import PolicyError
from tests.support import policy


def guard(text):
    return policy(f"tools:\n  send: {{}}\nguards:\n  g: {text}\n").guards[0]


def test_defaults():
    found = guard("{find: card}")
    assert (found.items, found.action, found.on) == (("card",), "block", ("input", "args", "result", "output"))
    assert guard("{words: [no, 1.50], tools: send}").items == ("no", "1.50")
    assert guard("{words: x, tools: send}").on == ("args", "result")
    assert guard("{untrusted: [send]}").action == "redact"
    assert guard("{moderate: spam, classifier: mine}").items == ("spam",)
    assert policy("others: ask").guards == ()


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("{find: [cards]}", "Did you mean 'card'"),
        ("{fnd: card}", "Did you mean 'find'"),
        ("{action: ask}", "does not say what to look for"),
        ("", "does not say what to look for"),
        ("{find: card, words: x}", "has find and words"),
        ("{find: []}", "from 1 to"),
        ("{find: [[card]]}", "must be text"),
        ("{find: card, on: [outputs]}", "Did you mean 'output'"),
        ("{find: card, action: deny}", "Expected one of: ask, block, redact"),
        ("{find: card, role: boss}", "needs `action: ask`"),
        ("{find: card, threshold: 0.5}", "does not go with `find`"),
        ("{find: card, tools: [sned]}", "Did you mean 'send'"),
        ("{find: card, tools: send, on: input}", "has no effect"),
        ("{untrusted: read}", "Expected one of: send"),
        ("{words: ['!!']}", "no letter or digit"),
        ("{words: ['']}", "needs a text"),
        ("{patterns: ['(?<=a)b']}", "no RE2 pattern"),
        ("{patterns: ['a*']}", "matches the empty text"),
        ("{topics: [medicine]}", "example sentences"),
        ("{moderate: [hat]}", "Did you mean 'hate'"),
        ("{moderate: hate, threshold: nan}", "above 0"),
        ("{moderate: hate, threshold: 60%}", "above 0"),
        ("{grounded: ids, on: input}", "cannot be 'input'"),
    ],
)
def test_a_wrong_entry_is_refused_with_its_line(text, said):
    with pytest.raises(PolicyError, match=r"^<policy>:6: ") as raised:
        guard(text)
    assert said in str(raised.value)


def test_an_item_is_blamed_on_its_own_line():
    with pytest.raises(PolicyError, match=":9: "):
        guard("\n    find:\n      - card\n      - ibna")


def test_errors_key():
    tools = policy("tools:\n  a: {errors: doubt}\n  b: {}").tools
    assert (tools["a"].errors, tools["b"].errors) == ("doubt", "failed")
    with pytest.raises(PolicyError, match="Did you mean 'doubt'"):
        policy("tools:\n  a: {errors: doubts}")
