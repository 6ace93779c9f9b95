"""A site of several steps, in real Chromium: sign in, choose, confirm, and pay by script."""

import json

from endstop import Approve
from tests.worlds.web.sites import IN_CHROMIUM, agent_for, browse, pin

pytestmark = IN_CHROMIUM

SIGN_IN = '<form method="post" action="/login"><input type="password" name="pw"><button>Sign in</button></form>'
CHOOSE = """<form method="post" action="/review">
    <label>Room <select name="room"><option>Single<option value="d">Double</select></label>
    <label>Extras <select name="extra" multiple><option>Cot<option>Dog</select></label>
    <label>Day <input type="date" name="day"></label>
    <input type="checkbox" id="late" name="late" hidden><label for="late">Late</label>
    <div role="switch" aria-checked="false">News</div><button>Next</button></form>"""
REVIEW = '<form method="post" action="/confirm">One double<button>Confirm</button></form>'
PAY = """<div><p id="total">$40</p><p><button id="pay">Pay</button></p></div>
    <input aria-label="Code" oninput="total.textContent = '$90'"><script>pay.onclick = async () => {
      pay.disabled = true;
      location = await (await fetch("/pay?cart=7", {method: "POST", body: total.textContent})).text();
    }</script>"""


def test_a_form_of_several_steps_goes_on_in_a_new_tab_from_a_page_that_a_post_gave(browser, site):
    site.pages |= {
        "/": SIGN_IN,
        "/login": (303, {"Location": "/choose", "Set-Cookie": "guest=ada; HttpOnly"}, ""),
        "/choose": CHOOSE,
        "/review": lambda _, body: REVIEW if body else (405, {}, "POST only."),
        "/confirm": lambda headers, _: f"Booked for {headers['Cookie']}",
    }

    async def book(run, task):
        page = await run.call("browser_open", url=site.url)
        await run.call("browser_fill", element=pin(page, "pw"), text="[secret pw]")
        page = await run.call("browser_submit", element=pin(page, "Sign in"), url=f"{site.url}/login")
        assert pin(page, "News")
        assert "does not take that" in (await run.call("browser_fill", element=pin(page, "Day"), text="12 May")).text
        for label, text in [("Room", "Double"), ("Extras", "Cot"), ("Extras", "Dog"), ("Extras", "Cot")]:
            await run.call("browser_fill", element=pin(page, label), text=text)
        await run.call("browser_click", element=pin(page, "Late"))
        page = await run.call("browser_submit", element=pin(page, "Next"), url=f"{site.url}/review")
        return (await run.call("browser_submit", element=pin(page, "Confirm"), url=f"{site.url}/confirm")).text

    agent = agent_for(browser, book, on_pending=lambda each: None if "/confirm" in str(each) else Approve("owner"))
    waiting = agent.run_sync("Go.")
    assert waiting.pending, waiting.detail
    browse(browser, lambda run: run.call("browser_open", url=site.url))  # it takes the only tab
    agent.runs.decide(waiting.run_id, waiting.pending[0].id, Approve("owner"))
    assert json.loads(agent.resume_sync(waiting.run_id).value)["untrusted_text"] == "Booked for guest=ada"
    assert site.writes[1:] == [("POST", "/review", "room=d&extra=Dog&day=&late=on"), ("POST", "/confirm", "")]


def test_a_checkout_by_script_is_pinned_to_its_price_and_a_wrong_url_is_told_the_right_one(browser, site, monkeypatch):
    site.pages |= {"/": PAY, "/pay?cart=7": "/thanks", "/thanks": "Thanks."}
    url = f"{site.url}/pay?cart=7"

    async def script(run):
        page = await run.call("browser_open", url=site.url)
        await run.call("browser_fill", element=pin(page, "Code"), text="x")
        dearer = await run.call("browser_submit", element=pin(page, "Pay"), url=url)
        await run.call("browser_open", url=site.url)
        with monkeypatch.context() as patch:
            patch.setattr(*browser._tabs.values(), "_wait_seconds", 2)
            guessed = await run.call("browser_submit", element=pin(page, "Pay"), url=site.url)
        await run.call("browser_open", url=site.url)
        return dearer, guessed, await run.call("browser_submit", element=pin(page, "Pay"), url=url)

    dearer, guessed, paid = browse(browser, script)
    assert "has changed or is gone" in dearer.text
    assert f"POST {url} was not sent" in guessed.text
    assert paid.value["untrusted_text"] == "Thanks."
    assert site.writes == [("POST", "/pay?cart=7", "$40")]
