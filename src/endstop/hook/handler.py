"""Puts a coding agent's events to the gate. A session is a run.

- A call is admitted before the agent makes it. If nothing more is heard of it, it stays attempted, and blocks nothing.
- No event says how the user answered the agent's question about a call. So the call is admitted at its report or the
  session's next event, unless the log shows a no by then. One that bears on other sessions is admitted at once.
- A call's key holds a fingerprint of its input, by which a retry and a report with no id find it.
"""

import asyncio
import getpass
import os
import secrets
import shlex
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from endstop.coding.agent_output import is_in_background
from endstop.coding.vocabulary import Call, may_fail_partly, translate
from endstop.coding.workspace import Workspace, enclosing_project, policy_files
from endstop.core.codec import Json, as_text, digest
from endstop.core.decisions import Approve, Reject
from endstop.core.outcome import Pending, Why
from endstop.gate.calls import CallRecord
from endstop.gate.ledger import Ledger
from endstop.gate.states import State
from endstop.hook.agent_logs import has_command_failed, was_declined
from endstop.hook.protocols import PASS, Event, Reply
from endstop.journal import is_url
from endstop.policy import load_policy
from endstop.runtime.detached_gate import DetachedGate
from endstop.runtime.gate import KEYED, Waiting
from endstop.tools.tool import AnyTool, Tool

RECENT_CALLS = 1000  # among which a retry or a report is sought
UNREPORTED_CALLS = 20  # and among which Codex's log is asked for outcomes
MAX_ERROR_CHARS = 200

# These say nothing of what a call does, and a model seldom repeats them word for word.
_INCIDENTAL = ("description", "justification", "timeout", "timeout_ms", "yield_time_ms", "max_output_tokens")
_MAY_ASK = "?"  # ends the key of a call that the agent can put to its user
_JOURNAL_FILES = ("", "-wal", "-shm", "-journal", "-lock")
_REWRITTEN = "Endstop cannot change a call's arguments here, and a guard or an approver changed these."


