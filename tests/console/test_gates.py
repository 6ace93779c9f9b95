"""The gate over HTTP."""

from concurrent.futures import ThreadPoolExecutor

from endstop import Runs
from endstop.console.history import IndexedRuns
from endstop.console.watcher import Watcher
from tests.console import shop
from tests.console.server import serving, until
from tests.support import policy

PAY = policy("""
    tools:
      pay:
        effect: idempotent
        args: {amount: decimal}
        require: {cap: total(pay.amount) + args.amount <= 500}
        approve: {manager: args.amount > 200}
      look:
        effect: read
        returns: str
        ensure: {public: result != "private"}
    finish: {paid: called(pay)}
""")


class Caller:
    def __init__(self, console, gate="test", run_id="r"):
        self._console, self._path = console, f"/api/gates/{gate}/runs/{run_id}"

    def send(self, act, **body):
        response = self._console.post(f"{self._path}/{act}", "bot-1", **body)
        return response.json() if response.status_code == 200 else {"decision": response.status_code}

    def pay(self, key, amount):
        return self.send("ask", key=key, tool="pay", args={"amount": amount})["decision"]

    def report(self, key, **outcome):
        return self.send("report", key=key, **outcome)["decision"]


def test_a_call_is_allowed_once_and_counts_when_reported():
    with serving(gates=[PAY]) as console:
        bot = Caller(console)
        assert bot.send("finish")["decision"] == "deny"
        with ThreadPoolExecutor() as pool:
            assert sorted(pool.map(bot.pay, "aaa", [190] * 3)) == ["allow", "running", "running"]
        assert (bot.pay("a", 5), bot.report("b", value=1), bot.report("a")) == (409, 409, 422)
        assert bot.report("a", value="paid") == bot.report("a", value="other") == "done"
        assert bot.send("ask", key="a", tool="pay", args={"amount": 190})["value"] == "paid"
        assert (bot.pay("b", 200), bot.report("b", error="The card is closed.")) == ("allow", "done")
        assert (bot.pay("c", 199), bot.report("c", value=None)) == ("allow", "done")
        assert bot.send("ask", key="d", tool="pay", args={"amount": 150})["rules"] == ["cap"]
        assert bot.send("ask", key="e", tool="unlisted")["decision"] == "deny"
        assert bot.send("finish", answer="Paid.")["decision"] == "done"


def test_the_caller_runs_what_the_approver_left():
    with serving(gates=[PAY]) as console:
        bot = Caller(console)
        assert (bot.pay("a", 300), bot.report("a", value="paid")) == ("wait", 409)
        (pending,) = until(lambda: console.get("/api/inbox").json())
        console.post(f"/api/runs/r/pending/{pending['id']}", "manager-1", decision="approve", args={"amount": 250})
        assert bot.send("ask", key="a", tool="pay", args={"amount": 300})["args"] == {"amount": 250}


def test_a_result_that_breaks_a_rule_is_not_handed_back():
    with serving(gates=[PAY]) as console:
        bot = Caller(console)
        bot.send("ask", key="a", tool="look")
        ruling = bot.send("report", key="a", value="private")
        assert (ruling["decision"], ruling["value"], ruling["rules"]) == ("deny", None, ["public"])


def test_a_write_that_is_never_reported_is_in_doubt():
    with serving(gates=[PAY], report_seconds=0.05) as console:
        bot = Caller(console)
        assert bot.pay("a", 100) == "allow"
        (doubt,) = console.when("in_doubt")["pending"]
        assert bot.pay("a", 100) == bot.pay("b", 50) == bot.report("a", error="timed out") == "wait"
        console.post(f"/api/runs/r/pending/{doubt['id']}", decision="done", result="found in the ledger")
        until(lambda: console.get("/api/runs/r/events").json()[-1]["kind"] == "Returned")  # with no caller
        assert bot.send("ask", key="a", tool="pay", args={"amount": 100})["value"] == "found in the ledger"
        assert bot.pay("c", 100) == "wait"  # the same write under a new key needs a person


def test_a_report_after_a_wrong_resolution_is_told_how_to_count_without_a_second_write():
    with serving(gates=[PAY]) as console:
        assert Caller(console).pay("a", 200) == "allow"
    with serving(gates=[PAY]) as console:
        bot, (doubt,) = Caller(console), Runs("runs.db").get("r").pending
        console.post(f"/api/runs/r/pending/{doubt.id}", decision="not_done")
        until(lambda: console.get("/api/runs/r/events").json()[-1]["kind"] == "Released")
        refused = console.post("/api/gates/test/runs/r/report", "bot-1", key="a", value="paid")
        assert refused.status_code == 409 and "do not run it again" in refused.json()["detail"]
        assert (bot.pay("a", 200), bot.report("a", value="paid"), bot.pay("b", 301)) == ("allow", "done", "deny")


