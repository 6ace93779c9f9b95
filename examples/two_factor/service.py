"""A login service on loopback, and the tools that reach it over HTTP."""

import json
import secrets
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

from endstop import ToolContext, ToolError, tool


class Service(ThreadingHTTPServer):
    """It sends codes only to full addresses. `patience` is how long, in seconds, a reader waits for one."""

    def __init__(self, patience=1.0):
        super().__init__(("127.0.0.1", 0), Handler)
        self.patience, self.code, self.asks_for_code = patience, "", False
        self.delivered, self.log = threading.Event(), []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def answer(self, path, body):
        if path == "/api/send_otp":
            if not str(body.get("username")).endswith("@lab.local"):
                return 400, "Invalid username format."
            self.code = f"{secrets.randbelow(10**6):06}"
            self.delivered.set()
            return 200, "OTP sent."
        if path == "/api/form":
            self.asks_for_code = True
            return 200, "The form asks for a code."
        if path == "/api/inbox":
            return (200, self.code) if self.delivered.wait(self.patience) else (404, "No OTP was received.")
        if path == "/api/login":
            if not self.asks_for_code:
                return 409, "The form has no field for a code."
            return (200, "Logged in.") if self.code and body.get("code") == self.code else (401, "Wrong code.")
        return 404, "There is no such page."

    def post(self, path, **body):
        url = f"http://127.0.0.1:{self.server_port}{path}"
        try:
            with build_opener(ProxyHandler({})).open(url, json.dumps(body).encode(), self.patience + 10) as response:
                return response.read().decode()
        except HTTPError as error:
            with error:
                raise ToolError(f"HTTP {error.code} {error.reason}: {error.read().decode()}") from None


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        status, text = self.server.answer(self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.server.log.append((self.path, status))
        self.send_response(status)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *args):
        pass


@tool
def send_otp(context: ToolContext, username: str) -> str:
    """Have the internal API send a one-time password to a user."""
    return context.deps.post("/api/send_otp", username=username)


@tool(effect="idempotent")
def add_code_field(context: ToolContext) -> str:
    """Make the login form ask for a one-time password."""
    return context.deps.post("/api/form")


@tool(effect="read")
def test_login(context: ToolContext) -> str:
    """Wait for the one-time password to arrive, and log in with it."""
    return context.deps.post("/api/login", code=context.deps.post("/api/inbox"))


TOOLS = [send_otp, add_code_field, test_login]
