"""What `commands` lists. Every command here is only text: nothing runs it."""

import pytest

from endstop.policy.shell import parse_commands
from endstop.policy.values import Unevaluable
from tests.policy.helpers import attempt, machine, one_rule

PUSHES = [
    "git push", "/usr/bin/git push", "a\n\\git push", "gi\\\nt 'pu'sh", "git >log push", "A=1 git push &", "! git push",
    "(a; git push) | b", "echo `git push`", 'echo "${x:-$(git push)}"', "diff <(git push) a", "x=$(git push)",
    "while a; do git push; done", "f() { git push; }", "sudo -u a -E B=1 git push", "env -i -- git push",
    "timeout -k 1 5 nice -n 2 nohup git push", "xargs -n1 -i git push", "find . -exec git push \\;",
    "sh -euo pipefail -c 'git push'", "bash -lc \"sh -c 'git push'\"", "eval git push", "su a -c 'git push'",
    "bash <<'E'\ngit push\nE", "cat <<E | sh\ngit push\nE", "cat <<E\n  $(git push)\nE", "sh <<<'git push'",
    "echo git push | sh", "trap 'git push' EXIT", "watch -n 1 git push", "flock f git push", "a == # b \\\ngit push",
    "$'\\x67it' push", "cat <<A <<B\nA\nB\ngit push", "time { git push; }",
]  # fmt: skip
DATA = [
    "echo git push", "a # git push", "a '$(git push)'", 'a "\\$(git push)"', "cat <<'E'\n$(git push)\nE",
    "cat <<E\n E\ngit push\nE", "command -v git push", "python - <<E\ngit push\nE", "a \\\ngit push",
]  # fmt: skip
LITERAL = [
    "a 'b*' \\$c {} '$d' ~/e x$ @{u} [",
    "[ -f a ] && b 2>&1 >/dev/null",
    "cat >f <<E\n$HOME\nE",
    "sh script.sh",
    "",
]
NOT_LITERAL = [
    "$a", 'a "$b"', "a b?", "a [bc]", "a {b,c}", "a {1..3}", "a >$b", "A=$b c", "a `b`", "a | xargs b", "a | sh", "sh",
    'sh -c "$a"', "sudo --new-option a b", "a='b[$(c)]'", "((a))", "a 'b", "a\r\nb", "a\0b", "cat <<E\nb", "coproc a",
]  # fmt: skip


def pushes(text):
    return any(each.program == "git" and each.args[:1] == ("push",) for each in parse_commands(text))


def test_a_command_is_found_wherever_a_shell_would_run_it_and_nowhere_else():
    assert [text for text in PUSHES if not pushes(text)] == []
    assert [text for text in DATA if pushes(text) or not all(each.parsed for each in parse_commands(text))] == []


def test_a_command_is_literal_only_if_its_text_decides_what_runs():
    assert [text for text in LITERAL + NOT_LITERAL if all(each.literal for each in parse_commands(text))] == LITERAL


def test_text_that_does_not_parse_is_one_command_with_no_program():
    (only,) = parse_commands("ls; echo 'open")
    assert (only.program, only.literal, only.parsed) == ("", False, False)


def test_subshells_and_unknown_words_are_told_apart():
    inside, after = parse_commands("(cd a); rm *.o $b")
    assert (inside.scope, after.scope, after.unknown) == ((1,), (), {"$b"})


def test_rules_see_each_field():
    rule = """commands(args.x)[1] == {"program": "b", "path": "./b", "args": ["-rf", "--k=v", "--", "-n"],
        "flags": ["-r", "-f", "--k"], "reads": ["i"], "writes": ["o", "e"], "upstream": ["a"], "literal": True,
        "env": ["K=1"], "parsed": True}"""
    text = "a | K=1 ./b -rf <i --k=v >o -- -n 2>>e 3>&1"
    assert machine(one_rule(rule, x="str")).check(attempt("t", x=text)).decision == "allow"


@pytest.mark.parametrize("text", ["a" * 200_000, "a;" * 1001, "$(" * 200 + "a" + ")" * 200, "eval " * 200], ids=len)
def test_a_text_past_the_limits_cannot_be_evaluated(text):
    with pytest.raises(Unevaluable):
        parse_commands(text)