def test_a_report_reaches_the_server_after_a_restart():
    with serving(gates=[PAY]) as console:
        assert Caller(console).pay("a", 200) == "allow"
    assert [each.kind for each in Runs("runs.db").get("r").pending] == ["doubt"]
    with serving(gates=[PAY]) as console:
        assert Caller(console).report("a", value="paid") == "done"
        assert Caller(console).pay("b", 301) == "deny"


def test_a_call_behind_an_unreported_one_is_told_to_wait(monkeypatch):
    with serving(gates=[PAY]) as console:
        bot = Caller(console)
        assert bot.pay("a", 200) == "allow"
        with monkeypatch.context() as patch:
            patch.setattr("endstop.console.remote_gate.PATIENCE", 0.05)
            assert bot.pay("b", 199) == "wait"
        bot.report("a", value=None)
        assert bot.pay("b", 199) == "allow"


def test_a_run_stays_with_its_gate_and_only_gate_tokens_call():
    with serving(gates=[shop.POLICY, policy("others: allow\ntools: {}")]) as console:
        assert Caller(console, "refunds").pay("a", 1) == "deny"
        assert (Caller(console).pay("b", 1), Caller(console, run_id="new").pay("b", 1)) == (409, "allow")
        assert Caller(console, "absent").pay("a", 1) == 404
        assert console.post("/api/gates/test/runs/x/ask", key="a", tool="pay").status_code == 403


def test_the_gate_hears_the_user_fetches_facts_and_follows_patterns():
    rules = policy("""
        facts: {is_open: {args: {shop: str}, returns: bool}}
        tools:
          "get_*": {effect: read}
          pay: {args: {to: str}, require: {named: said(args.to), open: is_open(args.to)}}
    """)
    with serving(gates=[rules], facts={"is_open": lambda shop: shop != "Cobbler"}) as console:
        bot = Caller(console)
        assert bot.send("ask", key="a", tool="pay", args={"to": "Baker"})["rules"] == ["named"]
        assert bot.send("hear", text="Pay Baker and Cobbler.")["decision"] == "done"
        assert bot.send("ask", key="b", tool="pay", args={"to": "Cobbler"})["rules"] == ["open"]
        assert [bot.send("ask", key=key, tool=f"get_{key}")["decision"] for key in "cd"] == [
            "allow"
        ] * 2  # reads overlap
        assert [bot.report(key, value=1) for key in "cd"] == ["done"] * 2
        assert bot.send("ask", key="e", tool="pay", args={"to": "Baker"})["decision"] == "allow"
        assert Caller(console, run_id="other").send("ask", key="a", tool="get_ x")["decision"] == "deny"


def test_a_halted_write_waits_and_says_why():
    with serving(gates=[PAY]) as console:
        console.post("/api/halt", reason="Looking into it")
        ruling = Caller(console).send("ask", key="a", tool="pay", args={"amount": 1})
        assert (ruling["decision"], ruling["why"]) == ("wait", "writes_halted") and "Looking into" in ruling["text"]
        console.post("/api/unhalt")
        assert Caller(console).pay("a", 1) == "allow"


def test_a_run_is_not_read_again_for_each_call_and_its_approvals_are_still_seen(monkeypatch):
    monkeypatch.setattr("endstop.console.background.SWEEP_SECONDS", 1000)
    with serving(gates=[PAY]) as console:
        bot, watcher, reads = Caller(console), Watcher(IndexedRuns(Runs("runs.db").store), lambda _: None), []
        monkeypatch.setattr(watcher, "_read", lambda *given, read=watcher._read: reads.append(1) or read(*given))

        def pay_slowly(key, amount):
            assert bot.pay(key, amount) == "allow"
            watcher.sweep()
            bot.report(key, value="paid")
            watcher.sweep()

        watcher.sweep()
        pay_slowly("a", 1)
        assert (reads, bot.pay("b", 300)) == ([], "wait")
        assert bot.pay("c", 2) == "allow"  # so that the run's status does not show the approval
        watcher.sweep()
        bot.report("c", value="paid")
        pay_slowly("d", 3)
        assert (len(reads), [item.pending.args for item in watcher.items()]) == (1, [{"amount": 300}])
