"""Pages that scripts draw and drive, in real Chromium."""

import re

from endstop import Answer
from endstop.worlds.web import Browser, Site
from tests.worlds.web.sites import FORM, IN_CHROMIUM, PASSWORD, agent_for, browse, pin

pytestmark = IN_CHROMIUM


def text(page):
    assert page.ok, page.text
    return page.value["untrusted_text"]


def test_the_text_shows_the_structure_and_each_control_in_its_place(browser, site):
    site.pages["/"] = """<h2>Stock <a href="/all">all</a></h2><p>Now <del>$9</del> <em>$5</em></p>
        <table><tr><td>Kettle<td><button onclick="document.title = 'K'">Add</button>
        <tr><td>Toaster<td><button onclick="document.title = 'T'">Add</button></table>
        <pre>a = 1\n  b = 2</pre><button disabled>Pay</button><iframe loading="lazy" src="file:///none"></iframe>"""

    async def script(run):
        page = await run.call("browser_open", url=site.url)
        return page, await run.call("browser_click", element=re.search(r'Toaster.*"Add" (\w+)', text(page))[1])

    page, clicked = browse(browser, script)
    assert re.sub(r" \w{10}]", " ID]", text(page)).splitlines() == [
        '## Stock [link "all" ID]',
        "Now (struck out) $9 $5",
        'Kettle | [button "Add" ID] |',
        'Toaster | [button "Add" ID] |',
        "a = 1",
        "  b = 2",
        '[button "Pay" disabled]',
        "(iframe)",
    ]
    assert clicked.value["title"] == "T"


def test_widgets_that_answer_to_the_pointer_to_a_pause_in_typing_and_to_keys(browser, site):
    site.pages["/"] = """<div id="menu" style="cursor: pointer">Menu</div><input id="q" aria-label="Town">
        <div id="note" contenteditable aria-label="Note">Old</div><input type="password" aria-label="pw"><p id="out">
        <script>
        const log = (text) => out.append(text + ";");
        menu.onpointerdown = () => log("opened");
        let timer; q.oninput = () => { clearTimeout(timer); timer = setTimeout(() => log("found " + q.value), 250) };
        onkeydown = (event) => event.isTrusted && log(event.key + " in " + event.target.id);
        note.oninput = () => log("wrote " + note.innerText);
        </script>"""

    async def script(run):
        page = await run.call("browser_open", url=site.url)
        await run.call("browser_click", element=pin(page, "Menu"))
        await run.call("browser_fill", element=pin(page, "Town"), text="Ulm", key="ArrowDown")
        await run.call("browser_fill", key="Escape")
        last = await run.call("browser_fill", element=pin(page, "Note"), text="New")
        calls = {"key": "Control+v"}, {"text": "x"}, {"element": pin(page, "pw"), "key": "x"}
        return last, [(await run.call("browser_fill", **args)).text for args in calls]

    last, (clipboard, nowhere, password) = browse(browser, script)
    assert sorted(text(last).splitlines()[-1].split(";")) == sorted(
        ["opened", "found Ulm", "ArrowDown in q", "Escape in q", "wrote New", ""]
    )
    assert "There is no key" in clipboard and "Give an `element`" in nowhere and "takes only [secret" in password


def test_an_element_that_changes_under_the_pointer_is_not_clicked(browser, site):
    site.pages["/"] = """<a href="/safe" onmousedown="this.href = '/other'">Go</a>"""

    async def script(run):
        return await run.call("browser_click", element=pin(await run.call("browser_open", url=site.url), "Go"))

    assert browse(browser, script).ok and ("GET", "/other") not in site.requests


def test_enter_sends_a_write_only_as_an_approved_submit(browser, site):
    site.pages["/"] = """<input aria-label="Say"
        onkeydown="event.key == 'Enter' && fetch('/order', {method: 'POST', body: this.value})">"""

    async def script(run):
        field = pin(await run.call("browser_open", url=site.url), "Say")
        pressed = await run.call("browser_fill", element=field, text="Hi", key="Enter")
        assert "only an approved submit" in pressed.value["blocked"][0] and not site.writes
        return await run.call("browser_submit", element=field, url=f"{site.url}/order")

    assert browse(browser, script).ok and site.writes == [("POST", "/order", "Hi")]


def test_every_word_and_link_of_a_long_page_is_in_one_of_its_parts(browser, site):
    links = "".join(f'<li><a href="/to/{n}">Link {n}</a>' for n in range(230))
    words = " ".join(f"w{n}" for n in range(5000))
    site.pages["/"] = f"<p>{words}</p><ul>{links}</ul><p onclick='1'>Plain</p>"

    async def script(run):
        pages = [await run.call("browser_open", url=site.url)]
        pages += [await run.call("browser_read", part=n + 1) for n in range(1, pages[0].value["parts"])]
        return pages, await run.call("browser_click", element=pin(pages[-1], "Link 229"))

    pages, clicked = browse(browser, script)
    assert re.findall(r"\bw\d+", " ".join(map(text, pages))) == words.split()
    labels = [each["label"] for page in pages for each in page.value["elements"]]
    assert labels == ["Plain", *(f"Link {n}" for n in range(230))]
    assert max(len(text(page)) for page in pages) <= 20_000 and clicked.value["url"].endswith("/to/229")


