"""Where requests can go, in real Chromium."""

import shutil
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from endstop.worlds.web import Browser, Site
from endstop.worlds.web.chromium import find_chromium
from tests.worlds.web.sites import FORM, IN_CHROMIUM, Pages, agent_for, browse, buying, pin

pytestmark = IN_CHROMIUM

WAYS_OUT = """
<link rel="stylesheet" href="AWAY/style"><link rel="prefetch" href="AWAY/prefetch"><link rel="preconnect" href="AWAY">
<script src="AWAY/script"></script><img src="AWAY/image"><img src="/hop"><iframe src="AWAY/frame"></iframe>
<iframe src="/hop"></iframe><iframe sandbox="allow-scripts" srcdoc="<img src='AWAY/sandboxed'>"></iframe>
<script type="speculationrules">{"prefetch": [{"urls": ["AWAY/rule"]}], "prerender": [{"urls": ["/hop"]}]}</script>
<script>
fetch("AWAY/fetch"); fetch("/hop"); navigator.sendBeacon("AWAY/beacon", "x"); new EventSource("AWAY/events");
new WebSocket("AWAY/socket".replace("http", "ws")); open("AWAY/popup");
const code = (name) => URL.createObjectURL(new Blob([`fetch("AWAY/${name}")`], {type: "text/javascript"}));
new Worker(code("worker")); new SharedWorker(code("shared"));
ServiceWorkerContainer.prototype.register.call(navigator.serviceWorker, "/service.js");
const peer = new RTCPeerConnection({iceServers: [{urls: "stun:127.0.0.1:UDP"}]});
peer.createDataChannel(""); peer.setLocalDescription();
document.write("All were tried.");
</script>"""
KINDS = "style script image frame hop fetch events socket popup worker shared service"
SEEN_UNGUARDED = {"udp", *(f"GET /{kind}" for kind in KINDS.split())}


@pytest.fixture
def leaky(site, forbidden):
    site.pages["/"] = WAYS_OUT.replace("AWAY", forbidden.url).replace("UDP", str(forbidden.udp_port))
    site.pages["/hop"] = 302, {"Location": "/hop2"}, ""
    site.pages["/hop2"] = 307, {"Location": f"{forbidden.url}/hop"}, ""
    site.pages["/service.js"] = 200, {"Content-Type": "text/javascript"}, f'fetch("{forbidden.url}/service")'
    return site


def test_nothing_that_a_page_tries_reaches_a_host_that_is_not_listed(browser, leaky, forbidden):
    async def script(run):
        page = await run.call("browser_open", url=leaky.url)
        await run.sleep(1)
        await run.call("browser_read")
        return page.value

    page = browse(browser, script)
    assert "All were tried." in page["untrusted_text"]
    assert f"GET on {forbidden.url} is not allowed." in page["blocked"]
    assert ("GET", "/hop2") in leaky.requests
    assert forbidden.got == []


def test_the_same_page_does_reach_it_from_a_plain_chromium(leaky, forbidden):
    """Without this, the test above could pass on a page that tries nothing."""
    from playwright.sync_api import sync_playwright

    def visit():
        with sync_playwright() as driver:
            only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
            page = driver.chromium.launch(executable_path=find_chromium(), args=[only_loopback]).new_page()
            page.goto(leaky.url, wait_until="commit")
            for _ in range(300):
                if set(forbidden.got) >= SEEN_UNGUARDED:
                    break
                page.wait_for_timeout(100)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(visit).result()
    assert set(forbidden.got) >= SEEN_UNGUARDED


def test_each_hop_of_a_redirect_is_checked_and_the_page_stays(browser, site, library, forbidden):
    site.pages["/"] = '<a href="/out">Out</a><a href="/in" target="_blank">In</a>'
    site.pages["/out"] = 302, {"Location": f"{library.url}/on"}, ""
    library.pages["/on"] = 301, {"Location": forbidden.url}, ""
    site.pages["/in"] = 302, {"Location": f"{library.url}/book"}, ""

    async def script(run):
        page = await run.call("browser_open", url=site.url)
        return [await run.call("browser_click", element=pin(page, label)) for label in ("Out", "In")]

    refused, followed = browse(browser, script)
    assert refused.text == f"Error: GET on {forbidden.url} is not allowed."
    assert followed.value["url"] == f"{library.url}/book"
    assert forbidden.got == []


