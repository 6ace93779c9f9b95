"""Tools with which a model turns to a person. Like any tool, each needs an entry in the policy."""

from endstop.core.errors import ToolError
from endstop.core.outcome import Stop, Why
from endstop.kernel.run import Run
from endstop.tools.tool import tool


@tool
async def ask_user(run: Run, question: str) -> str:
    """Ask the user something that you need to know, and wait for the answer."""
    if (answer := await run.question(question)) is None:
        raise ToolError("The user did not answer.")
    return answer


@tool
async def hand_off(run: Run, reason: str) -> None:
    """Hand the conversation to a person, when you cannot or may not help. This ends your turn."""
    raise Stop(Why.HANDED_OFF, reason)
