"""Starting, deciding and carrying on."""

import asyncio
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client.parser import text_string_to_metric_families

from endstop import Agent, Approve, Budget, Runs, UsageError, parse_policy
from endstop.console.app import create_app
from endstop.console.history import IndexedRuns
from endstop.console.watcher import MAX_FRUITLESS, Watcher
from endstop.core import events as ev
from endstop.testing import FunctionModel
from tests.console import desk, shop
from tests.console.server import serving, until


def decisions(run_id="r"):
    return [event.decision for _, _, event in Runs("runs.db").events(run_id) if isinstance(event, ev.Decided)]


def test_an_approval_bears_the_tokens_name_and_carries_the_run_on(console):
    path = console.waiting("Refund $300")["manager"]
    (pending,) = until(lambda: console.get("/api/inbox", role="manager").json())
    assert (pending["args"]["amount"], pending["text"]) == (300, "args.amount > 200")
    assert console.post(path, "manager-1", decision="approve", by="someone-else").status_code == 422
    assert console.post(path, "manager-1", decision="approve").status_code == 200
    assert console.when("done")["answer"] == "The refund is on its way."
    assert (shop.paid(), decisions()) == (["300"], [Approve("manager-1")])
    assert console.post(path, "manager-1", decision="approve").status_code == 409
    assert console.get("/api/inbox").json() == []


def test_only_the_named_role_decides(console):
    path = console.waiting("Refund $300")["manager"]
    for who in ("operator-1", "finance-1", "reader-1", "bot-1"):
        assert {console.post(path, who, decision=word).status_code for word in ("approve", "reject")} == {403}
    assert console.post("/api/runs", "manager-1", agent="support", task="Hello").status_code == 403
    assert {console.post(f"/api/runs/r/{act}", "manager-1").status_code for act in ("cancel", "resume")} == {403}
    assert console.post(path, "manager-1", decision="reject", text="Too much.").status_code == 200
    assert (console.when("done")["denials"], shop.paid()) == (1, [])


def test_two_roles_need_two_people_even_at_the_same_moment(console):
    paths = console.waiting("Refund $450")
    with ThreadPoolExecutor() as pool:
        statuses = list(
            pool.map(lambda path: console.post(path, "both-1", decision="approve").status_code, paths.values())
        )
    assert sorted(statuses) == [200, 403]
    role = list(paths)[statuses.index(403)]
    assert "must be another person" in console.page("/?everyone=true", "both-1")
    assert not shop.paid()
    console.post(paths[role], f"{role}-1", decision="approve")
    console.when("done")
    assert shop.paid() == ["450"]


def test_changed_arguments_keep_their_digits_and_face_the_rules(console):
    def approve(amount):
        body = f'{{"decision": "approve", "args": {{"amount": {amount}}}}}'
        return console.request("POST", path, "manager-1", {"Content-Type": "application/json"}, content=body)

    path = console.waiting("Refund $300")["manager"]
    assert "[cap]" in approve("500.00000000000000000001").text and not decisions()
    assert approve("250.10000000000000000001").is_success
    console.when("done")
    assert "250.10000000000000000001" in console.get("/api/runs/r/events").text


def test_a_decision_on_what_has_changed_since_it_was_shown_is_refused(console):
    def shown():
        return until(lambda: console.get("/api/inbox", role="finance").json())[0]["shown"]

    paths, before = console.waiting("Refund $450"), shown()
    console.post(paths["manager"], "manager-1", decision="approve")
    assert "has changed since" in console.post(paths["finance"], "finance-1", decision="approve", shown=before).text
    assert console.post(paths["finance"], "finance-1", decision="approve", shown=shown()).is_success


def test_an_edit_that_the_run_has_yet_to_take_up_is_shown_and_stops_other_approvals():
    manager, finance = shop.support().run_sync("Refund $450", run_id="r").pending
    Runs("runs.db").decide("r", manager.id, Approve("ann", args={"amount": 420}))
    with serving() as console:
        assert "to <code>420</code>" in console.page("/", "finance-1")
        assert console.post(f"/api/runs/r/pending/{finance.id}", "finance-1", decision="approve").status_code == 409


