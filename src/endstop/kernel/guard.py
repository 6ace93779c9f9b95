"""The one protocol for every check that is not the policy. A guard can tighten what the policy allows, never loosen."""

from dataclasses import KW_ONLY, dataclass

from endstop.core.codec import Json
from endstop.core.effects import ToolCall
from endstop.core.events import Action
from endstop.core.outcome import Why
from endstop.core.results import ToolResult
from endstop.kernel.run import Run


@dataclass(frozen=True)
class Verdict:
    """What a guard says when it does not pass.

    - `warn`: go on, and tell the model `reason`.
    - `redact`: go on with `value` in place of the input, reply, arguments, result or answer.
    - `ask`: go on only if `role` approves.
    - `deny`: refuse this one thing.
    - `stop`: refuse it and end the turn with `why`.
    """

    action: Action
    reason: str
    value: Json = None
    _: KW_ONLY
    role: str = "operator"
    why: Why = Why.BLOCKED


class Guard:
    """A check on inputs, replies, calls, results or answers.

    Override any of the five methods; returning `None` passes, and raising denies.

    A guard is not replayed, since its verdicts are journalled. So it keeps no state of its own: it reads the past
    from `run.calls`. It may await `run.ask` and `run.step`, at the run's expense, but can call no tool.
    """

    @property
    def name(self) -> str:
        return type(self).__name__

    async def on_input(self, run: Run, text: str) -> Verdict | None:
        return None

    async def on_reply(self, run: Run, reply: dict[str, Json]) -> Verdict | None:
        """Judge a model's reply.

        `{"text": ..., "calls": [{"tool": ..., "args": ...}]}`, before it is journalled or streamed.

        It may redact the text and the arguments, deny or stop. Warning and asking belong to the calls or the answer.
        """
        return None

    async def on_call(self, run: Run, call: ToolCall) -> Verdict | None:
        return None

    async def on_result(self, run: Run, call: ToolCall, result: ToolResult) -> Verdict | None:
        return None

    async def on_output(self, run: Run, answer: Json) -> Verdict | None:
        return None
