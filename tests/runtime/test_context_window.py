from itertools import pairwise

import pytest

from endstop import Agent, ModelError, tool
from endstop.core.messages import Call, Message, Text, assistant, system, user
from endstop.core.transcript import Transcript
from endstop.runtime.model.context_window import fitted
from endstop.testing import FunctionModel, call


def exchange(*results):
    asked = Message("assistant", tuple(Call("read", {}, str(at)) for at in range(len(results))))
    return [asked, *(Message("tool", (Text(text),), call_id=str(at)) for at, text in enumerate(results))]


@pytest.mark.parametrize("filler", ["log line\n", "日本語のログ"])
def test_a_long_result_keeps_its_ends_and_leaves_room_for_the_conversation(filler):
    earlier = [system("Be brief."), user("I am Ada."), assistant("Hello."), user("Read.")]
    shown = fitted(Transcript([*earlier, *exchange(f"first {filler * 9000} last")]), 4000)
    assert shown[:4] == earlier and 2500 < shown.tokens <= 4000
    assert shown[-1].text.startswith("first") and shown[-1].text.endswith("last") and "Cut to fit" in shown[-1].text


def test_parallel_results_share_the_window_and_a_short_one_stays_whole():
    shown = fitted(Transcript([user("Read."), *exchange("a" * 50_000, "short", "b" * 9000)]), 3000)
    assert shown.tokens <= 3000 and shown[3].text == "short"
    assert all(message.tokens > 1300 and message.text.count("Cut to fit") == 1 for message in (shown[2], shown[4]))


def test_the_start_of_a_full_window_seldom_moves():
    messages, prompts = Transcript([system("Be brief.")]), []
    for turn in range(600):
        prompts.append(fitted(messages := messages + [user(f"Question {turn}")], 4000))
        messages += [assistant("An answer.")]
    assert all(3400 < prompt.tokens <= 4000 for prompt in prompts[200:])
    assert sum(not after.extends(before) for before, after in pairwise(prompts)) < 30


def test_a_fallback_gets_a_prompt_that_fits_its_own_window():
    def first(messages):
        if messages[-1].role == "tool":
            raise ModelError("Down.")
        return call("read")

    small = FunctionModel(lambda messages: str(messages.tokens))
    small.context_tokens = 2000
    read = tool(lambda: "x " * 20_000, name="read", effect="read")
    assert int(Agent(FunctionModel(first), fallback=small, tools=[read]).run_sync("Go.").value) <= 1500


def test_a_long_result_of_an_earlier_turn_makes_way_for_the_conversation():
    chat = [user("I am Ada."), assistant("Hello.")]
    for turn in range(3):
        chat += [user(f"Read {turn}."), *exchange("log " * 9000), assistant(f"It says {turn}.")]
    shown = fitted(Transcript([*chat, user("Who am I?")]), 4000)
    assert len(shown) == len(chat) + 1 and shown.tokens <= 4000


@pytest.mark.parametrize("ending", [[assistant("Shall I pay?")], exchange("paid")], ids=["answer", "approved call"])
@pytest.mark.parametrize("work", [[], exchange("log " * 9000)], ids=["first step", "later step"])
def test_a_turn_that_overflowed_leaves_its_request_and_its_end_to_the_next(ending, work):
    long_turn = [message for _ in range(40) for message in exchange("row " * 200)]
    chat = [system("Be brief."), user("Check the bill."), *long_turn, *ending, user("Yes?"), *work]
    shown = fitted(Transcript(chat), 4000)
    assert shown[: 3 + len(ending)] == [*chat[:2], *ending, user("Yes?")] and shown.tokens <= 4000
    assert len(shown) == 3 + len(ending) + len(work)


@pytest.mark.parametrize(
    ("results", "written"),
    [(["paid", *["log " * 9000] * 5], "Hello?"), (["paid"], "blah " * 9000)],
    ids=["results", "message"],
)
def test_results_that_the_model_has_yet_to_see_outlast_what_the_user_wrote_meanwhile(results, written):
    chat = [system("Be brief."), user("Pay."), *exchange(*results), user(written), user("Well?"), user("Anyone?")]
    shown = fitted(Transcript(chat), 4000)
    assert shown[:4] == chat[:4] and shown[-2:] == chat[-2:] and shown.tokens <= 4000
    assert [message.call_id for message in shown if message.role == "tool"] == [call.id for call in chat[2].calls]


def test_a_message_that_got_no_answer_outlasts_the_turn_before():
    chat = [user("old " * 1000), assistant("Yes."), user("new " * 2500), user("Well?")]
    assert list(fitted(Transcript(chat), 4000))[-2:] == chat[-2:]