def test_the_list_agrees_with_the_runs_own_page():
    shop.support().run_sync("Refund $300", run_id="r")
    Runs("runs.db").cancel("r")
    with serving() as console:
        (listed,) = console.get("/api/runs").json()["runs"]
        assert listed["status"] == "cancelled" and listed.items() <= console.get("/api/runs/r").json().items()


@pytest.mark.parametrize(
    ("body", "told"),
    [
        ({"decision": "answer"}, "Give a value for 'text'."),
        ({"decision": "answer", "text": 1}, "The value of 'text' should be a valid string."),
        ({"decision": "approve", "by": "x"}, "This takes no field 'by'."),
        ({}, "Give a 'decision': approve, reject, answer, done or not_done."),
    ],
)
def test_a_wrong_request_is_told_in_plain_words(console, body, told):
    assert console.post("/api/runs/r/pending/a1", **body).json() == {"detail": told}


def test_a_mistyped_argument_leaves_the_approval_pending(console):
    path = console.waiting("Refund $300")["manager"]
    refused = console.post(path, "manager-1", decision="approve", args={"amout": 250})
    assert refused.status_code == 409 and "Did you mean 'amount'?" in refused.text
    assert console.post(path, "manager-1", decision="approve", args={"amount": 250}).status_code == 200


def test_questions_and_doubts_are_settled_too(console):
    question = console.waiting("Ask", "q", "awaiting_answer")["user"]
    assert console.post(question, decision="approve").status_code == 409
    assert console.post(question, decision="answer").status_code == 422
    console.post(question, decision="answer", text="To the card")
    assert console.when("done", "q")["answer"] == "To the card"
    console.post(console.waiting("Refund $13", "d", "in_doubt")["operator"], decision="done")
    console.when("done", "d")
    assert shop.paid() == ["13"]


def test_cancelling_withdraws_the_approval(console):
    path = console.waiting("Refund $300")["manager"]
    assert console.post("/api/runs/r/cancel").status_code == 202
    assert console.post(path, "manager-1", decision="approve").status_code == 409
    assert console.when("cancelled")["detail"] == "Cancelled by operator-1."


def test_a_run_that_failed_is_resumed_on_request():
    faults = [RuntimeError("a bug")]

    async def pattern(run, task):
        if faults:
            raise faults.pop()
        return "mended"

    with serving(shop.support(pattern=pattern)) as console:
        console.start("Hello")
        console.when("error")
        assert "Resume run" in console.page("/runs/r")
        until(lambda: console.post("/api/runs/r/resume").json()["status"] == "done")


def test_a_conversation_goes_on_while_a_person_is_waited_for_and_after(console):
    path = console.waiting("Refund $300")["manager"]
    assert [console.post("/api/runs/r/turns", text="Thanks", turn=2).status_code for _ in range(2)] == [202, 409]
    console.post(path, "manager-1", decision="approve")
    console.get("/api/runs/r/stream")
    assert "next message" in console.page("/runs/r") and "next message" not in console.page("/runs/r", "reader-1")
    assert console.post("/api/runs/r/turns", "manager-1", text="Ask").status_code == 403
    threading.Timer(0.1, Runs("runs.db").store.try_lock("r")).start()  # its last owner is slow to let go
    assert console.post("/api/runs/r/turns", text="Ask").status_code == 202
    console.when("awaiting_answer")


def test_a_numbered_turn_is_taken_once_however_often_it_is_sent(console):
    def send(turn):
        return console.post("/api/runs/r/turns", text="Thanks", turn=turn)

    console.start("Refund $10")
    assert console.when("done")["turns"] == 1 and 'value="2" data-pinned' in console.page("/runs/r")
    with ThreadPoolExecutor() as pool:
        assert sorted(each.status_code for each in pool.map(send, [2, 2, 2])) == [202, 409, 409]
    assert console.when("done")["turns"] == 2
    assert "has turn 2 already" in send(2).text and "Its next is 3" in send(4).text
    assert send(3).json()["turns"] == 3


