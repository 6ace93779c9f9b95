"""The detectors as a guard. Each check reads a bounded tail of the run, so its cost does not grow with the run."""

from collections.abc import Collection, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal

from endstop.core.codec import Json, as_text
from endstop.core.effects import ToolCall
from endstop.core.errors import UsageError, suggestion
from endstop.core.messages import Message, Text
from endstop.core.outcome import Why
from endstop.core.results import ToolResult
from endstop.diagnosis.actions import AGENT, WINDOW, Action, Past, Roles
from endstop.diagnosis.detectors import Detector, chosen
from endstop.diagnosis.failure_modes import MODES
from endstop.diagnosis.report import examine
from endstop.diagnosis.tool_errors import looks_failed
from endstop.kernel.guard import Guard, Verdict
from endstop.kernel.run import Run

_ACTIONS = ("warn", "ask", "stop")
_LEAD = "Possible failure mode"


@dataclass(frozen=True)
class Watch(Guard):
    """Runs the detectors of `endstop diagnose` on each call, result and answer.

    - `warn` tells the model: in a note on the call's result, or by sending its answer back once.
    - `ask` goes on only if `role` approves.
    - `stop` ends the turn.
    """

    action: Literal["warn", "ask", "stop"] = "warn"
    _: KW_ONLY
    enable: Collection[str] = ()
    disable: Collection[str] = ()
    roles: Roles = field(default_factory=dict)
    role: str = "operator"
    _detectors: dict[bool, list[Detector]] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if self.action not in _ACTIONS:
            raise UsageError(f"A Watch cannot {self.action!r}. {suggestion(str(self.action), _ACTIONS)}")
        picked = {team: chosen(team=team, enable=self.enable, disable=self.disable) for team in (False, True)}
        object.__setattr__(self, "_detectors", picked)

    async def on_call(self, run: Run, call: ToolCall) -> Verdict | None:
        actions, whole, made = _up_to_call(run, call)
        # What the model said beside its calls is judged once, with the first of them.
        beside = actions[-1:] if actions and actions[-1].kind == "say" and actions[-1].step == made.step else []
        return self._verdict(run, [*actions, made], whole, latest=1 + len(beside))

    async def on_result(self, run: Run, call: ToolCall, result: ToolResult) -> Verdict | None:
        actions, whole, made = _up_to_call(run, call)
        return self._verdict(run, [*actions, made, _result(made, result)], whole)

    async def on_output(self, run: Run, answer: Json) -> Verdict | None:
        messages, text = run.messages[-WINDOW - 1 :], as_text(answer)
        last = messages.pop() if messages and messages[-1].role == "assistant" and not messages[-1].calls else None
        # An answer that was sent back reached nobody, so the next is judged as if it came first.
        warned = False
        while len(messages) > 1 and _is_correction(messages[-1]):
            warned = warned or _LEAD in messages[-1].text
            del messages[-2 if messages[-2].role == "assistant" else -1 :]
        actions, whole = _said(run, messages), len(run.messages) <= WINDOW
        if not any(action.kind == "call" for action in actions):
            actions, whole = _with_calls(run, actions)
        said = Action("say", _next_step(actions), run.actor, text, yields=True, final=True)
        verdict = self._verdict(run, [*actions, said], whole)
        # Only the model's own answer can be sent back to it, and only until its pattern has returned.
        can_go_back = last and (run.output or last.text == text) and not run._scope.final
        if verdict and verdict.action == "warn" and not warned and can_go_back:
            return Verdict("deny", verdict.reason)
        return verdict

    def _verdict(self, run: Run, actions: list[Action], whole: bool, latest: int = 1) -> Verdict | None:
        detectors = self._detectors[run.actor != AGENT]
        findings = [
            found
            for at in range(len(actions) - latest, len(actions))
            for found in examine(actions[at], Past.before(actions, at, self.roles, whole=whole), detectors)
        ]
        if not findings:
            return None
        # No evidence is quoted: a reason speaks with the runtime's voice, and a tool's text must not borrow it.
        reason = " ".join(f"{_LEAD} {each.mode} ({MODES[each.mode].name.lower()}): {each.reason}" for each in findings)
        circling = all(each.mode in ("1.3", "1.5", "2.1") for each in findings)
        return Verdict(self.action, reason, role=self.role, why=Why.NO_PROGRESS if circling else Why.BLOCKED)


def _up_to_call(run: Run, call: ToolCall) -> tuple[list[Action], bool, Action]:
    """The actions before a call, whether they reach back to the run's start, and the call's own action."""
    messages = run.messages[-WINDOW - 1 :]
    proposed = [each.id for each in messages[-1].calls] if messages else []
    actions = _said(run, messages)
    if call.call_id not in proposed:  # a Gate's call, a pattern's own, or that of a branch which did not ask last
        actions, whole = _with_calls(run, [action for action in actions if action.kind in ("brief", "user")])
        return actions, whole, Action("call", _next_step(actions), run.actor, tool=call.tool, args=call.args)
    # The call is taken as the model wrote it, like those before it, and not with its defaults filled in.
    at = len(actions) - len(proposed) + proposed.index(call.call_id)
    return actions[:at], len(run.messages) <= WINDOW, actions[at]


def _said(run: Run, messages: Sequence[Message]) -> list[Action]:
    actions: list[Action] = []
    asked: dict[str, Action] = {}
    for step, message in enumerate(messages):
        if message.role == "tool":
            if cause := asked.get(message.call_id):
                failed = message.error or looks_failed(message.text)
                actions.append(
                    Action("result", step, run.actor, message.text, tool=cause.tool, failed=failed, cause=cause)
                )
        elif message.role == "system" or _is_correction(message):
            actions.append(Action("brief", step, "system", message.text))
        elif message.role == "user":
            actions.append(Action("user", step, "user", message.text))
        elif message.text:
            actions.append(Action("say", step, run.actor, message.text, aside=bool(message.calls)))
        for call in message.calls:
            asked[call.id] = Action("call", step, run.actor, tool=call.tool, args=call.args)
            actions.append(asked[call.id])
    return actions


def _with_calls(run: Run, actions: list[Action]) -> tuple[list[Action], bool]:
    """Adds the run's latest calls, for when the messages do not show them."""
    for record in run.calls[-WINDOW // 2 :]:
        made = Action("call", _next_step(actions), record.actor, tool=record.tool, args=record.args)
        actions += [made, _result(made, record.result)] if record.result else []
    return actions, len(run.messages) <= WINDOW and len(run.calls) <= WINDOW // 2


def _next_step(actions: Sequence[Action]) -> int:
    return actions[-1].step + 1 if actions else 0


def _result(cause: Action, result: ToolResult) -> Action:
    failed = not result.happened or looks_failed(result.value)
    return Action("result", cause.step + 1, cause.agent, result.text, tool=cause.tool, failed=failed, cause=cause)


def _is_correction(message: Message) -> bool:
    return message.role == "user" and any(isinstance(part, Text) and part.source == "endstop" for part in message.parts)
