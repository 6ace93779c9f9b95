"""What is approved is what was shown, in a real browser."""

import pytest

from endstop import Approve, Reject
from tests.console.browser import aside, expect
from tests.console.server import until

pytestmark = pytest.mark.heavy


def card_of(page, text):
    """The first card whose own arguments or question hold the text."""
    return page.locator(".ask", has=page.locator(".args, p.text", has_text=text)).first


def edit(card, name, value):
    if not card.locator(".editor").evaluate("editor => editor.open"):
        card.get_by_text("Change the arguments").click()
    card.get_by_label(name).fill(value)


def press(place, name):
    place.get_by_role("button", name=name).click()


def test_an_edit_and_a_reason_stay_with_their_card_after_back(office):
    office.run("Refund 1041 $300", "first")
    office.run("Refund 1042 $450", "second")
    page = office.page()
    first, second = card_of(page, "1041"), card_of(page, "1042")
    expect(second).to_be_visible()
    first.get_by_label("Reason for rejecting").fill("Meant for the first")
    edit(first, "amount", "250")
    press(first, "Approve with 1 change")
    for part in ("Approved by kim", "changed amount from 300 to 250", "R-1041"):
        expect(first).to_contain_text(part)
    first.get_by_role("link", name="first").click()
    expect(page.locator("#status")).to_have_text("done")
    page.evaluate("history.back()")
    expect(page.locator(".ask")).to_have_count(1)
    expect(second.get_by_label("Reason for rejecting")).to_have_value("")
    expect(second.get_by_label("amount")).to_have_value("450")

    edit(second, "amount", "1")
    second.get_by_text("Change the arguments").click()  # folded, so the edit is dropped
    second.get_by_label("Reason for rejecting").press("Enter")
    press(second, "Approve")
    expect(second).to_contain_text("R-1042")
    assert office.desk.paid == [("1041", 250), ("1042", 450)]


def test_two_people_on_one_card(office):
    office.run("Refund 1043 $1500", "r", context={"customer": "bo"})
    kim, fay = office.page(), office.page("fay")
    for part in ("amount (1500) is more than 200", "Refund 1043 $1500", '"bo"'):
        expect(kim.locator(".ask")).to_contain_text(part)
    edit(kim.locator(".ask"), "amount", "110")
    press(fay, "Approve")
    expect(kim.locator(".ask")).to_contain_text("Approved by fay as finance")
    kim.keyboard.type("0")  # where the caret was
    press(kim, "Approve with 1 change")

    again = fay.locator(".ask:not(.closed)")
    expect(again).to_contain_text("kim, as manager, changed amount from 1500 to 1100")
    assert not office.desk.paid
    press(again, "Approve")
    expect(kim.locator(".ask")).to_contain_text("R-1043")
    assert office.desk.paid == [("1043", 1100)]


def test_a_bad_edit_says_why_and_can_be_mended(office):
    office.run("Refund 1044 $300", "r")
    card = office.page().locator(".ask")
    for typed, reason in [("$250", "amount must be a number"), ("2500", "No refund is above 2,000")]:
        edit(card, "amount", typed)
        press(card, "Approve")
        expect(card.get_by_role("status")).to_contain_text(reason)
    edit(card, "amount", "250.50")
    card.get_by_role("combobox").select_option("credit")
    press(card, "Approve with 2 changes")
    expect(card).to_contain_text('to from "card" to "credit"')
    until(lambda: office.desk.paid == [("1044", 250.5)])


def test_what_the_user_writes_meanwhile_must_be_read_first(office):
    office.run("Refund 1045 $300", "r")
    page = office.page(path="/runs/r")
    (message := page.get_by_label("The user's next message")).fill("Half a thought")
    aside(office.agent.send_sync, "r", "No, stop!")
    expect(page.locator(".ask")).to_contain_text("The user has written since: No, stop!")
    press(page, "Approve")
    expect(page.locator(".ask").get_by_role("status")).to_contain_text("nothing was decided")
    assert not office.desk.paid
    press(page, "I have read it again")
    press(page, "Approve")
    expect(page.locator("#status")).to_have_text("done")
    expect(message).to_have_value("Half a thought")