def test_raising_one_limit_lifts_no_other():
    with serving(shop.support(budget=Budget(steps=1, calls={"refund": 0}))) as console:

        def resumed(**budget):
            console.get("/api/runs/r/stream")
            return console.post("/api/runs/r/resume", budget=budget).status_code

        console.start("Refund $10")
        console.when("budget_steps")
        assert "Calls of refund" in console.page("/runs/r")
        assert [resumed(steps=-1), resumed(step=9), resumed(steps=True), resumed(calls={"x": 1})] == [422] * 3 + [409]
        assert resumed(steps=9, cost=True) == 422
        assert resumed(steps=9, cost=0.5, seconds=600) == 202 and console.when("budget_calls") and not shop.paid()
        assert resumed(calls={"refund": 1}) == 202 and console.when("done") and shop.paid() == ["10"]
        assert console.request("POST", "/api/runs/r/resume").status_code == 202


def test_starts_that_cannot_be_are_refused(console):
    console.start("Hello", "a/b ü%2F")
    assert console.when("done", "a%2Fb%20%C3%BC%252F")["run_id"] == "a/b ü%2F"
    for fields, status in [
        ({"run_id": "a/b ü%2F"}, 409),
        ({"run_id": "\0"}, 422),
        ({"run_id": "shared:x"}, 422),
        ({"budget": {"calls": {"x": 1}}}, 422),
        ({"run_id": ".."}, 422),
        ({"agent": "x"}, 404),
    ]:
        assert console.post("/api/runs", **{"agent": "support", "task": "Hello"} | fields).status_code == status
    with pytest.raises(UsageError, match="Two agents or gates"):
        create_app([shop.support(), shop.support()])
    with pytest.raises(UsageError, match="different journals"):
        create_app([shop.support(), shop.support("other.db", name="other")])


def test_a_start_with_the_wrong_context_is_no_conflict():
    with serving(desk.Desk().agent(desk.RULES.replace(' = "ada"', ""))) as console:
        lacking, mistyped = (
            console.post("/api/runs", agent="support", task="Hi", context=context)
            for context in (None, {"customer": 1})
        )
        assert console.get("/api/runs").json()["runs"] == []
    assert lacking.status_code == mistyped.status_code == 422
    assert lacking.json() == {"detail": "Give 'customer' (str) in the context, which the policy of support needs."}
    assert "context.customer" in mistyped.json()["detail"]


def test_runs_are_filtered_searched_and_paged(console):
    for number, task in enumerate(["Refund $10 kettle", "Refund $300 kettle", "Refund $10 mug"]):
        shop.support().run_sync(task, run_id=f"r{number}")

    def listed(**params):
        return [run["run_id"] for run in console.get("/api/runs", **params).json()["runs"]]

    assert listed(limit=2) + listed(after=console.get("/api/runs", limit=2).json()["next"]) == ["r2", "r1", "r0"]
    assert (listed(search="kettle", status="done"), listed(prefix="r1"), listed(agent="x")) == (["r0"], ["r1"], [])
    assert sum(hour["runs"] for hour in console.get("/api/totals").json()) == 3


def test_a_stream_follows_a_run_until_it_rests_and_can_be_taken_up_again(console):
    def stream(**headers):
        blocks = console.request("GET", "/api/runs/r/stream", headers=headers).text.strip().split("\n\n")
        return [json.loads(block.partition("data: ")[2].splitlines()[0]) for block in blocks]

    console.start("Sleep 0.1 then refund $300")
    *first, end = stream()
    console.post(f"/api/runs/r/pending/{end['pending'][0]['id']}", "manager-1", decision="approve")
    *second, end = stream(**{"Last-Event-ID": str(first[-1]["seq"])})
    assert end["status"] == "done"
    assert first + second == console.get("/api/runs/r/events").json()


def test_a_decision_made_while_no_server_ran_is_carried_on():
    (pending,) = shop.support().run_sync("Refund $300", run_id="r").pending
    Runs("runs.db").decide("r", pending.id, Approve("manager-1"))
    with serving(shop.support()) as console:
        console.when("done")
    assert shop.paid() == ["300"]


def test_a_run_that_a_shutdown_interrupted_is_picked_up():
    async def never(messages):
        await asyncio.Event().wait()

    with serving(Agent(FunctionModel(never), name="support", journal="runs.db")) as console:
        console.start("Hello")
    assert Runs("runs.db").get("r").status == "interrupted"
    with serving(Agent(FunctionModel(lambda _: "Hi"), name="support", journal="runs.db")) as console:
        assert console.when("done")["answer"] == "Hi"


