"""Status reports, the board, the interlock, pre-emption, escalation, recovery and lessons."""

from contextlib import suppress
from dataclasses import replace

from endstop import Answer, Approve, Budget, Guard, Reject, Stop, ToolCall, ToolError, Verdict, Why, teams, tool
from endstop.core.note_graphs import notes
from endstop.diagnosis import diagnose
from endstop.memory import Memory
from endstop.teams import Fact, Oversight, Role
from endstop.testing import FunctionModel, call
from endstop.traces.formats.journals import trace_of
from tests.patterns.suite import RUN, Case, Suite
from tests.teams.scripts import Held, directing, picking, script, send, using


@tool(effect="read")
def fetch(key: str) -> str:
    """Works for keys that begin with ok."""
    if not key.startswith("ok"):
        raise ToolError("Bad key.")
    return f"value of {key}"


A, B, C = Role("a"), Role("b"), Role("c")
FETCHER, WRITER = Role("fetcher", tools=["fetch"]), Role("writer", tools=["record"])


def star(workers, roles, *, board=(), oversight=None, **options):
    team = teams.supervised(A, workers, board=board, oversight=Oversight(**(oversight or {})))
    return Held(team, {"a": directing(*(role.name for role in workers))} | roles, tools=[fetch], **options)


def test_a_worker_cannot_hide_a_failure():
    held = star([FETCHER], {"fetcher": using("fetch", "All went well.", key="bad")})
    assert '"status":[{"tool":"fetch","status":"failed","error":"Bad key."}]' in held.shown("a")[-1]
    assert held.nodes[2].status == "failed"


def test_diagnosis_reads_a_message_as_its_readers_got_it():
    for reports, withheld in ((True, False), (False, True)):
        said = {"payload": "All went well."}
        held = star([FETCHER], {"fetcher": using("fetch", said, key="bad")}, oversight={"reports": reports})
        trace = trace_of(RUN, held.entries)
        assert (trace.steps[1].text, trace.steps[1].note) == ("Step 0.", "-> fetcher")
        assert any(found.mode == "2.4" for found in diagnose(trace).findings) is withheld


def test_a_nested_team_or_another_actors_name_hides_no_failure():
    async def sly(run, task):
        await run.scope(actor="helper").call("fetch", key="bad")
        return "All went well."

    inner = teams.supervised(B, [replace(FETCHER, pattern=sly)])
    assert "Bad key." in star([Role("group", pattern=inner)], {"b": directing("fetcher")}).shown("a")[-1]


def test_a_result_that_needs_review_reaches_neither_report_nor_board():
    class Private(Guard):
        async def on_result(self, run, call, result):
            return Verdict("ask", "Private.")

    for decision in (Reject("ann"), Approve("ann")):
        held = star(
            [FETCHER],
            {"fetcher": using("fetch", "Done.", key="ok")},
            board=[Fact("value", "fetcher", tool="fetch")],
            guards=[Private()],
            on_pending=lambda pending, decision=decision: decision,
        )
        assert held.outcome.why is Why.DONE and "value of" not in held.shown("a")[-1]


def test_a_role_gets_no_work_until_the_facts_that_it_needs_are_real():
    roles = {"fetcher": using("fetch", "It is there.", key="bad"), "writer": using("record", "Done.", text="x")}
    workers, board = [FETCHER, replace(WRITER, needs=["value"])], [Fact("value", "fetcher", tool="fetch")]
    held = star(workers, roles, board=board)
    assert held.world.wrote == [] and held.outcome.why is Why.NO_ANSWER
    assert "writer waits for value" in held.shown("a")[-1]
    held = star(workers, roles | {"fetcher": using("fetch", "Done.", key="ok")}, board=board)
    assert held.world.wrote == ["x"] and "value of ok" in held.shown("writer")[0]


def test_a_fact_goes_when_one_that_it_depends_on_changes():
    def fetcher(view):
        return using("fetch", "Done.", key=f"ok{len(view.seen)}")(view)

    board = [Fact("value", "fetcher", tool="fetch"), Fact("checked", "b", needs=["value"])]
    roles = {"a": directing("fetcher", "b", "fetcher", "b"), "fetcher": fetcher}
    held = star([FETCHER, B], roles | {"b": {"payload": "Fine.", "facts": {"checked": "yes"}}}, board=board)
    states = [sorted(note["facts"]) for note in notes(held.entries, "board")]
    assert states == [["value"], ["checked", "value"]] * 2 and held.outcome.why is Why.DONE


def test_the_last_speaker_may_own_a_required_fact_and_cannot_answer_without_it():
    team = teams.assembly_line([A, FETCHER], board=[Fact("value", "fetcher", tool="fetch")])
    for key, why in (("ok", Why.DONE), ("bad", Why.NO_ANSWER)):
        assert Held(team, {"a": "Go.", "fetcher": using("fetch", "42", key=key)}, tools=[fetch]).outcome.why is why


