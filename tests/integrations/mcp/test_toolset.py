import os
import signal
import time
from decimal import Decimal

import pytest

from endstop import Agent, EndstopError, Gate, UsageError
from endstop.integrations.mcp import MCPTools
from endstop.testing import FunctionModel, call
from tests.integrations.mcp.harness import REFUNDS, SHOP
from tests.integrations.mcp.shop import FATAL, paid


def scripted(*replies):
    return FunctionModel(lambda messages: replies[sum(message.role == "assistant" for message in messages)])


@pytest.mark.heavy
def test_an_agent_uses_a_servers_tools_under_its_policy_and_a_death_leaves_doubt():
    sign_in = call("find_user", email="ada"), call("get_order", order_id="A")
    with MCPTools(SHOP, policy=REFUNDS) as shop:
        assert {tool.name: tool.effect for tool in shop} == {
            "find_user": "read",
            "get_order": "read",
            "refund": "write",
        }
        model = scripted(*sign_in, [call("refund", order_id="A", amount=amount) for amount in (190, 191, 192)], "Done.")
        agent = Agent(model, tools=shop, policy=REFUNDS)
        assert agent.run_sync("Refund.", run_id="r").why == "done"
        dying = Agent(scripted(*sign_in, call("refund", order_id="A", amount=FATAL)), tools=shop, policy=REFUNDS)
        assert dying.run_sync("Refund.").why == "in_doubt"
    assert agent.replay_sync("r").value == "Done." and paid() == [190, 191, FATAL]


@pytest.mark.heavy
def test_a_server_that_died_while_idle_is_started_again_with_no_doubt():
    with MCPTools(SHOP, only=["get_process", "close_shop", "refund"], prefix="s_") as shop:
        assert {tool.effect for tool in shop} == {"write"}
        gate = Gate(None, tools=shop)
        first = gate.call_sync("r", "1", "s_get_process", {}).value
        assert gate.call_sync("r", "2", "s_get_process", {}).value == first
        inexact = gate.call_sync("r", "3", "s_refund", {"order_id": "A", "amount": Decimal("0.10000000000000000001")})
        assert "exactly" in inexact.text and not paid()
        os.kill(first, signal.SIGKILL)
        while not shop._upstream._lost.is_set():
            time.sleep(0.01)
        second = gate.call_sync("r", "4", "s_get_process", {}).value
        assert second != first
    with pytest.raises(ProcessLookupError):
        os.kill(second, 0)
    assert "has been closed" in gate.call_sync("r", "5", "s_get_process", {}).text


def test_a_server_that_cannot_start_is_an_error():
    with pytest.raises(EndstopError, match="'no-such-server' did not answer: No such file"):
        MCPTools("./no-such-server --flag")
    with pytest.raises(UsageError, match="needs a command or a URL"):
        MCPTools("")
