import pytest

from endstop.patterns import atomic, react
from endstop.testing import call
from tests.patterns.suite import Case, Suite, run_embedded


def reply(messages):
    script = [[call("lookup", query="six"), call("record", text="a")], call("record", text="b"), "42"]
    return script[min(2, sum(message.role == "assistant" for message in messages))]


class TestReact(Suite):
    case = Case(react, reply, "42", writes=("a", "b"))

    @pytest.mark.heavy
    def test_on_the_embedded_model(self):
        assert "Paris" in run_embedded(react, "What is the capital of France?").value


class TestAtomic(Suite):
    case = Case(atomic(react), reply, "42", writes=("a", "b"))
