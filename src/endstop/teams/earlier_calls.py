"""What a role is shown of its own earlier calls, so that it need not make them again."""

from collections.abc import Mapping

from endstop.core.codec import Json
from endstop.core.results import ToolResult
from endstop.kernel.run import Run
from endstop.policy.frames import stack_move
from endstop.teams.messages import quoted, visible

MAX_RESULT_CHARS = 4000
MAX_CHARS = 20_000  # of all that is recalled
MAX_SEARCHED = 2000  # of the run's latest calls


def line(tool: str, args: Mapping[str, Json], result: ToolResult) -> str:
    """One call, on one line."""
    text = visible(result).text
    cut = {"cut": True} if len(text) > MAX_RESULT_CHARS else {}
    return quoted({"tool": tool, "args": args, "result": text[:MAX_RESULT_CHARS], **cut})


def recalled(run: Run, actor: str, most: int) -> dict[str, str]:
    """The actor's latest calls by id, oldest first. Of a sub-task's frame, only the result is among them."""
    policy, found = getattr(run._scope.frames, "policy", None), dict[str, str]()
    depth = size = 0
    for call in reversed(run.calls[-MAX_SEARCHED:] if most else ()):
        assert call.result
        move = stack_move(policy, call.tool) if policy and call.result.happened else 0
        if depth == 0 and move <= 0 and call.actor == actor and run.made(call):
            if (size := size + len(text := line(call.tool, call.proposed.args, call.result))) > MAX_CHARS:
                break
            found[call.id] = text
        if (depth := depth - move) < 0 or len(found) == most:
            break
    return dict(reversed(found.items()))