class Handler:
    def __init__(
        self, policy: str, journal: str, facts: Mapping[str, Callable[..., Any]] | None, context: Mapping[str, Json]
    ) -> None:
        stamps = _stamps([policy])  # first, so that an edit during the load is noticed
        self._policy, self._journal, self._context = load_policy(policy), journal, context
        self._files = policy_files(self._policy)
        self._stamps = _stamps(self._files) | stamps
        self._gate = DetachedGate(self._policy, journal=journal, facts=facts, name="hook")
        self._own = [*self._files, *(() if is_url(journal) else (journal + each for each in _JOURNAL_FILES))]
        self._own += [each.__code__.co_filename for each in (facts or {}).values() if hasattr(each, "__code__")]
        shell = self._policy.rules_for("shell")
        self._reads_outcomes = bool(shell.after or shell.ensure or shell.charges or self._policy.trackers)
        self._journal_file: int | None = None
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._sent_back: dict[str, int] = {}  # how many calls a run had made when its end was last refused
        self._unconfirmed: dict[str, set[str]] = {}  # by run: the calls that were admitted before the user's answer
        self._tools: dict[str, AnyTool] = {}

    def is_current(self) -> bool:
        """Whether the policy's files are as they were loaded, and the journal is the file that was opened."""
        return self._stamps == _stamps(list(self._stamps)) and self._journal_file in (None, _inode(self._journal))

    async def handle(self, event: Event) -> Reply:
        name = f"{self._policy.name}-{event.agent}-{event.session}"
        run = name if len(name) <= 200 and name.isprintable() and ":" not in name else f"{event.agent}-{digest(name)}"
        try:
            async with self._locks.setdefault(run, asyncio.Lock()):
                async with self._gate.opened(run, lambda: self._first_context(event)) as ledger:
                    reply = await self._handle(_Delivery(event, run, ledger))
                    can_end = event.kind == "end" and (event.can_ask or not ledger.asks)
                if can_end:  # not while an approval may yet come, for a session that is resumed
                    self._sent_back.pop(run, None)
                    self._unconfirmed.pop(run, None)
                    await self._gate.end(run)
                return reply
        except Waiting as waiting:
            return Reply("refuse", self._next_step_advice(waiting))
        finally:
            self._note_journal()

    def _note_journal(self) -> None:
        if self._journal_file is None and (found := _inode(self._journal)):
            self._journal_file, folder = found, Path(self._journal).parent
            if folder.name == ".endstop":
                with suppress(OSError), (folder / ".gitignore").open("x") as file:
                    file.write("*\n")

    def _first_context(self, event: Event) -> dict[str, Json]:
        project, home = (str(self._context.get(name) or "") for name in ("project", "home"))
        if not project and self._files and not enclosing_project(event.cwd):  # the agent has left its project already
            project = enclosing_project(os.path.dirname(self._files[0]))
        workspace = Workspace.around(event.cwd, files=self._own, project=project, home=home)
        return {**workspace.context(), **self._context, "project": workspace.project, "home": workspace.home}

    async def _handle(self, sent: "_Delivery") -> Reply:
        event = sent.event
        if event.agent == "codex" and event.kind in ("before", "stop") and self._reads_outcomes:
            await self._report_from_log(sent)
        if event.agent == "claude-code" and event.kind != "after":
            await self._settle_questions(sent)
        if event.kind == "before":
            return await self._before(sent)
        if event.kind == "after":
            return await self._after(sent)
        if event.kind == "stop":
            return await self._stop(sent)
        if event.kind != "prompt" or not event.users_words.strip():
            return PASS
        objection = (await self._gate.hear(sent.run, event.users_words)).objection
        return Reply("refuse", f"Endstop refused this prompt: {objection}") if objection else PASS

    async def _report_from_log(self, sent: "_Delivery") -> None:
        """Report open commands from the agent's log.

        Codex may not report a command that ended after the model had moved on, but its log has the outcome.
        """
        if self._keeps_result("shell"):
            return
        for call in reversed(list(islice(reversed(sent.ledger.calls.values()), UNREPORTED_CALLS))):
            is_open = call.state is State.DETACHED and call.tool == "shell"
            if is_open and (failed := await has_command_failed(sent.log, _call_id(call), wait=False)) is not None:
                await self._gate.report(sent.run, _key(call), "", error="It failed." if failed else None, partial=True)

    async def _settle_questions(self, sent: "_Delivery") -> None:
        """Count each unreported call that the user was asked about as attempted, unless the log shows a no."""
        unconfirmed = self._unconfirmed.get(sent.run, set())
        for call in [sent.ledger.calls[id] for id in unconfirmed if id in sent.ledger.calls]:
            is_open = call.state is State.DETACHED
            if (declined := is_open and await was_declined(sent.log, _call_id(call), wait=False)) is not None:
                unconfirmed.remove(call.id)
            if declined:
                await self._gate.report(sent.run, _key(call), error="The user declined it.")
        for call in [sent.ledger.calls[id] for id in sent.ledger.asks if sent.is_put_to_user(id)]:
            declined = await was_declined(sent.log, _call_id(call), wait=sent.event.kind != "end")
            await self._record_answer(sent, call, None if declined is None else not declined)

    def _keeps_result(self, tool: str) -> bool:
        """Whether to journal a tool's result. It may be a secret, so that is only if the policy reads it."""
        return bool(self._policy.rules_for(tool).returns or self._policy.error_prefix or self._policy.guards)

    async def _before(self, sent: "_Delivery") -> Reply:
        event, context = sent.event, sent.ledger.context
        workspace = Workspace(context["project"], context["home"], tuple(context["scratch"]), tuple(context["own"]))
        call = translate(event.tool, event.args, event.cwd, workspace, self._policy)
        if sent.is_part_of_admitted(call):
            return PASS
        key = f"{sent.mark}:{sent.call_id}:{secrets.token_hex(4)}{_MAY_ASK * event.can_ask}"
        if asked := sent.asked_before(call):
            key, call = _key(asked), Call(asked.tool, asked.proposed.args)
        try:
            result = await self._gate.start(sent.run, key, self._tool(call.tool), call.args)
        except Waiting as waiting:
            if not sent.is_put_to_user(KEYED + key):
                raise
            return await self._ask_user(sent, sent.ledger.calls[KEYED + key], _reasons(_approvals(waiting)))
        if result:
            return Reply("refuse", f"Endstop denied this call: {result.reason}")
        if sent.ledger.calls[KEYED + key].args != call.args:
            await self._gate.report(sent.run, key, error=_REWRITTEN)
            return Reply("refuse", _REWRITTEN)
        return PASS

    async def _ask_user(self, sent: "_Delivery", call: CallRecord, reasons: str) -> Reply:
        """Have the agent put a call to its user.

        After the user's yes nothing can stop the call, so a halt or another session's use must be seen to now.
        """
        rules = self._policy.rules_for(call.tool)
        if halt := self._gate.halt_on(self._tool(call.tool)):
            await self._record_answer(sent, call, False, "a halt")
            raise Waiting(Why.WRITES_HALTED, halt, ())
        is_shared = rules.charges or (rules.before and self._policy.shared)
        if is_shared and not await self._record_answer(sent, call, None):
            return Reply("refuse", "Endstop could not admit this call, since a limit or a rule has just changed.")
        return Reply("ask", f"Endstop: {reasons}")

    async def _after(self, sent: "_Delivery") -> Reply:
        event = sent.event
        if (call := sent.reported()) is None:
            return PASS
        if call.state is State.ASKING and not await self._record_answer(sent, call, True):
            return Reply("warn", "Endstop could not count a call that you approved: by then its rules needed more.")
        is_shell = call.tool == "shell"
        error, output = event.error(is_shell), event.output
        if not error and is_shell and (event.is_left_running or is_in_background(event.args, as_text(output))):
            return PASS
        if not error and event.agent == "codex" and event.tool == "Bash":
            failed = await has_command_failed(sent.log, sent.call_id, wait=self._reads_outcomes)
            if failed is None and not self._policy.guards:
                return PASS
            error = "It failed." if failed else None
        value = output if self._keeps_result(call.tool) else ""
        error = error and error.partition("\n")[0][:MAX_ERROR_CHARS]
        result = await self._gate.report(sent.run, _key(call), value, error=error, partial=may_fail_partly(call.tool))
        if result.status == "withheld":
            return Reply("refuse", f"Endstop withheld this result: {result.reason}")
        if result.ok and result.value != value:
            return Reply("refuse", f"Endstop redacted this result: {as_text(result.value)}")
        return PASS

    async def _record_answer(self, sent: "_Delivery", call: CallRecord, is_yes: bool | None, by: str = "") -> bool:
        """Record the answer to the agent's question, where `None` is unknown. Gives whether the call is admitted."""
        by = by or f"{_user()}, {'unconfirmed, ' * (is_yes is None)}at the prompt of {sent.event.agent}"
        for request in list(sent.ledger.asks[call.id].values()) if sent.is_put_to_user(call.id) else ():
            if request.decision is None:
                await self._gate.decide(sent.run, request.event.pending, Reject(by) if is_yes is False else Approve(by))
        with suppress(Waiting):
            await self._gate.start(sent.run, _key(call), self._tool(call.tool), call.proposed.args)
        if is_yes is None and call.state is State.DETACHED:
            self._unconfirmed.setdefault(sent.run, set()).add(call.id)
        return call.state is State.DETACHED

    async def _stop(self, sent: "_Delivery") -> Reply:
        event, calls = sent.event, len(sent.ledger.calls)
        if not (self._policy.finish or self._policy.guards):
            return PASS
        if not (
            objection := (
                await self._gate.finish(sent.run, event.text("last_assistant_message", "prompt_response"))
            ).objection
        ):
            return PASS
        if event.fields.get("stop_hook_active") and self._sent_back.get(sent.run) == calls:
            return Reply("warn", f"Endstop: the agent was sent back, made no call, and has stopped. {objection}")
        self._sent_back[sent.run] = calls
        return Reply("refuse", f"Endstop: the work is not finished. {objection}")

    def _tool(self, name: str) -> AnyTool:
        """A stand-in for one of the agent's tools. The policy's effect applies if it states one."""
        if name not in self._tools:
            is_read = name in ("read", "fetch") or self._policy.rules_for(name).listed
            self._tools[name] = Tool(
                _made_by_agent, name=name, effect="read" if is_read else "write", schema={"type": "object"}
            )
        return self._tools[name]

    def _next_step_advice(self, waiting: Waiting) -> str:
        if not (approvals := _approvals(waiting)):
            again = " Try again once they are no longer halted." if waiting.why is Why.WRITES_HALTED else ""
            return f"Endstop is holding this call: {waiting.detail}{again}"
        options = ["--by", _user(), *(() if is_url(self._journal) else ("--journal", self._journal))]
        lines = [shlex.join(["endstop", "approve", each.run_id, each.id, *options]) for each in approvals]
        return (
            f"Endstop needs the user's approval: {_reasons(approvals)} Do not work round it. Ask the user to run "
            "this in a terminal of their own, and then make the same call again:\n" + "\n".join(lines)
        )


