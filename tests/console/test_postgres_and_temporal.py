"""The console on PostgreSQL, with its runs on a Temporal worker."""

import httpx2
import pytest

from tests import servers
from tests.console import shop
from tests.console.server import Console, issue, server, until

pytestmark = pytest.mark.heavy


@pytest.fixture
def database():
    pytest.importorskip("psycopg")
    yield from servers.for_fixture(servers.postgres)


@pytest.fixture
def temporal():
    pytest.importorskip("temporalio")
    yield from servers.for_fixture(servers.temporal)


def test_a_worker_does_the_work_and_a_decision_wakes_it(database, temporal):
    words = "--journal", (journal := database.new_database()), "--temporal", temporal.address
    with server(*words) as (url, printed, _), httpx2.Client(base_url=url, timeout=60) as http:
        console = Console(http, issue(journal))
        console.start("Refund $300 for the kettle")
        assert console.get("/api/runs/r").json()["status"] == "queued"
        assert "queued" in console.page("/runs/r")
        with servers.Workers("shop.py:agent", *words) as workers:
            workers.start()
            console.when("awaiting_approval")
            (pending,) = until(lambda: console.get("/api/inbox").json())
            console.post(f"/api/runs/r/pending/{pending['id']}", "manager-1", decision="approve")
            assert '"status":"done"' in console.get("/api/runs/r/stream").text
            sent = [console.post("/api/runs/r/turns", text="Thank you", turn=2) for _ in range(2)]
            assert sent[0].status_code == 202 and "has turn 2 already" in sent[1].text
            assert "Thank you" in console.get("/api/runs/r/stream").text
        assert "kettle" in console.page("/runs?q=kettle")
        assert all(console.page(path) for path in ("/", "/overview", "/metrics", "/runs?q=%00&agent=%00"))
    assert (shop.paid(), servers.PASSWORD in str(printed)) == (["300"], False)
