import pytest

from endstop import PolicyError
from endstop.proof.claims import check_claim, parse_rulebook

HEAD = "rulebook: 1\nname: t\nfacts:\n  age: int\n"


def test_definitions_and_windows_line_endings():
    text = f"\ufeff{HEAD}conclusions:\n  ok: bool\ndefine:\n  over(n): age > n\nrules:\n  r: ok == over(17)\n"
    assert check_claim(parse_rulebook(text.replace("\n", "\r\n")), "ok", ["over(20)"]).rules == {"r": "ok == over(17)"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "rulebook: 1"),
        ("endstop: 1\nname: t", "This is a policy"),
        ("rulebook: 2\nname: t", "format 1, not '2'"),
        ("rulebook: 1", "needs a name"),
        (HEAD, "1 to 500 `rules`"),
        (HEAD + "rule:\n  r: age > 1", r":5: unknown key 'rule'.*Did you mean 'rules'"),
        (HEAD + "rules:\n  r: agee > 1", r":6: .*Did you mean 'age'"),
        (HEAD + "rules:\n  r: age + 1", "expected bool"),
        (HEAD + "rules:\n  r: {when: age > 1}", "needs a `check`"),
        (HEAD + "rules:\n  r: called(refund)", "unknown tool"),
        (HEAD + "rules:\n  r: now == now", "`now`"),
        (HEAD + "  rate: float\nrules:\n  r: age > 1", "Use `decimal`"),
        (HEAD + "  rate: {means: x}\nrules:\n  r: age > 1", "needs a `type`"),
        (HEAD + "conclusions:\n  age: bool\nrules:\n  r: age", "already declared on line 4"),
        (HEAD + "define:\n  a: a\nrules:\n  r: age > 1", "recurse"),
    ],
)
def test_a_bad_rulebook_is_refused_with_its_place(text, message):
    with pytest.raises(PolicyError, match=message):
        parse_rulebook(text)