class _Delivery:
    """One event, with the run that it belongs to."""

    def __init__(self, event: Event, run: str, ledger: Ledger) -> None:
        self.event, self.run, self.ledger = event, run, ledger
        self.call_id, self.log = event.text("tool_use_id"), event.text("transcript_path")

    @property
    def mark(self) -> str:
        return digest([self.event.tool, _essential(self.event.args)])[:12]

    def _recent(self, *states: State) -> Iterator[CallRecord]:
        calls = islice(reversed(self.ledger.calls.values()), RECENT_CALLS)
        return (call for call in calls if call.state in states and not (call.cancelled and call.state is State.ASKING))

    def _with_id(self, call_id: str, *states: State) -> CallRecord | None:
        return next((call for call in self._recent(*states) if call_id and f":{call_id}:" in call.id), None)

    def is_put_to_user(self, id: str) -> bool:
        """Whether a call waits at the agent's own prompt. One yes is one role's, so a call that needs two does not."""
        return id.endswith(_MAY_ASK) and id.startswith(KEYED) and len(self.ledger.asks.get(id, ())) == 1

    def asked_before(self, call: Call) -> CallRecord | None:
        """The same call, if it waits for approval or has had it."""
        same = (
            each for each in self._recent(State.ASKING) if each.tool == call.tool and not self.is_put_to_user(each.id)
        )
        return next((each for each in same if _essential(each.proposed.args) == _essential(call.args)), None)

    def reported(self) -> CallRecord | None:
        """The call that a report is about. Only an agent that can ask may have made one that is still waiting."""
        states = (State.DETACHED, State.ASKING) if self.event.can_ask else (State.DETACHED,)
        start = f"{KEYED}{self.mark}:"
        alike = (call for call in self._recent(*states) if call.id.startswith(start))
        if self._with_id(self.call_id, State.FINISHED) and not self._with_id(self.call_id, *states):
            return None
        patch = parent if (parent := self._parent()) and parent.tool == "write" else None
        return self._with_id(self.call_id, *states) or patch or next(alike, None)

    def _parent(self) -> CallRecord | None:
        return self._with_id(self.event.text("parent_tool_use_id"), State.DETACHED)

    def is_part_of_admitted(self, call: Call) -> bool:
        """Whether the event repeats part of an admitted call.

        Codex sends a patch that is inside a shell command again, by itself.
        """
        parent = self._parent()
        paths = call.args["paths"] if call.tool == "write" and self.event.agent == "codex" else None
        return bool(parent and paths and set(paths) <= set(parent.args.get("paths", ())))


def _made_by_agent(**args: Json) -> None:
    raise AssertionError("The agent makes its own calls.")


def _key(call: CallRecord) -> str:
    return call.id.removeprefix(KEYED)


def _call_id(call: CallRecord) -> str:
    """The agent's own id for a call."""
    return _key(call).partition(":")[2].rpartition(":")[0]


def _essential(args: dict[str, Json]) -> dict[str, Json]:
    incidental = ("wait_for_previous", *(_INCIDENTAL if "command" in args else ()))
    return {name: value for name, value in args.items() if name not in incidental}


def _approvals(waiting: Waiting) -> list[Pending]:
    return [each for each in waiting.pending if each.kind == "approval"]


def _reasons(approvals: list[Pending]) -> str:
    return " ".join(f"[{each.role}] {each.text}" for each in approvals)


def _user() -> str:
    with suppress(KeyError, OSError):
        return getpass.getuser()
    return "user"


def _inode(path: str) -> int | None:
    with suppress(OSError, ValueError):
        return os.stat(path).st_ino
    return None


def _stamps(paths: list[str]) -> dict[str, object]:
    def stamp(path: str) -> object:
        with suppress(OSError):
            found = os.stat(path)
            return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
        return None

    return {path: stamp(path) for path in paths}
