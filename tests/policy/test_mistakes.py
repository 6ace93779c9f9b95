"""Rules that are well typed, and would silently stop nothing."""

import json

import pytest

from endstop import PolicyError
from endstop.policy import restore_policy
from tests.support import policy

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def with_rule(check):
    return policy(
        f"""
        types:
          Place: {{host: str, path: str, port: int | None, scheme: str}}
        tools:
          go:
            args: {{text: str, place: Place}}
            require:
              rule: {json.dumps(check)}
        """
    )


def each_command(check):
    return f"not any({check} for c in commands(args.text))"


@pytest.mark.parametrize(
    ("check", "message"),
    [
        *(
            (f"url(args.text).host != {host!r}", "`host` is never")
            for host in (
                "Example.com",
                "https://example.com",
                "example.com:80",
                "*.example.com",
                "example.com.",
                "é.fr",
            )
        ),
        ('url(args.text).host not in ["a.com", "b.com/x"]', "is never 'b.com/x'"),
        ('"HTTP" != url(args.text).scheme', "lower case"),
        (each_command('c.program == "/bin/rm"'), "base name"),
        (each_command('c.program in {"rm", "git push"}'), "never has 'git push'"),
        (each_command('"/usr/bin/curl" in c.upstream'), "base name"),
        *((each_command(f"{flag!r} in c.flags"), "-r and -f") for flag in ("-rf", "-delete", "force", "--level=9")),
    ],
)
def test_a_text_that_a_url_or_a_command_never_has_is_refused(check, message):
    with pytest.raises(PolicyError, match=f":9: .*{message}"):
        with_rule(check)


@pytest.mark.parametrize(
    ("check", "message"),
    [
        ('args.text.lower() != "CEO@example.com"', "Write 'ceo@example.com'"),
        ('args.text.lower() not in ["a", "B"]', "Write 'b'"),
        ('"DROP" not in args.text.lower()', "Write 'drop'"),
        ('not args.text.lower().endswith(".EXE")', "Write '.exe'"),
        ('args.text in ("kim@example.com")', "any part of that text"),
    ],
)
def test_a_doubtful_comparison_is_warned_of_but_not_once_it_is_stored(check, message):
    with pytest.warns(UserWarning, match=f":9: .*{message}"):
        loaded = with_rule(check)
    restore_policy(loaded.whole_text)


@pytest.mark.parametrize(
    "check",
    [
        'url(args.text).host in ["a-b.example.com", "::1", "127.0.0.1", ""] and url(args.text).scheme == "git+ssh"',
        '"EXAMPLE" in url(args.text).path or ".example." in url(args.text).host',
        each_command('c.program in ["", "["] or c.path == "/bin/rm" or "-delete" in c.args'),
        each_command('"-R" in c.flags or "--force" in c.flags'),
        'args.place.host == "Example.com"',
        'args.text[0] in "abc" and args.text in ("a", "b") and args.text.lower() == "straße 1"',
    ],
)
def test_a_comparison_that_can_hold_loads_in_silence(check):
    with_rule(check)


@pytest.mark.parametrize("name", ["Edit|Write", "mcp__.*", "get_?", "a, b", "send ", "[ab]*", "Bash(git push:*)"])
def test_another_syntax_of_patterns_is_warned_of_where_the_tool_could_run_without_its_rules(name):
    with pytest.warns(UserWarning, match="every character but"):
        policy(f"others: allow\ntools:\n  {name!r}: {{}}")


@pytest.mark.parametrize("name", ["github.*", "Get Weather", "Search (web)", "mcp__*__get-*", "a/b:c"])
def test_a_real_tools_name_loads_in_silence(name):
    policy(f"others: allow\ntools:\n  {name!r}: {{}}")


@pytest.mark.parametrize(
    ("check", "message"),
    [("len(args.text) < 1,000", "write 1_000"), ("now - now < 24h", r"hours\(n\)"), ("1 < 5 USD", r"comma\? Rules")],
)
def test_a_number_written_as_in_prose_is_explained(check, message):
    with pytest.raises(PolicyError, match=message):
        with_rule(check)
