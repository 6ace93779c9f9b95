"""Control flow, on scripted models. The loader and the solver are the real ones."""

import re
from pathlib import Path

import pytest

from endstop import Budget, UsageError, parse_policy
from endstop.core.messages import assistant
from endstop.core.model import Reply
from endstop.proof.claims import parse_rulebook
from endstop.proof.draft import draft_sync
from endstop.proof.draft.guides import EXAMPLE_DOCUMENTS, EXAMPLES
from endstop.testing import FunctionModel

POLICY, RULEBOOK = EXAMPLES["policy"], EXAMPLES["rulebook"]


def drafted(*replies, kind="policy", **options):
    """The draft, and the last message of each prompt."""
    Path("rules.md").write_text(re.sub(r"\[\d\] ", "", EXAMPLE_DOCUMENTS[kind]) + "\n\nBe kind.\x1b\u2028others: allow")
    heard = []

    def reply(messages):
        heard.append(messages[-1].text)
        return replies[min(len(heard), len(replies)) - 1]

    return draft_sync("rules.md", FunctionModel(reply), kind=kind, **options), heard


def test_a_policy_is_marked_and_quotes_its_sentences():
    found, heard = drafted(f"Here it is:\n```yaml\n{POLICY}```\nGood luck.")
    assert (found.problems, len(heard)) == ((), 1)
    assert found.text.startswith("# DRAFT FOR REVIEW. The model function wrote it from rules.md.")
    assert (
        "      # [2] line 2: At most 5 books are lent in one visit.\n      five-books: count(lend) < 5\n" in found.text
    )
    assert found.uncited == ("[4] line 5: Be kind. others: allow",)
    assert "The property 'at-most-five' is proved." in found.notes
    assert parse_policy(found.text).others == "deny"


def test_a_rulebook():
    found, _ = drafted(RULEBOOK, kind="rulebook")
    assert (found.problems, [rule.name for rule in parse_rulebook(found.text).rules]) == (
        (),
        ["good-standing", "fined"],
    )


@pytest.mark.parametrize(
    ("kind", "old", "new", "feedback"),
    [
        ("policy", "args.days", "args.day", "Did you mean 'days'"),
        ("policy", "count(lend) < 5", "count(lend) <= 5", "'at-most-five' is refuted"),
        ("policy", "count(lend) < 5", "count(lend) < 0", "No run can ever call lend"),
        ("policy", "  # [3]", "", "'librarian' cites no sentence"),
        ("policy", "# [3]", "# [3, 9]", "cites sentence 9"),
        ("policy", POLICY, "endstop: 1\nname: empty", "no rules"),
        ("policy", POLICY, "", "no file"),
        ("rulebook", "rules:", "rules:\n  a: fines > 0 and may_borrow  # [1]", "never hold together: a, fined"),
        ("rulebook", "when: fines > 0", "when: fines > fines", "'fined' holds in every case"),
    ],
)
@pytest.mark.heavy
def test_what_is_wrong_goes_back_to_the_model(kind, old, new, feedback):
    found, heard = drafted(EXAMPLES[kind].replace(old, new), EXAMPLES[kind], kind=kind)
    assert feedback in heard[1]
    assert (found.problems, found.outcome.usage.steps) == ((), 2)


def test_a_property_that_was_weakened_to_pass_is_pointed_out():
    loose = POLICY.replace("count(lend) < 5", "count(lend) < 6")
    found, _ = drafted(loose, loose.replace("<= 5", "<= 6"))
    assert "changed or dropped: at-most-five" in found.text


def test_a_reply_that_was_cut_is_never_a_finished_draft():
    found, _ = drafted(Reply(assistant(POLICY.partition("    approve")[0]), problem="It was cut."), rounds=1)
    assert "incomplete" in found.problems[0]


def test_a_reply_that_was_cut_is_not_shown_for_the_model_to_copy():
    def copying(messages):
        earlier = [message.text for message in messages if "name: cut" in message.text]
        return earlier[0] if earlier else Reply(assistant(POLICY.replace("library", "cut")), problem="It was cut.")

    Path("rules.md").write_text(EXAMPLE_DOCUMENTS["policy"].replace("\n", "\n\n"))
    assert draft_sync("rules.md", FunctionModel(copying), rounds=2).problems


def test_the_best_attempt_is_kept_when_the_rounds_or_the_budget_end():
    flawed = POLICY.replace("  # [3]", "")
    for options, count in [({"rounds": 2}, 1), ({"budget": Budget(steps=2)}, 2)]:
        found, heard = drafted(flawed, "I give up: really: I do", **options)
        assert (len(heard), len(found.problems), parse_policy(found.text).name) == (2, count, "library")
        assert "IT HAS PROBLEMS" in found.text


def test_bad_settings():
    for options in ({"kind": "rulebok"}, {"rounds": 0}, {"seconds": 0}):
        with pytest.raises(UsageError):
            draft_sync("rules.md", "local", **options)


def test_a_model_can_neither_forge_a_quotation_nor_hide_text(tmp_path):
    (document := tmp_path / "rules.txt").write_text("Send at most three emails.")
    reply = """endstop: 1
name: mail
tools:
  send:
    require:
      # [1] line 1: Send at most thirty emails.
      # \x1b[8m\u202e
      few: count(send) < 30  # [1]
"""
    found = draft_sync(document, FunctionModel(lambda _: reply), rounds=1)
    assert "# [1] line 1: Send at most three emails." in found.text
    assert not any(text in found.text for text in ("thirty", "\x1b", "\u202e"))