def test_a_page_cannot_write_by_itself_even_to_a_site_that_allows_it(browser, site):
    site.pages["/"] = """
        <iframe name="side"></iframe><form method="post" action="/form" target="side"></form>
        <a href="/next" ping="/ping">Next</a><button onclick="fetch('/clicked', {method: 'POST'})">Like</button>
        <script>
        fetch("/fetch", {method: "POST"}); fetch("/delete", {method: "DELETE"}); navigator.sendBeacon("/beacon", "x");
        fetch("/override", {headers: {"X-HTTP-Method-Override": "DELETE"}}); document.forms[0].submit();
        new WebSocket(location.origin.replace("http", "ws") + "/socket");
        new Worker(URL.createObjectURL(new Blob([`fetch("${location.origin}/worker", {method: "POST"})`])));
        onpagehide = () => fetch("/leaving", {method: "POST", keepalive: true});
        </script>"""

    async def script(run):
        page = await run.call("browser_open", url=site.url)
        liked = await run.call("browser_click", element=pin(page, "Like"))
        await run.call("browser_click", element=pin(page, "Next"))
        return liked.value["blocked"]

    assert f"POST {site.url}/clicked was not sent: only an approved submit can send it." in browse(browser, script)
    assert site.writes == []
    assert {path for _, path in site.requests} - {"/favicon.ico"} == {"/", "/override", "/next"}
    assert "delete" not in "".join(site.heard).lower()


def test_downloads_and_files_are_off(browser, site):
    (note := Path("note.txt").absolute()).write_text("private words")
    site.pages["/"] = f"""<a href="{note.as_uri()}">File</a><iframe src="{note.as_uri()}"></iframe>
        <input type="file" aria-label="Upload"><a href="/jump">Jump</a>"""
    site.pages["/jump"] = 302, {"Location": note.as_uri()}, ""
    site.pages["/setup"] = 200, {"Content-Disposition": "attachment; filename=setup.sh"}, "echo"

    async def script(run):
        page = await run.call("browser_open", url=site.url)
        download = await run.call("browser_open", url=f"{site.url}/setup")
        return page, download, [await run.call("browser_click", element=pin(page, each)) for each in ("File", "Jump")]

    page, download, clicks = browse(browser, script)
    assert [each["label"] for each in page.value["elements"]] == ["File", "Jump"]
    assert download.text == "Error: That is a download, and downloads are off."
    assert not any("private words" in each.text for each in (page, *clicks))


def test_runs_share_no_cookies_or_storage_even_under_one_id(browser, site):
    site.pages["/"] = lambda headers, _: (
        200,
        {"Set-Cookie": "seen=yes"},
        f"{headers.get('Cookie')} <script>document.write(localStorage.seen); localStorage.seen = 'kept'</script>",
    )

    async def twice(run, task):
        return [(await run.call("browser_open", url=site.url)).value["untrusted_text"] for _ in range(2)]

    for journal in ("one.db", "two.db"):
        outcome = agent_for(browser, twice, journal=journal).run_sync("Go.", run_id="same")
        assert outcome.value == ["None undefined", "seen=yes kept"]


def test_a_named_https_site_works_and_its_certificate_is_checked(monkeypatch):
    if not shutil.which("openssl"):
        pytest.skip("openssl is not installed")
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem"
    subprocess.run([*command.split(), "-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost"], check=True)
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain("cert.pem", "key.pem")
    site = Pages().reset()
    site.server.socket = tls.wrap_socket(site.server.socket, server_side=True)
    site.url = site.url.replace("http://127.0.0.1", "https://localhost")
    site.pages["/"] = 200, {"Set-Cookie": "visit=1; Secure; SameSite=Strict"}, FORM
    site.pages["/order"] = lambda headers, _: f"Thanks, {headers['Cookie']}"
    listed = Site(site.url, ["GET", "POST"])
    with site:
        with Browser(listed, sandbox=False) as wary:
            assert "Cannot connect" in browse(wary, lambda run: run.call("browser_open", url=site.url)).text
        monkeypatch.setenv("SSL_CERT_FILE", str(Path("cert.pem").absolute()))
        with Browser(listed, sandbox=False) as trusting:
            assert "Thanks, visit=1" in browse(trusting, buying(site))
