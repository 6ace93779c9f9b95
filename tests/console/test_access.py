"""Tokens, sessions, and what is refused before any route is reached."""

import re
import sys
import time
from pathlib import Path

import pytest

from endstop import UsageError
from endstop.console import api, gate_api, monitoring, operator_api, pages
from endstop.console.app import MAX_BODY_BYTES
from endstop.console.tokens import SESSION_SECONDS, Tokens
from tests.cli.runner import cli, refused
from tests.console import shop
from tests.console.server import URL, serving, until

HTML = {"Accept": "text/html"}


def sign_in(console, who="manager-1", **form):
    form = {"token": console.tokens[who], **form}
    return console.http.post("/sign-in", data=form, headers={"Origin": URL}, follow_redirects=False)


def test_every_route_but_health_refuses_a_caller_without_a_token(console):
    console.start("Refund $300", "x")
    routers = api.router, gate_api.router, monitoring.router, operator_api.router, *pages.routers
    routes = {(method, route.path) for router in routers for route in router.routes for method in route.methods}
    documented = console.get("/openapi.json").json()["paths"]
    assert {path for _, path in routes} | {"/health"} >= documented.keys()
    routes |= {("GET", "/openapi.json"), ("GET", "/static/console.js"), ("GET", "/nowhere")}
    for method, path in routes:
        for headers in ({}, HTML, {"Authorization": "Bearer endstop_wrong"}, {"Cookie": "endstop-8700=wrong"}):
            response = console.http.request(method, re.sub(r"{\w+}", "x", path), headers=headers)
            assert (response.status_code, "Refund" in response.text) == (401, False), (method, path)
    assert console.http.get("/health").json() == {"status": "ok"}


def test_only_hashes_are_stored(console):
    secrets = [*console.tokens.values(), sign_in(console).cookies["endstop-8700"]]
    stored = b"".join(path.read_bytes() for path in Path().glob("runs.db*") if not path.name.endswith("lock"))
    assert b"manager-1" in stored
    assert not any(secret.encode() in stored for secret in secrets)


def test_revoking_ends_a_token_and_its_sessions_even_if_the_name_gets_another(console):
    assert "httponly" in sign_in(console).headers["set-cookie"].lower()
    assert console.http.get("/api/inbox").status_code == 200
    assert cli("tokens", "revoke", "Manager-1", "--journal", "runs.db").code == 0
    Tokens("runs.db").add("manager-1", ["manager"])
    assert console.http.get("/api/inbox").status_code == console.get("/api/inbox", "manager-1").status_code == 401


def test_signing_out_ends_the_session_on_the_server(console):
    cookie = sign_in(console).cookies["endstop-8700"]
    console.http.post("/sign-out", headers={"Origin": URL})
    assert console.http.get("/api/inbox", headers={"Cookie": f"endstop-8700={cookie}"}).status_code == 401


def test_tokens_and_sessions_expire(monkeypatch):
    tokens, now = Tokens(":memory:"), time.time()
    session = tokens.open_session(token := tokens.add("a", days=1))
    monkeypatch.setattr(time, "time", lambda: now + SESSION_SECONDS + 60)
    assert (tokens.identify(token).name, tokens.identify_session(session)) == ("a", None)
    monkeypatch.setattr(time, "time", lambda: now + 86460)
    assert tokens.identify(token) is None


def test_the_commands_add_and_list_tokens():
    token = cli("tokens", "add", "a", "--role", "manager", "--role", "finance").out.strip()
    assert Tokens().identify(token).roles == ("finance", "manager")
    assert cli("tokens", "list", "--json").json == {
        "tokens": [{"name": "a", "roles": ["finance", "manager"], "expires": None}]
    }
    assert "has a token already" in refused("tokens", "add", " A ")
    assert "approve its own calls" in refused("tokens", "add", "b", "--role", "gate", "--role", "manager")
    assert "has no token" in refused("tokens", "revoke", "b")
    with pytest.raises(UsageError, match="printable"):
        Tokens().add("a\nb")


