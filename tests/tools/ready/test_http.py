"""Every address here is a loopback server that the test starts."""

import gzip
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

import pytest

from endstop import Agent, UsageError
from endstop.core.codec import loads
from endstop.testing import FunctionModel, call
from endstop.tools.ready import Site, addresses, http_tools
from tests.support import policy


class Handler(BaseHTTPRequestHandler):
    """/STATUS answers with that status, /STATUS?URL redirects there, and the other paths misbehave."""

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append((self.command, self.headers, body))
        route, _, target = self.path[1:].partition("?")
        if route == "silent":
            self.server.over.wait()
        if route in ("silent", "drop"):
            return
        text = gzip.compress(b"x" * 5_000_000) if route == "large" else f"é {self.headers['X-Key']}".encode("latin-1")
        self.send_response(int(route) if route.isdigit() else 200)
        self.send_header("Content-Type", f"text/plain; charset={route.partition('=')[2] or 'latin-1'}")
        self.send_header("Content-Length", str(len(text) + (route == "stall")))
        self.send_header("Set-Cookie", "session=1")
        if route == "large":
            self.send_header("Content-Encoding", "gzip")
        if target:
            self.send_header("Location", unquote(target))
        self.end_headers()
        self.wfile.write(text)
        if route == "stall":
            self.server.over.wait()

    do_GET = do_POST = do_DELETE = answer

    def log_message(self, *_): ...


def serve():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.over, server.url = [], threading.Event(), f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.over.set()
        server.shutdown()


api, other = pytest.fixture(serve, name="api"), pytest.fixture(serve, name="other")


def ask(tools, name, secrets=None, rules=None, **args):
    model = FunctionModel(lambda said: said[-1].text if said[-1].role == "tool" else call(name, **args))
    return Agent(model, tools=tools, secrets=secrets, policy=rules).run_sync("go")


def get(tools, url, **options):
    return ask(tools, "http_get", url=url, **options).value


def post(server, path, body=None, **limits):
    tools = http_tools(Site(server.url, ["GET", "POST"], refusals=[422]), **limits)
    return ask(tools, "http_send", method="POST", url=server.url + path, body=body)


def test_reads_and_writes_are_separate_tools(api):
    assert [(each.name, each.effect) for each in http_tools(Site(api.url))] == [("http_get", "read")]
    assert [(each.name, each.effect) for each in http_tools(Site(api.url, ["put"]))] == [("http_send", "write")]


def test_a_read_keeps_no_cookie(api):
    get(tools := http_tools(Site(api.url)), f"{api.url}/200")
    reply = loads(get(tools, f"{api.url}/200"))
    assert (reply["url"], reply["status"], reply["body"], reply["truncated"]) == (
        f"{api.url}/200",
        200,
        "é None",
        False,
    )
    assert "Cookie" not in api.seen[1][1]


@pytest.mark.parametrize("url", ["{other}/200", "{api}/302?{other}/200"])
@pytest.mark.parametrize("listed_for_writes", [False, True])
def test_a_site_or_verb_that_is_not_listed_gets_no_request(api, other, url, listed_for_writes):
    tools = http_tools(Site(api.url), *[Site(other.url, ["POST"])] * listed_for_writes)
    assert "is not allowed" in get(tools, url.format(api=api.url, other=other.url))
    assert other.seen == []


def test_verbs_are_allowed_site_by_site(api, other):
    tools = http_tools(Site(api.url, ["GET", "POST"]), Site(other.url, ["DELETE"]))
    assert "is not allowed" in ask(tools, "http_send", method="DELETE", url=f"{api.url}/200").value
    assert ask(tools, "http_get", method="POST", url=f"{api.url}/200").value.startswith("Denied")
    assert api.seen == []


@pytest.mark.parametrize(
    "url", ["", "/200", "ftp://{host}/", "http://name@{host}/200", "http://{host}/\n", "http://{host}x"]
)
def test_a_malformed_url_is_refused(api, url):
    assert get(http_tools(Site(api.url)), url.format(host=api.url.removeprefix("http://"))).startswith("Error: ")
    assert api.seen == []


def test_a_secret_goes_to_its_site_only_and_never_to_the_model_or_the_journal(api, other):
    tools = http_tools(Site(api.url, headers={"X-Key": "Key {token}"}), Site(other.url))
    secrets = {"token": "s3cret-value"}
    for server in (api, other):
        get(tools, f"{server.url}/200", secrets=secrets)
    assert (api.seen[0][1]["X-Key"], other.seen[0][1]["X-Key"]) == ("Key s3cret-value", None)
    assert "s3cret" not in get(tools, f"{api.url}/200", secrets=secrets)
    assert "printable" in get(tools, f"{api.url}/200", secrets={"token": "s3cret-value\n"})
    assert "'token' is not set" in get(tools, f"{api.url}/200")
    assert not any(b"s3cret" in path.read_bytes() for path in Path(".endstop").glob("runs.db*") if path.is_file())