def test_a_card_says_what_became_of_it(office):
    rejected, overtaken = office.run("Refund 1046 $300 and 1047 $400", "r").pending
    office.run("Refund 1047 $100 later", "other", office.desk.agent(mode="dry_run"))
    page = office.page()
    expect(card_of(page, "1046").locator(".related")).to_contain_text('order="1047"')
    office.run("Refund 1048 $300", "slow", office.desk.agent(approval_seconds=1e-3))
    office.agent.runs.decide("r", rejected.id, Reject("lee", "Outside the window."))
    expect(card_of(page, "1046")).to_contain_text("Rejected by lee")
    office.run("Refund 1047 $100", "quick")
    office.agent.runs.decide("r", overtaken.id, Approve("lee"))
    expect(page.locator(".ask").nth(1)).to_contain_text("refund denied")
    (asked,) = [it.event for it in office.agent.runs.events("slow") if hasattr(it.event, "expires")]
    page.goto(f"/runs/slow/pending/{asked.pending}")
    expect(page.locator(".fate")).to_have_text("Expired")


def test_a_doubt_takes_a_typed_result_and_a_question_an_answer(office):
    office.run("Refund 1049 $13", "doubt")
    office.run("Ask: Card or credit?", "question")
    page = office.page()
    doubt, question = card_of(page, "1049"), card_of(page, "Card or credit?")
    press(doubt, "It happened")
    expect(doubt.get_by_role("status")).to_have_text("Give the cents, which the policy needs.")
    doubt.get_by_label("cents").fill("1300")
    doubt.get_by_label("receipt").fill("R-77")
    press(doubt, "It happened")
    expect(doubt).to_contain_text("Resolved as done by kim")
    until(lambda: office.agent.runs.get("doubt").status == "done")
    press(question, "Answer")
    expect(question.get_by_role("status")).to_have_text("Type your answer first.")
    question.get_by_label("Your answer").fill("Card")
    press(question, "Answer")
    expect(question).to_contain_text("Answered by kim")


def test_a_start_or_a_message_whose_answer_is_lost_is_taken_once(office):
    page = office.page(path="/start")

    def press_twice(name):
        page.evaluate("""() => {
            const real = fetch;
            fetch = async (address, request) => {
                const response = await real(address, request);
                if (request?.method !== "POST") return response;
                fetch = real;
                throw new TypeError("Failed to fetch");
            };
        }""")
        press(page, name)
        expect(page.get_by_text("It is safe to press again")).to_be_visible()
        press(page, name)

    page.get_by_label("Task").fill("<script>alert(1)</script> Refund 1050 $20")
    press_twice("Start")
    expect(page.locator("#status")).to_have_text("done")
    page.get_by_label("The user's next message").fill("Thank you")
    press_twice("Send")
    expect(page.get_by_text("has turn 2 already")).to_be_visible()
    (run,) = office.agent.runs.list()
    assert (office.desk.paid, office.agent.runs.get(run.run_id).turns) == ([("1050", 20)], 2)


def test_a_later_page_of_the_inbox_keeps_its_cards(office, monkeypatch):
    monkeypatch.setattr("endstop.console.pages.inbox.CARDS_SHOWN", 2)
    pending = [office.run(f"Refund {order} $300", f"r{order}").pending[0] for order in range(2001, 2005)]
    page = office.page()
    page.get_by_role("link", name="2 newer").click()
    expect(page.locator(".ask").first).to_contain_text("2003")
    office.agent.runs.decide("r2001", pending[0].id, Reject("lee"))
    expect(page.locator("#count")).to_have_text("3")
    expect(page.locator(".ask form")).to_have_count(2)
    for each in pending[2:]:
        office.agent.runs.decide(each.run_id, each.id, Reject("lee"))
    expect(page.locator("#count")).to_have_text("1")
    page.reload()
    expect(page.locator("#nothing")).to_contain_text("1 older still waits")

    office.run("Ask: Which colour?", "q")
    expect(page.locator("#count")).to_have_text("2")
    page.get_by_role("link", name="Show as a list").click()
    expect(page.locator("tbody tr")).to_have_count(2)
    page.get_by_label("Any kind").select_option("question")
    expect(page.locator("tbody tr")).to_have_count(1)
    page.goto("/?view=list&q=2002")
    page.locator("tbody a").click()
    expect(page.locator(".ask .args")).to_contain_text("2002")