@pytest.mark.parametrize(
    ("words", "says"),
    [
        (["--host", "0.0.0.0"], "--url"),
        (["--webhook", "http://127.0.0.1:9"], "ENDSTOP_WEBHOOK_SECRET"),
        (["--webhook", "file:///x"], "http://"),
        (["--port", "0", "--url", "http://localhost/console"], "no path"),
        (["--port", "0", "--gate", "absent.yaml"], "absent.yaml"),
        (["--port", "0", "--report-seconds", "0"], "above 0"),
    ],
)
def test_serve_refuses_bad_settings(words, says, monkeypatch):
    monkeypatch.delenv("ENDSTOP_WEBHOOK_SECRET", raising=False)
    assert says in refused("serve", *words)


def test_serve_names_the_extra_that_it_lacks(monkeypatch):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert "'console' extra" in refused("serve")


def test_requests_from_other_sites_change_nothing(console):
    path, approve = console.waiting("Refund $300")["manager"], {"decision": "approve"}
    sign_in(console)
    for headers, status in [
        ({"Origin": "http://elsewhere.example"}, 403),
        ({"Origin": "http://127.0.0.1:9"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": URL, "Sec-Fetch-Site": "same-site"}, 403),
        ({"Origin": "http://elsewhere.example", "Host": "elsewhere.example"}, 400),
        ({"Origin": URL, "Host": "[bad"}, 400),
        ({}, 401),
    ]:
        assert console.http.post(path, json=approve, headers=headers).status_code == status, headers
    link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    assert console.http.get("/runs/r", headers=link).status_code == 200
    assert console.http.get("/runs/r", headers=link | {"Sec-Fetch-Dest": "iframe"}).status_code == 403
    assert not shop.paid()
    assert console.http.post(path, json=approve, headers={"Origin": URL}).status_code == 422  # no `shown`
    approve["shown"] = until(lambda: console.get("/api/inbox").json())[0]["shown"]
    assert console.http.post(path, json=approve, headers={"Origin": URL}).status_code == 200


def test_behind_a_proxy_it_answers_to_its_own_address():
    with serving(url="https://console.example") as console:
        headers = {"Host": "console.example", "Origin": "https://console.example"}
        form = {"token": console.tokens["reader-1"]}
        response = console.http.post("/sign-in", data=form, headers=headers, follow_redirects=False)
        assert "Secure" in response.headers["set-cookie"]


def test_signing_in_leads_only_to_this_site(console):
    for given, taken in [("/runs?q=a", "/runs?q=a"), ("//a.example", "/"), ("/\\a.example", "/"), ("/\t/a", "/")]:
        assert sign_in(console, next=given).headers["location"] == taken


def test_a_gates_token_reads_nothing(console):
    assert {console.get(path, "bot-1").status_code for path in ("/api/runs", "/api/inbox", "/", "/metrics")} == {403}
    assert sign_in(console, "bot-1").status_code == 401


def test_bodies_are_limited_and_must_be_json(console):
    def status(content, kind="application/json"):
        return console.request("POST", "/api/runs", headers={"Content-Type": kind}, content=content).status_code

    large = b" " * (MAX_BODY_BYTES + 1)
    assert status(large) == status(iter([large])) == 413
    assert status(b"[" * 5000) == status(b"\xff") == status(b'{"task": NaN}') == 400
    assert status(b"{}", "text/plain") == 415
    assert status(b'{"agent": "support", "task": ["\\ud800"]}') == 422
    assert status(b'\xef\xbb\xbf{"agent": "support", "task": "Hello"}') == 202


def test_tokens_are_added_and_revoked_in_json():
    made = cli("tokens", "add", "ann", "--json").json
    assert made["name"] == Tokens().identify(made["token"]).name == "ann"
    assert cli("tokens", "revoke", "ann", "--json").json == {"revoked": "ann"}
    assert Tokens().identify(made["token"]) is None