def test_size_and_time_are_limited(api):
    tools = http_tools(Site(api.url), max_bytes=10)
    large = loads(get(tools, f"{api.url}/large"))
    assert (large["body"], large["truncated"]) == ("x" * 10, True)
    assert "did not answer in 1 seconds" in get(http_tools(Site(api.url), timeout=1), f"{api.url}/silent")
    assert "answered 404" in get(tools, f"{api.url}/404")


def test_a_write_sends_json_and_a_key(api):
    assert loads(post(api, "/201", {"amount": 19.99}).value)["status"] == 201
    [(_, headers, body)] = api.seen
    assert (body, headers["Content-Type"]) == (b'{"amount":19.99}', "application/json")
    assert headers["Idempotency-Key"]


@pytest.mark.parametrize("path", ["/drop", "/silent", "/500", "/504", "/409", "/404"])
def test_a_write_with_no_known_outcome_is_in_doubt(api, path):
    assert (post(api, path, timeout=1).why, len(api.seen)) == ("in_doubt", 1)


@pytest.mark.parametrize(("path", "status"), [("/303?/200", 303), ("/307?/200", 307), ("/stall", 200)])
def test_a_write_that_was_answered_is_no_failure_and_is_never_sent_on(api, path, status):
    reply = loads(post(api, path, timeout=1).value)
    assert (reply["status"], reply["truncated"], len(api.seen)) == (status, path == "/stall", 1)


def test_a_write_fails_only_when_nothing_happened(api):
    assert post(api, "/200", "x" * 11, max_bytes=10).value.startswith("Error: The body has 11 bytes")
    assert api.seen == []
    assert post(api, "/422").value.startswith("Error: ")
    api.shutdown()
    api.server_close()
    assert post(api, "/200").value.startswith("Error: Cannot connect")


def test_bad_settings(api):
    for make, message in [
        (lambda: Site(f"{api.url}/v1"), "no path"),
        (lambda: Site("http://*"), "wildcard"),
        (lambda: Site("127.0.0.1"), "https://"),
        (lambda: Site(api.url, ["GTE"]), "Did you mean 'GET'"),
        (lambda: Site(api.url, refusals=[200]), "300 to 599"),
        (lambda: http_tools(api.url), "List the sites"),
        (lambda: http_tools(Site(api.url), Site(f"{api.url}/")), "twice"),
        (lambda: http_tools(Site(api.url), timeout=0), "above 0"),
    ]:
        with pytest.raises(UsageError, match=message):
            make()


@pytest.mark.parametrize("charset", ["utf-16", "hex", "idna", "unheard-of"])
def test_a_wrong_charset_does_not_put_a_finished_write_in_doubt(api, charset):
    assert loads(post(api, f"/charset={charset}").value)["status"] == 200


def test_a_rule_on_the_url_is_not_got_round_by_a_redirect_or_by_dots(api):
    rule = f'args.url.startswith("{api.url}/30")'
    rules = policy(f"tools:\n  http_get:\n    effect: read\n    args: {{url: str}}\n    require:\n      open: {rule}")
    tools = http_tools(Site(api.url))
    assert f"redirects to {api.url}/200. Ask for" in get(tools, f"{api.url}/302?/200", rules=rules)
    for path in ("/302/../200", "/302/%2e%2E/200", "/302/..%2f200"):
        assert "has . or .." in get(tools, api.url + path, rules=rules)
    assert len(api.seen) == 1


@pytest.mark.parametrize(("status", "why"), [(400, "done"), (403, "done"), (429, "done"), (408, "in_doubt")])
def test_a_write_that_is_turned_away_does_not_count_as_made(api, status, why):
    outcome = ask(http_tools(Site(api.url, ["POST"])), "http_send", method="POST", url=f"{api.url}/{status}")
    assert outcome.why == why and (why == "in_doubt" or outcome.value.startswith("Error: "))


@pytest.fixture
def looked_up(monkeypatch):
    """Every name resolves to loopback, and no resolver is asked."""
    names, real = [], socket.getaddrinfo

    def resolve(host, *args, **kwargs):
        names.append(host.decode() if isinstance(host, bytes) else host)
        return real("127.0.0.1", *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    return names


@pytest.mark.parametrize(
    ("host", "private", "is_sent"),
    [("api.example", False, False), ("api.example", True, True), ("billing", False, True), ("a.internal", False, True)],
)
def test_a_public_name_does_not_lead_into_the_local_network(api, looked_up, host, private, is_sent):
    url = f"http://{host}:{api.server_port}"
    told = get(http_tools(Site(url, private=private)), f"{url}/200")
    assert (len(api.seen), "not a public address" in told) == (is_sent, not is_sent)


def test_the_address_that_was_checked_is_the_one_that_is_used(api, looked_up, monkeypatch):
    monkeypatch.setattr(addresses, "_is_public", lambda address: True)
    url = f"http://api.example:{api.server_port}"
    reply = loads(ask(http_tools(Site(url, ["POST"])), "http_send", method="POST", url=f"{url}/200", body="hi").value)
    [(_, headers, body)] = api.seen
    assert (reply["url"], f"http://{headers['Host']}", body) == (f"{url}/200", url, b"hi")
    assert looked_up.count("api.example") == 1
