"""Announcements, and a server that is killed."""

import base64
import hmac
import json
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import httpx2
import pytest

from endstop import Runs
from endstop.console.webhook import Webhook
from tests.console import shop
from tests.console.server import Console, issue, server, serving, until

KEY = b"a key of twenty-four bytes or more"
SECRET = f"whsec_{base64.b64encode(KEY).decode()}"


@pytest.fixture
def receiver(monkeypatch):
    monkeypatch.setattr("endstop.console.webhook.FIRST_PAUSE", 0.02)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body, status = self.rfile.read(int(self.headers["content-length"])), http.status
            (http.taken if status == 200 else http.refused).append((self.headers, body))
            self.send_response(status)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        http.status, http.taken, http.refused, http.url = 200, [], [], f"http://127.0.0.1:{http.server_port}/hook"
        threading.Thread(target=http.serve_forever, args=(0.01,)).start()
        yield http
        http.shutdown()


def outbox():
    return Runs("runs.db").store.records.list("console/outbox/")


def test_an_announcement_is_signed_and_holds_no_arguments(receiver):
    with serving(shop.support(), webhook=Webhook(receiver.url, SECRET)) as console:
        path = console.waiting("Refund $300")["manager"]
        ((headers, body),) = until(lambda: receiver.taken)
        console.post(path, "manager-1", decision="approve")
        until(lambda: not outbox())
    signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
    assert headers["webhook-signature"] == "v1," + base64.b64encode(hmac.digest(KEY, signed, "sha256")).decode()
    event = json.loads(body)
    assert (event["type"], event["data"]["role"], event["data"]["run_id"]) == ("approval.pending", "manager", "r")
    assert (b"W1042" in body, len(receiver.taken)) == (False, 1)


@pytest.mark.heavy
def test_what_another_process_left_waiting_is_announced_once_it_can_be(receiver):
    shop.support().run_sync("Refund $300", run_id="before")
    receiver.status, webhook = 503, Webhook(receiver.url, SECRET)
    with serving(webhook=webhook):
        until(lambda: len(receiver.refused) >= 2)
    receiver.status = 200
    with serving(webhook=webhook):
        until(lambda: b'"sent":true' in outbox()[0][1])
    with serving(webhook=webhook):
        shop.support().run_sync("Ask", run_id="during")
        until(lambda: len(receiver.taken) == 2)
    assert [json.loads(body)["data"]["run_id"] for _, body in receiver.taken] == ["before", "during"]
    assert len({headers["webhook-id"] for headers, _ in [*receiver.refused, receiver.taken[0]]}) == 1


@pytest.mark.heavy
def test_after_a_kill_nothing_goes_unannounced_and_no_write_is_repeated(receiver):
    Path("refunds.yaml").write_text(shop.RULES)
    words = "--webhook", receiver.url, "--gate", "refunds.yaml"
    receiver.status, tokens, env = 500, issue(), os.environ | {"ENDSTOP_WEBHOOK_SECRET": SECRET}

    def curl(url, act, body):
        command = ["curl", "-s", "--noproxy", "*", "-H", f"Authorization: Bearer {tokens['bot-1']}", "--json", body]
        return json.loads(subprocess.check_output([*command, f"{url}/api/gates/refunds/runs/g/{act}"]))["decision"]

    with server(*words, env=env) as (url, _, process), httpx2.Client(base_url=url) as http:
        approval = Console(http, tokens).waiting("Refund $300", "a")["manager"]
        assert curl(url, "ask", '{"key": "1", "tool": "get_order", "args": {"order_id": "W1"}}') == "allow"
        assert curl(url, "report", '{"key": "1", "value": {"total": 90}}') == "done"
        assert curl(url, "ask", '{"key": "2", "tool": "refund", "args": {"order_id": "W1", "amount": 9}}') == "allow"
        Console(http, tokens).start("Sleep 2 then refund $66", "k")  # this refund kills its process
        assert process.wait(60) == -9
    receiver.status = 200
    with server(*words, env=env) as (url, _, _), httpx2.Client(base_url=url) as http:
        console = Console(http, tokens)
        until(lambda: {json.loads(body)["data"]["run_id"] for _, body in receiver.taken} == {"a", "g", "k"})
        assert curl(url, "report", '{"key": "2", "value": "refunded"}') == "done"
        console.post(f"/api/runs/k/pending/{console.when('in_doubt', 'k')['pending'][0]['id']}", decision="done")
        console.post(approval, "manager-1", decision="approve")
        console.when("done", "a"), console.when("done", "k")
    assert shop.paid() == ["66", "300"]