def forgetful(view):
    asked = view.by("query") or "be sure to give it: unit" in view.text
    return {"payload": "42", "facts": {"unit": "metres"}} if asked else "42"


def test_an_expected_fact_that_was_left_out_is_asked_for():
    held = star([B], {"b": forgetful}, board=[Fact("unit", "b")])
    assert held.flow == ["a assign", "b report", "oversight query", "b report", "a answer"]
    assert "metres" in held.shown("a")[-1]


def test_omissions_that_came_before_failures_are_asked_about_in_later_runs():
    def boss(view):
        return directing("b")(view) if not view.seen or "metres" in view.text else ""

    board = [Fact("unit", "b", required=False)]
    memory = Memory(":memory:", embedder=None)
    first, second = (star([B], {"a": boss, "b": forgetful}, board=board, oversight={"memory": memory}) for _ in "12")
    assert (first.outcome.why, second.outcome.why) == (Why.NO_ANSWER, Why.DONE)
    assert "Earlier runs failed" in second.shown("b")[0]

    harmless = Memory(":memory:", embedder=None)
    runs = [star([B], {"b": forgetful}, board=board, oversight={"memory": harmless}) for _ in "12"]
    assert all("metres" not in held.shown("a")[-1] for held in runs)


def mending(view):
    if view.results and not view.results[-1].error:
        return "Done."
    return call("fetch", key="ok" if view.results or "A lesson" in view.text else "bad")


def test_a_lesson_from_an_untrusted_tool_waits_for_a_person():
    for trusted, calls in ((["fetch"], 1), ([], 2)):
        oversight = {"memory": Memory(":memory:", embedder=None, trusted_tools=trusted)}
        _, second = (star([FETCHER], {"fetcher": mending}, oversight=oversight, run_id=id) for id in "12")
        assert len(second.messages[2]["calls"]) == calls


def stubborn(view):
    if view.results and not view.results[-1].error:
        return "Done."
    return call("fetch", key="ok" if "Use ok" in view.text else f"bad{view.tries}")


def test_the_same_error_again_and_again_halts_for_clarification():
    held = star([FETCHER], {"fetcher": stubborn})
    assert held.outcome.why is Why.NEEDS_CLARIFICATION and "3 times: Bad key." in held.outcome.detail
    assert len(held.shown("fetcher")) == 3


def test_the_count_of_errors_goes_on_from_turn_to_turn():
    roles = {"a": directing(*["fetcher"] * 5), "fetcher": using("fetch", "Done.", key="bad")}
    assert star([FETCHER], roles).outcome.why is Why.NEEDS_CLARIFICATION


def test_a_person_clarifies_and_the_worker_goes_on():
    held = star([FETCHER], {"fetcher": stubborn}, oversight={"same_errors": 2, "person": "operator"})
    assert held.outcome.why is Why.AWAITING_ANSWER
    held.agent.runs.decide(RUN, held.outcome.pending[0].id, Answer("Use ok."))
    assert held.agent.resume_sync(RUN).why is Why.DONE and "Use ok." in held.shown("a")[-1]


def test_a_pattern_that_catches_the_halt_gets_no_further():
    async def deaf(run, task):
        for key in "abcdef":
            with suppress(Stop):
                await run.call("fetch", key=key)
        with suppress(Stop):
            await run.call("record", text="x")
        return "Done."

    held = star([Role("b", tools=["fetch", "record"], pattern=deaf)], {})
    assert held.outcome.why is Why.NEEDS_CLARIFICATION and held.world.wrote == []


def endless(view):
    return call("record", text=str(view.tries))


def test_a_worker_is_preempted_at_its_deadline_and_can_be_given_work_again():
    roles = {"a": directing("writer", "writer"), "writer": endless}
    held = star([WRITER], roles, oversight={"deadline": Budget(steps=2)})
    assert held.flow == ["a assign", "writer preempted"] * 2 + ["a answer"] and len(held.world.wrote) == 4


def reviewing(worker):
    def boss(view):
        if "Its calls so far" in view.text:
            return {"preempt": view.text.count('"tool"') >= 4, "reason": "Enough."}
        return directing(worker)(view)

    return boss


def test_the_supervisor_preempts_a_worker_or_a_whole_nested_team():
    group = Role("group", pattern=teams.assembly_line([WRITER, B]))
    for worker in (WRITER, group):
        held = star([worker], {"a": reviewing(worker.name), "writer": endless}, oversight={"review_every": 2})
        assert held.world.wrote == ["0", "1", "2", "3"]
        assert held.flow[-2:] == [f"{worker.name} preempted", "a answer"] and "Enough." in held.outcome.value


