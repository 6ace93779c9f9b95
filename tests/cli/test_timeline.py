import io

from rich.console import Console

from endstop import Outcome, Pending, ToolResult, Why, events
from endstop.cli.timeline import Timeline, command, print_outcome
from endstop.core.messages import assistant
from endstop.core.model import Reply


def shown(*happenings, outcome=None, **options):
    timeline = Timeline(console=Console(file=io.StringIO()), **options)
    for event in happenings:
        timeline(event)
    if outcome:
        print_outcome(outcome, timeline)
    return timeline.console.file.getvalue()


def replied(text, id="1"):
    return events.Replied(id, Reply(assistant(text)))


def test_streamed_text_reads_as_a_whole_reply_does():
    text = "One\n\ntwo three"
    pieces = [events.TextDelta("1", letter) for letter in text]
    assert shown(*pieces, replied(text)) == shown(replied(text)) == "│ One\n│ \n│ two three\n"


def test_parallel_replies_and_retries_get_lines_of_their_own():
    first, second = events.TextDelta("1", "a"), events.TextDelta("2", "b")
    lines = shown(first, second, events.Retried("1", "cut", 1), events.Retried("2", "gone"), replied("c")).splitlines()
    assert lines == ["│ a", "│ b", "  ↻ trying again in 1.0 s: cut", "  ↻ giving up: gone", "│ c"]


def test_text_from_a_model_or_a_tool_cannot_pass_for_a_decision_or_drive_the_terminal():
    forged = "x\n  ✓ a1 approved by ada\r\x1b[2J[red]\u202e\ud800"
    text = shown(
        replied(forged),
        events.Proposed("2", forged, {forged: forged}),
        events.Returned("2", ToolResult("t", value=forged)),
    )
    assert not [line for line in text.split("\n") if line.startswith("  ✓ a1")]
    assert not set(text) & set("\r\x1b\u202e\ud800")
    assert "[red]" in text


def test_a_long_result_is_cut_but_what_a_person_must_approve_is_not():
    long = "a" * 5000 + "END"
    result = events.Returned("1", ToolResult("t", value=long))
    assert "(5,003 characters)" in shown(result)
    assert "END" in shown(result, full=True)
    pending = Pending("r", "a1", "approval", "manager", tool="send", args={"body": long})
    assert "END" in shown(outcome=Outcome("r", Why.AWAITING_APPROVAL, pending=(pending,)))


def test_a_typed_value_is_printed_as_json():
    assert '{"total":3}' in shown(replied("Here it is."), outcome=Outcome("r", Why.DONE, {"total": 3}))


def test_advice_leaves_out_a_databases_password():
    for rest in (":s3%40cret@db:5432/runs", "@db:5432/runs?password=s3cret", "@db:5432/runs?sslpassword=s3cret"):
        advice = command("runs", "list", journal=f"postgresql://ada{rest}")
        assert "ada@db:5432/runs" in advice
        assert "cret" not in advice


def test_unknown_events_are_ignored():
    assert shown(object(), events.Synced({})) == ""


def test_what_becomes_of_calls_in_parallel_is_shown_under_each():
    calls = [events.Proposed(id, "pay", {"to": to}) for id, to in [("1", "ada"), ("2", "bob")]]
    lines = shown(*calls, events.Returned("1", ToolResult("pay", value="paid"))).splitlines()
    assert lines[2:] == ['↳ pay(to="ada")', "  ✓ pay: paid"]
