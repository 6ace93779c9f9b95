"""A run is read once, and what is shown of it does not depend on when it was first read."""

import re

import pytest

from endstop import Approve, Runs
from tests.console import desk
from tests.console.server import serving


def test_a_run_is_not_read_again_for_a_page_a_decision_or_a_turn(monkeypatch):
    (agent := desk.Desk().agent()).run_sync(" ".join(f"{order} $1" for order in range(8)), run_id="r")
    with serving(agent) as console:

        def turn(order):
            after = store.last("r")[-1].seq
            console.post("/api/runs/r/turns", text=f"Refund {order} $300")
            (pending,) = console.when("awaiting_approval")["pending"]
            assert "amount (300) is more than 200" in console.page("/runs/r")
            console.post(f"/api/runs/r/pending/{pending['id']}", "manager-1", decision="approve")
            assert console.when("done")["answer"] == "That is all done."
            assert all(
                f"R-{order}" in console.get(f"/api/runs/r/{it}", after=after).text for it in ("events", "stream")
            )
            return after

        store, starts = console.http.app.state.service.store, []
        turn(100)
        read = store.read
        monkeypatch.setattr(store, "read", lambda run, after=0: starts.append((run, after)) or read(run, after))
        assert turn(101) - 1 <= min(after for run, after in starts if run == "r")


@pytest.mark.heavy
def test_a_page_that_followed_its_run_is_that_of_a_new_server():
    def body(console):
        return re.sub(r"just now|\d+ min ago", "", console.page("/runs/r").partition("<main")[2])

    def check():
        with serving() as fresh:
            follower.tokens = fresh.tokens
            assert (page := body(follower)) == body(fresh)
        return page

    agent = desk.Desk().agent()
    first, _ = agent.run_sync("Refund 1 $300 and 2 $400", run_id="r").pending
    with serving() as follower:
        check()
        agent.runs.decide("r", first.id, Approve("lee", args={"amount": 250}))
        assert check().count("not yet taken up") == 1
        agent.resume_sync("r")
        agent.runs.cancel("r", by="max")
        assert check().count("approved by lee") == 1
        agent.resume_sync("r")
        assert "not yet taken up" not in check()
        Runs("runs.db").store.remove("r")
        desk.Desk().agent().run_sync("Hello again", run_id="r")
        assert "lee" not in check()