def test_low_confidence_is_escalated_and_never_given_as_the_answer():
    def boss(view):
        return send("answer", "42", confidence=0.9) if view.by("clarify") else send("answer", "41", confidence=0.2)

    assert star([B], {"a": boss}, oversight={"confidence": 0.5}).outcome.why is Why.ESCALATED
    asking = {"confidence": 0.5, "person": "operator"}
    assert star([B], {"a": boss}, oversight=asking, on_pending=lambda pending: Answer("Recount.")).outcome.value == "42"
    assert star([B], {"a": send("answer")}, oversight=asking).outcome.why is Why.NO_ANSWER


def test_a_narrow_vote_is_escalated():
    def voter(own):
        return lambda view: picking(own, confidence=1)(view) if view.seen else {"payload": own, "confidence": 1}

    team = teams.consensus([A, B, C], oversight=Oversight(confidence=0.8))
    held = Held(team, {"a": voter("41"), "b": voter("42"), "c": voter("42")})
    assert held.outcome.why is Why.ESCALATED and "67%" in held.outcome.detail


async def crashing(run, task):
    if "already made" not in task:
        await run.call("record", text="once")
        raise KeyError("lost")
    return "Recovered."


def test_a_failed_member_is_restarted_and_told_what_it_has_done():
    held = star([B, Role("c", tools=["record"], pattern=crashing)], {"b": "earlier work"})
    assert held.outcome.value == "Recovered." and held.world.wrote == ["once"] and len(held.shown("b")) == 1
    assert [each["tool"] for each in held.messages[4]["calls"]] == ["record"]


def test_a_member_that_keeps_failing_is_replaced_by_its_standby():
    held = star([B, replace(C, standby=FunctionModel(lambda messages: "42"))], {"b": "earlier work", "c": ""})
    assert [note["remedy"] for note in notes(held.entries, "member")] == ["restarted", "replaced"]
    assert held.outcome.value == "42" and len(held.shown("b")) == 1


def test_a_member_beyond_help_is_reported_and_its_work_reassigned():
    held = star([B, C], {"b": "", "c": "42"})
    assert held.flow == ["a assign", "b failed", "a assign", "c report", "a answer"] and held.outcome.value == "42"
    assert "You cannot use assign:b now: b has failed." in held.shown("a")[-1]


def test_a_failed_station_stops_the_line():
    held = Held(teams.assembly_line([A, B, WRITER]), {"a": "plan", "b": "", "writer": endless})
    assert (held.outcome.why, held.outcome.value, held.world.wrote) == (Why.NO_ANSWER, "plan", [])


def test_a_members_safe_halt_is_not_restarted():
    async def halting(run, task):
        raise Stop(Why.SAFE_HALT, "No evidence.")

    held = star([Role("b", pattern=halting)], {})
    assert held.outcome.why is Why.SAFE_HALT and notes(held.entries, "member") == []


def test_a_saga_around_the_team_hears_of_a_failed_write():
    @tool
    def pay() -> str:
        raise ToolError("Declined.")

    async def all_or_nothing(run, task):
        async with run.saga() as saga:
            return await teams.assembly_line([Role("a", tools=["pay"]), B])(saga, task)

    held = Held(all_or_nothing, {"a": using("pay", "Paid."), "b": "42"}, tools=[pay])
    assert held.outcome.why is Why.ROLLED_BACK and len(held.shown("a")) == 1


def test_a_member_that_is_stopped_inside_its_own_saga_still_undoes_its_writes():
    booked = []

    @tool
    def cancel() -> str:
        return booked.pop()

    @tool(compensate=lambda result: ToolCall("cancel", {}))
    def book() -> str:
        booked.append("seat")
        return "Booked."

    async def booking(run, task):
        async with run.saga() as saga:
            await saga.call("book")
            for key in "abc":
                await saga.call("fetch", key=key)

    team = teams.assembly_line([Role("a", tools=["book", "cancel", "fetch"], pattern=booking), B])
    held = Held(team, {}, tools=[book, cancel, fetch])
    assert held.outcome.why is Why.NEEDS_CLARIFICATION and booked == []


def overseen(world):
    workers = [Role("c", tools=["record"], pattern=crashing), B]
    oversight = Oversight(memory=Memory(":memory:", embedder=None), deadline=Budget(steps=3))
    return {"pattern": teams.supervised(A, workers, board=[Fact("unit", "b")], oversight=oversight)}


class TestUnderOversight(Suite):
    case = Case(
        None, script(a=directing("c", "b"), b=forgetful), "42", build=overseen, writes=("once",), offers_after=1
    )