def test_scrolling_loads_more_in_the_page_or_in_a_pane_and_is_repeated_in_a_new_tab(browser, site):
    site.pages["/"] = """<div id="pane" style="height: 50px; overflow: auto"><a href="/">In</a>
        <div style="height: 500px"></div></div><div style="height: 3000px"></div><p id="out">End<script>
        pane.onscroll = () => out.append(" pane");
        new IntersectionObserver(([it]) => it.isIntersecting && out.append(" more")).observe(out);</script>"""

    async def pattern(run, task):
        page = await run.call("browser_open", url=site.url)
        await run.call("browser_read", scroll="down", element=pin(page, "In"))
        bottom = await run.call("browser_read", scroll="bottom")
        await run.question("Go on?")
        return [page.value["scrolls"], bottom.value["scrolls"], text(bottom), text(await run.call("browser_read"))]

    agent = agent_for(browser, pattern)
    waiting = agent.run_sync("Go.")
    browse(browser, lambda run: run.call("browser_open", url=site.url))  # it takes the only tab
    agent.runs.decide(waiting.run_id, waiting.pending[0].id, Answer("Yes."))
    first, last, scrolled, again = agent.resume_sync(waiting.run_id).value
    assert (first, last) == (["down"], ["up"]) and scrolled.endswith("End pane more") and again == scrolled


def test_a_screenshot_reaches_the_model_as_an_untrusted_picture_of_what_is_in_the_window(browser, site):
    site.pages["/"] = '<div style="height: 2000px; background: linear-gradient(red, blue)"></div>'

    async def script(run):
        await run.call("browser_open", url=site.url)
        return [await run.call("browser_read", screenshot=True, **more) for more in ({}, {}, {"scroll": "down"})]

    top, again, lower = (each.message.parts[-1] for each in browse(browser, script))
    assert top.url.startswith("data:image/jpeg;base64,") and not top.trusted and top == again != lower


SHADOW = """<li><x-price id="price"></x-price><x-buy>Buy</x-buy></li><input aria-label="Code" oninput="show('$90')">
    <script>
    const root = price.attachShadow({mode: "open"}), show = (text) => root.innerHTML = `<b>${text}</b>`;
    const buy = document.querySelector("x-buy");
    buy.attachShadow({mode: "open"}).innerHTML = "<button><slot></slot></button>";
    buy.onclick = () => fetch("/order", {method: "POST", body: root.textContent});
    show("$40");
    </script>"""


def test_a_button_in_a_shadow_root_is_pinned_to_a_price_in_another(browser, site):
    site.pages["/"], url = SHADOW, f"{site.url}/order"

    async def script(run):
        page = await run.call("browser_open", url=site.url)
        dearer = await run.call("browser_fill", element=pin(page, "Code"), text="x")
        return page, [await run.call("browser_submit", element=pin(each, "Buy"), url=url) for each in (page, dearer)]

    page, (stale, fresh) = browse(browser, script)
    assert f'$40 [button "Buy" {pin(page, "Buy")}]' in text(page).replace("\n", " ")
    assert "has changed or is gone" in stale.text and fresh.ok and site.writes == [("POST", "/order", "$90")]


def test_frames_are_read_and_used_and_one_from_another_site_keeps_to_the_list(site, forbidden, tmp_path):
    other = site.url.replace("127.0.0.1", "localhost")
    twin = """<iframe srcdoc="<button onclick='top.document.title = window.name'>Twin</button>" name="NAME"></iframe>"""
    site.pages["/"] = f"""<iframe src="{other}/inner"></iframe><iframe hidden srcdoc="<button>Unseen</button>"></iframe>
        {twin.replace("NAME", "one")}{twin.replace("NAME", "two")}"""
    site.pages["/inner"] = f"""<body><script src="/draw.js"></script><img src="{forbidden.url}/image">
        <script>fetch("/sneak", {{method: "POST"}})</script>"""
    site.pages["/draw.js"] = 200, {"Content-Type": "text/javascript"}, f"document.body.innerHTML += `{FORM}`"

    async def script(run):
        page = await run.call("browser_open", url=site.url)
        second = await run.call("browser_click", element=re.findall(r'"Twin" (\w+)', text(page))[1])
        await run.call("browser_fill", element=pin(page, "n"), text="3")
        return page, second, await run.call("browser_submit", element=pin(page, "Buy"), url=f"{other}/order")

    with Browser(Site(site.url), Site(other, ["GET", "POST"]), sandbox=False) as browser:
        page, second, sent = browse(browser, script)
    assert "Unseen" not in page.text and second.value["title"] == "two" and text(sent) == "Done."
    assert site.writes == [("POST", "/order", "n=3")] and forbidden.got == []


def test_only_a_post_that_is_declared_read_only_passes_and_it_carries_no_password(browser, site, library):
    library.pages["/search"] = lambda _, body: (200, {"Access-Control-Allow-Origin": "*"}, f"Found {body}")
    site.pages["/"] = f"""<input type="password" aria-label="pw" oninput="post('{library.url}/search', this.value)">
        <form method="post" action="{library.url}/search"><input name="q" value="tea"><button>Find</button></form>
        <script>const post = (url, body) => fetch(url, {{method: "POST", body, headers: {{"X-App": "1"}}}});
        post("{library.url}/search", "cups").then(async (reply) => document.body.append(await reply.text()));
        post("{library.url}/search?then=delete", ""); post("{library.url}/search", "_method=DELETE");
        post("/graph", "query {{ a }}"); post("/graph", "mutation {{ b }}"); post("/search", "");</script>"""

    async def script(run):
        page = await run.call("browser_open", url=site.url)
        await run.call("browser_fill", element=pin(page, "pw"), text="[secret pw]")
        return page, await run.call("browser_click", element=pin(page, "Find"))

    page, found = browse(browser, script, on_pending=None)
    assert "Found cups" in text(page) and text(found) == "Found q=tea"
    assert site.writes == [("POST", "/graph", "query { a }")]
    assert [(method, path) for method, path, _ in library.writes] == [("POST", "/search")] * 3
    assert PASSWORD not in "".join(library.heard)
