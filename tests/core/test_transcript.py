import pickle
import subprocess
import sys

from hypothesis import given
from hypothesis import strategies as st

from endstop.core.messages import Call, Message, Text, assistant, correction, system, user
from endstop.core.transcript import Transcript


def test_two_extensions_of_one_prefix_do_not_see_each_other():
    base = Transcript([user("q")])
    left, right = base + [assistant("l")], base + [assistant("r")]
    assert [[m.text for m in t] for t in (base, left, right)] == [["q"], ["q", "l"], ["q", "r"]]
    assert left != right and left == Transcript([user("q"), assistant("l")]) and base[-1].text == "q"


def conversation(shape):
    messages = [system("rules"), user("first")]
    for at, (calls, size) in enumerate(shape):
        if calls < 0:
            messages += [assistant("a" * size), user(f"next {at}") if calls == -1 else correction("again")]
        elif ids := [f"{at}-{n}" for n in range(calls)]:
            messages.append(Message("assistant", tuple(Call("t", {}, id) for id in ids)))
            messages += [Message("tool", (Text("r" * size),), call_id=id) for id in ids]
    return Transcript(messages)


@given(st.lists(st.tuples(st.integers(-2, 3), st.integers(0, 300)), max_size=15), st.integers(0, 900))
def test_trimming_keeps_calls_with_their_results(shape, tokens):
    whole = conversation(shape)
    kept = whole.trimmed(tokens)
    assert [call.id for m in kept for call in m.calls] == [m.call_id for m in kept if m.role == "tool"]
    request = [m for m in whole if m.role == "user" and m.text != "again"][-1]
    assert kept[0] is whole[0] and kept[1].role == "user" and kept[-1] is whole[-1] and request in kept
    assert kept.tokens <= tokens or sum(m.role != "tool" for m in kept) <= 3


def test_a_message_from_another_process_is_the_same_message():
    code = "import pickle, sys, endstop as e; pickle.dump(e.Message('user', (e.Text('q'),)), sys.stdout.buffer)"
    assert Transcript([pickle.loads(subprocess.check_output([sys.executable, "-c", code]))]) == Transcript([user("q")])


def test_subclasses_of_parts_are_read():
    class Quote(Text):
        pass

    class Order(Call):
        pass

    message = Message("assistant", (Quote("said"), order := Order("buy", {})))
    assert (message.text, message.calls) == ("said", (order,))


def test_a_correction_does_not_push_out_the_call_before_it():
    whole = conversation([(1, 10), (1, 900)]) + [correction("again")]
    assert whole.trimmed(100)[2:] == whole[-3:]
