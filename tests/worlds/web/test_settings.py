"""What needs no Chromium."""

from base64 import b64encode
from pathlib import Path

import pytest

from endstop import Agent, ToolContext, ToolError, UsageError, tool
from endstop.core.codec import digest
from endstop.testing import ScriptedModel, call
from endstop.worlds.web import Browser, Site, outline
from endstop.worlds.web.network import FORM, PageRequest
from endstop.worlds.web.saved_tabs import SavedTab, SavedTabs
from endstop.worlds.web.submission import Submission, body_of
from tests.worlds.web.sites import browse

SHOP = Site("https://shop.invalid")


@pytest.mark.parametrize(
    ("sites", "options", "said"),
    [
        ([], {}, "List the sites"),
        (["https://shop.invalid"], {}, "List the sites"),
        ([SHOP, SHOP], {}, "listed twice"),
        ([SHOP], {"passwords": {"pw": "hunter22"}}, "must map to its site"),
        ([SHOP], {"passwords": ["pw"]}, "maps a secret's name"),
        ([SHOP], {"read_only_posts": ["https://other.invalid/search"]}, "on a site that allows GET"),
        ([SHOP], {"read_only_posts": "https://shop.invalid/search"}, "is a list"),
        ([SHOP], {"timeout": 0}, "above 0"),
    ],
)
def test_bad_settings_are_refused(sites, options, said):
    with pytest.raises(UsageError, match=said) as raised:
        Browser(*sites, **options)
    assert "hunter22" not in str(raised.value)


@pytest.mark.parametrize(("user", "given", "is_on"), [(0, None, False), (1000, None, True), (1000, False, False)])
def test_the_sandbox_is_on_for_all_but_root(monkeypatch, user, given, is_on):
    monkeypatch.setattr("os.geteuid", lambda: user)
    assert Browser(SHOP, sandbox=given)._chromium._sandbox is is_on


def test_there_is_no_submit_unless_a_site_allows_a_write():
    assert [each.name for each in Browser(SHOP, name="b").tools] == ["b_open", "b_read", "b_click", "b_fill"]
    assert Browser(Site(SHOP.origin, ["GET", "POST"])).tools[-1].effect == "write"


@pytest.mark.parametrize("screenshots", [False, True])
def test_a_screenshot_is_offered_only_if_it_is_turned_on(screenshots):
    read = Browser(SHOP, screenshots=screenshots).tools[1]
    assert ("screenshot" in read.spec.parameters["properties"]) is screenshots


def test_a_part_of_a_page_ends_between_rows():
    rows = [{"role": "listitem", "children": [f"Item {n}", {"role": "button", "ref": f"e{n}"}]} for n in range(450)]
    shown = [outline.render(part, {}).splitlines() for part in outline.parts(rows, [])]
    assert list(map(len, shown)) == [200, 200, 50] and shown[1][0] == "- Item 200 [button]"


def test_only_a_listed_origin_is_opened(site, forbidden):
    host = site.url.removeprefix("http://")
    urls = [
        forbidden.url,
        f"https://{host}",
        f"{site.url}@127.0.0.1:{forbidden.port}",
        Path("a.txt").absolute().as_uri(),
    ]
    urls += ["javascript:1", "data:text/html,x", "about:blank", f"view-source:{site.url}", ""]

    async def script(run):
        return [(await run.call("browser_open", url=url)).text for url in [*urls, site.url]]

    with Browser(Site(site.url), chromium="no-such-program") as browser:
        *refused, allowed = browse(browser, script, policy=None)
    assert all("is not allowed" in text or "Expected a whole URL" in text for text in refused)
    assert "Chromium was not found; looked for no-such-program" in allowed
    assert site.requests == forbidden.got == []


@pytest.mark.parametrize(
    ("body", "shown"),
    [
        ("a=1&b=", {"fields": {"a": "1", "b": ""}}),
        ("a=1&a=999", {"fields": [["a", "1"], ["a", "999"]]}),
        ("a=%ff", {"body": "a=%ff"}),
        ('{"a": 1}', {"body": '{"a": 1}'}),
    ],
)
def test_the_approver_is_shown_all_of_a_body(body, shown):
    request = PageRequest("POST", SHOP.origin, {"content-type": FORM, "cookie": "visit=abc"}, body)
    preview = Submission("key", request, {}).shown()
    assert preview.items() >= shown.items()
    assert "visit" not in str(preview)


@pytest.mark.parametrize("part", [{}, {"bytes": b64encode(b"\xff")}, {"bytes": b64encode(b"x" * 20_001)}], ids=len)
def test_a_body_that_cannot_be_shown_is_refused(part):
    with pytest.raises(ToolError, match="shown for approval"):
        body_of({"hasPostData": True, "postDataEntries": [part]})


def test_a_saved_tab_cannot_be_read_once_its_run_is_erased():
    places, keys = SavedTabs(Path("tabs")), []

    @tool(effect="read")
    def visit(context: ToolContext) -> str:
        keys.append(context.run_key)
        places.save(context.run_key, SavedTab("https://shop.invalid/", cookies=[{"value": "session-of-ada"}]))
        return "ok"

    agent = Agent(ScriptedModel(call("visit"), "Done."), tools=[visit], journal="runs.db")
    run_id = agent.run_sync("Go.", context={"user": "ada"}).run_id
    nonce = next(iter(agent.runs.events(run_id))).event.nonce
    assert keys == [digest([nonce])]
    assert agent.runs.erase({"user": "ada"}).runs == [run_id]
    left = b"".join(bytes(path) + path.read_bytes() for path in Path().rglob("*") if path.is_file())
    assert b"tab-" in left
    assert not any(each.encode() in left for each in ("session-of-ada", keys[0], nonce))


def test_a_saved_tab_is_private_and_a_damaged_or_newer_one_is_refused():
    places = SavedTabs(Path("tabs"))
    place = SavedTab("https://shop.invalid/", held=Submission("key", PageRequest("POST", SHOP.origin, {}, "a=1"), {}))
    places.save("run", place)
    [path] = Path("tabs").iterdir()
    assert (places.load("run"), places.load("other"), path.stat().st_mode & 0o077) == (place, SavedTab(), 0)
    for text in ("", "[]", '{"version": 1}', '{"version": 1, "tab": "AAAA"}', '{"version": 2}'):
        path.write_text(text)
        with pytest.raises(ToolError, match="Delete it to start a new one"):
            places.load("run")