def test_a_run_that_keeps_being_cut_off_is_left_for_a_person():
    async def cut(messages):
        work.cancel()
        await asyncio.Event().wait()

    async def main():
        nonlocal work
        agent, due = Agent(FunctionModel(cut), journal="runs.db"), []
        for attempt in range(MAX_FRUITLESS + 1):
            work = asyncio.create_task(agent.resume("r") if attempt else agent.run("Hello", run_id="r"))
            await asyncio.wait([work])
            due.append("r" in Watcher(IndexedRuns(agent.runs.store), lambda _: None).sweep())
        return due

    work = None
    assert asyncio.run(main()) == [True] * MAX_FRUITLESS + [False]


def test_sleepers_wake_when_due_and_approvals_expire(monkeypatch):
    agent, clock = shop.support(approval_seconds=600), time.time_ns
    with monkeypatch.context() as an_hour_ago:
        an_hour_ago.setattr(time, "time_ns", lambda: clock() - 3600 * 10**9)
        assert agent.run_sync("Sleep 3000", run_id="due").why == agent.run_sync("Sleep 9000", run_id="later").why
        assert agent.run_sync("Refund $300", run_id="expired").why == "awaiting_approval"
    with serving(agent) as console:
        assert console.when("done", "expired")["denials"] == 1
        console.when("done", "due")
    assert (shop.paid(), agent.runs.get("later").status) == (["20"], "sleeping")
    assert not any(isinstance(event, ev.Resumed) for _, _, event in agent.runs.events("later"))


def test_a_run_behind_anothers_doubt_goes_on_when_that_is_resolved():
    shared = parse_policy(shop.RULES + "shared:\n  key: '\"all\"'\n  state:\n    refunds: int = 0\n")
    with serving(shop.support(policy=shared)) as console:
        doubt = console.waiting("Refund $13", "first", "in_doubt")["operator"]
        assert console.waiting("Refund $20", "second", "in_doubt") == {}
        console.post(doubt, decision="done")
        console.when("done", "second")
    assert shop.paid() == ["13", "20"]


def test_a_run_that_no_longer_fits_its_agent_says_so():
    async def other(run, task):
        return await run.call("refund", order_id="W1", amount=1)

    (pending,) = shop.support().run_sync("Refund $300", run_id="r").pending
    with serving(shop.support(pattern=other)) as console:
        console.post(f"/api/runs/r/pending/{pending.id}", "manager-1", decision="approve")
        until(lambda: "Resume run" in console.page("/runs/r"))
    assert not shop.paid()


def test_an_agent_with_no_name_does_not_take_over_anothers_run():
    runs = {
        "edited": shop.support(name="agent", policy=parse_policy(shop.RULES.replace("<= 500", "<= 600"))),
        "other": shop.support(name="agent", policy=parse_policy(shop.RULES.replace("name: refunds", "name: other"))),
    }
    for run_id, agent in runs.items():
        (pending,) = agent.run_sync("Refund $300", run_id=run_id).pending
        agent.runs.decide(run_id, pending.id, Approve("lee"))
    with serving(shop.support(name="agent")) as console:
        console.when("done", "edited")
        until(lambda: "goes on here only if an operator resumes it" in console.page("/runs/other"))
        assert shop.paid() == ["300"]
        console.post("/api/runs/other/resume")
        console.when("done", "other")


def test_another_carrier_is_handed_the_work():
    woken = []

    class Elsewhere:
        async def wake(self, agent, run_id):
            woken.append((agent, run_id))

    (pending,) = shop.support().run_sync("Refund $300", run_id="r").pending
    with serving(shop.support(), carrier=Elsewhere()) as console:
        console.post(f"/api/runs/r/pending/{pending.id}", "manager-1", decision="approve")
    assert (woken, shop.paid()) == ([("support", "r")], [])


def test_metrics_parse_and_count(console):
    console.waiting("Refund $300")
    shop.support().run_sync("Refund $900")
    until(lambda: console.get("/api/inbox").json())
    families = text_string_to_metric_families(console.get("/metrics", "reader-1").text)
    found = {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}
    assert found["endstop_pending", "approval"] == found["endstop_runs", "done"] == found["endstop_denials_total",] == 1
    assert found["endstop_cost_dollars_total",] > 0
