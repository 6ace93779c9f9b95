"""The console in the test's own process, and as a real server on loopback."""

import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from starlette.testclient import TestClient

from endstop.console.app import create_app
from endstop.console.tokens import Tokens

URL = "http://127.0.0.1:8700"
ROLES = {
    "operator-1": ["operator", "user"],
    "manager-1": ["manager"],
    "both-1": ["manager", "finance"],
    "finance-1": ["finance"],
    "reader-1": [],
    "bot-1": ["gate"],
}


def until(check, seconds=30):
    deadline = time.monotonic() + seconds
    while not (found := check()):
        assert time.monotonic() < deadline, "it never came to pass"
        time.sleep(0.025)
    return found


def issue(journal="runs.db"):
    """A token for each name in `ROLES`, in place of any that it had."""
    tokens = Tokens(journal)
    for caller in tokens.callers():
        tokens.revoke(caller.name)
    return {name: tokens.add(name, roles) for name, roles in ROLES.items()}


class Console:
    def __init__(self, http, tokens):
        self.http, self.tokens = http, tokens

    def request(self, method, path, who="operator-1", headers=None, **options):
        headers = {"Authorization": f"Bearer {self.tokens[who]}", **(headers or {})}
        return self.http.request(method, path, headers=headers, **options)

    def get(self, path, who="operator-1", **params):
        return self.request("GET", path, who, params=params or None)

    def post(self, path, who="operator-1", **body):
        return self.request("POST", path, who, json=body)

    def page(self, path, who="operator-1"):
        response = self.request("GET", path, who, {"Accept": "text/html"})
        assert response.status_code == 200, response.text
        return response.text

    def start(self, task, run_id="r"):
        response = self.post("/api/runs", agent="support", task=task, run_id=run_id)
        assert response.status_code == 202, response.text

    def when(self, status, run_id="r"):
        return until(lambda: (run := self.get(f"/api/runs/{run_id}").json()).get("status") == status and run)

    def waiting(self, task, run_id="r", status="awaiting_approval"):
        """Starts a run, and gives the path at which each role decides."""
        self.start(task, run_id)
        return {
            each["role"]: f"/api/runs/{run_id}/pending/{each['id']}" for each in self.when(status, run_id)["pending"]
        }


@contextmanager
def serving(*agents, journal="runs.db", **options):
    app = create_app(agents, journal=journal, **options)
    with TestClient(app, base_url=URL) as http:
        yield Console(http, issue(app.state.service.store))


@contextmanager
def server(*words, env=None):
    """`endstop serve` with the shop's agent. Gives its address, what it printed, and its process."""
    shutil.copy(Path(__file__).with_name("shop.py"), ".")
    command = [str(Path(sys.executable).with_name("endstop")), "serve", "shop.py:agent", "--port", "0", *words]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=env) as process:
        try:
            printed = {}
            while "Console" not in printed:
                assert (line := process.stdout.readline()), "the server did not start"
                printed[line[:9].strip()] = line[9:].strip()
            yield printed["Console"], printed, process
        finally:
            process.terminate()
