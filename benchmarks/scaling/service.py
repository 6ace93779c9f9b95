"""Rows for the HTTP service. It runs in this process, behind Starlette's test client, whose time counts too."""

from functools import partial

from starlette.testclient import TestClient

from benchmarks.scaling import desk
from benchmarks.scaling.desk import CHAT, CONTEXT, LONG, SHORT, WORDS
from benchmarks.scaling.measuring import row
from endstop.console import Tokens, create_app


def bearer(case, *roles):
    return {"Authorization": f"Bearer {Tokens(case.journal).add(roles[0], roles)}"}


def client(case, *agents):
    app = create_app(agents, gates=[case.policy], journal=case.journal)
    return TestClient(app, "http://127.0.0.1", headers=bearer(case, "operator", "manager"))


def post(http, path, headers=None, **body):
    return http.post(path, json=body, headers=headers).raise_for_status().json()


def through_gate(amount, case):
    def ask(key, tool, args):
        return post(http, f"/api/gates/desk/runs/{LONG}/ask", bot, key=key, tool=tool, args=args, context=CONTEXT)

    def calls():
        for tool, args in case.calls.pair(amount):
            if (ruling := ask(key := case.calls.key(), tool, args))["decision"] == "wait":
                post(http, f"/api/runs/{LONG}/pending/{ruling['pending'][0]['id']}", decision="approve")
                ruling = ask(key, tool, args)
            assert ruling["decision"] == "allow", ruling
            post(http, f"/api/gates/desk/runs/{LONG}/report", bot, key=key, value="ok")

    bot = bearer(case, "gate")
    with client(case) as http:
        yield calls


row("http: a read and a write", postgres=True)(partial(through_gate, None))
row("http: an approval")(partial(through_gate, 950))


@row("http: a turn of a chat")
def turn(case):
    def send():
        post(http, f"/api/runs/{CHAT}/turns", text=case.calls.text())
        http.get(f"/api/runs/{CHAT}/stream", params={"after": last[0]}).raise_for_status()
        last[0] = agent.runs.store.last(CHAT)[-1].seq

    agent = desk.agent(case.journal, case.calls)
    last = [agent.runs.store.last(CHAT)[-1].seq]
    with client(case, agent) as http:
        yield send


def getting(path, case):
    with client(case) as http:
        yield lambda: http.get(path).raise_for_status()


for name, path in {
    "list runs": "/api/runs?limit=10",
    "list by a word": f"/api/runs?limit=10&search={WORDS[0]}",
    "get a short run": f"/api/runs/{SHORT}",
    "get the long run": f"/api/runs/{LONG}",
    "the long run's page": f"/runs/{LONG}",
    "the inbox's page": "/",
    "the overview": "/overview",
    "metrics": "/metrics",
}.items():
    row(f"http: {name}")(partial(getting, path))
