"""A `Gate` whose tools run in the caller's process, in any language: ask, act if allowed, then report.

- The call's handler is a wait for the report, so the intent is on disk before the caller hears `allow`.
- `allow` is said once for each attempt. Whoever asks again cannot know that the first asker did nothing.
- A write that is not reported in time, or whose server dies, is in doubt.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from endstop.console.dispatch import Overloaded
from endstop.console.history import IndexedRuns
from endstop.core.codec import Json
from endstop.core.decisions import Resolve
from endstop.core.effects import Checked
from endstop.core.errors import ToolError, UsageError
from endstop.core.outcome import Pending, Why
from endstop.gate.calls import CallRecord
from endstop.policy import Policy
from endstop.runtime.gate import KEYED, Gate, Waiting
from endstop.tools.tool import AnyTool, Tool

PATIENCE = 20.0  # seconds for which a request waits behind the run's other calls
MAX_OPEN_CALLS = 1000


@dataclass(frozen=True)
class Ruling:
    """Run the tool only on `allow`, with `args`. For `deny` and `done`, `text` is what to give your model.

    `why` says what a `wait` is for, unless that is another call's report.
    """

    decision: Literal["allow", "deny", "wait", "running", "done"]
    text: str
    args: dict[str, Json] | None = None
    status: Literal["ok", "failed", "denied", "withheld"] | None = None
    value: Json = None
    rules: tuple[str, ...] = ()
    pending: tuple[Pending, ...] = ()
    why: Why | None = None


@dataclass(frozen=True)
class Asked:
    tool: str
    args: dict[str, Json]
    actor: str
    context: dict[str, Json] | None = field(default=None, compare=False)  # only a run's first call needs it


@dataclass(eq=False)
class _Exchange:
    """One call while it is inside the gate. `admitted` gives the arguments to run it with."""

    asked: Asked
    admitted: asyncio.Future[dict[str, Json]] = field(default_factory=asyncio.Future)
    report: asyncio.Future[tuple[Json, str | None]] = field(default_factory=asyncio.Future)
    told: bool = False
    task: asyncio.Task[Ruling] = field(init=False)


class RemoteGate:
    def __init__(
        self, policy: Policy, runs: IndexedRuns, report_seconds: float, facts: Mapping[str, Callable[..., Any]] | None
    ) -> None:
        self.policy, self.name = policy, policy.name
        self._runs, self._seconds = runs, report_seconds
        self._gate = Gate(policy, journal=runs.store, facts=facts, distinct_approvers=True, name=policy.name)
        self._exchanges: dict[tuple[str, str], _Exchange] = {}

    async def ask(self, run_id: str, key: str, asked: Asked) -> Ruling:
        if (exchange := self._exchanges.get((run_id, key))) is None:
            exchange = self._begin(run_id, key, asked)
        elif exchange.asked != asked:
            raise UsageError(f"The key {key!r} was used for another call of {exchange.asked.tool}. Give each its own.")
        either: list[asyncio.Future[Json]] = [exchange.admitted, exchange.task]
        await asyncio.wait(either, timeout=PATIENCE, return_when=asyncio.FIRST_COMPLETED)
        if exchange.task.done() and not exchange.task.cancelled():
            return exchange.task.result()
        if not exchange.admitted.done():
            exchange.task.cancel()
            return Ruling("wait", "Another call of this run, or of one that shares its state, is not reported yet.")
        if exchange.told:
            return Ruling("running", "This call was allowed already. Do not run it again: report what became of it.")
        exchange.told = True
        return Ruling("allow", f"Run it, and report within {self._seconds:g} seconds.", exchange.admitted.result())

    async def report(self, run_id: str, key: str, value: Json, error: str | None, by: str) -> Ruling:
        """Record what became of an allowed call.

        `error` says that nothing happened. The first report stands, and a repeated one gets the same answer.
        """
        if exchange := self._exchanges.get((run_id, key)):
            if not exchange.told:
                raise UsageError(f"The call {key!r} has not been allowed, so there is nothing to report.")
            is_late = exchange.report.cancelled()
            if not exchange.report.done():
                exchange.report.set_result((value, error))
            await asyncio.wait([exchange.task])
            if not (is_late or exchange.task.cancelled()):
                return exchange.task.result()
        late = await asyncio.to_thread(self._report_late, run_id, key, value, error, by)
        return late if isinstance(late, Ruling) else await self.ask(run_id, key, late)

    async def hear(self, run_id: str, text: str, context: dict[str, Json] | None) -> Ruling:
        self._check_owner(run_id)
        return await _verdict(self._gate.hear(run_id, text, context=context), "It counts as said by the user.")

    async def finish(self, run_id: str, answer: Json, context: dict[str, Json] | None) -> Ruling:
        self._check_owner(run_id)
        return await _verdict(self._gate.finish(run_id, answer, context=context), "The answer stands.")

    async def catch_up(self, run_id: str) -> None:
        """Journal what people have decided, since a doubt holds shared state and its caller may never come back."""

        def unfinished() -> dict[str, Asked]:
            with self._runs.history(run_id) as history:
                ledger = history.ledger
                ids = [ledger.write.call.id] if ledger.write else [id for id in ledger.open if id in ledger.calls]
                return {id.removeprefix(KEYED): _as_asked(ledger.calls[id]) for id in ids if id.startswith(KEYED)}

        for key, asked in (await asyncio.to_thread(unfinished)).items():
            with suppress(Waiting):
                await self._gate.check(run_id, key, self._tool(_Exchange(asked)), asked.args, actor=asked.actor)

    async def close(self) -> None:
        """End the open calls. Writes that are out go into doubt, from which a late report takes them."""
        exchanges = list(self._exchanges.values())
        for exchange in exchanges:
            exchange.report.cancel()
            exchange.task.cancel()
        await asyncio.gather(*(exchange.task for exchange in exchanges), return_exceptions=True)

    def _report_late(self, run_id: str, key: str, value: Json, error: str | None, by: str) -> Asked | Ruling:
        """Record a report that comes after its call went into doubt.

        Gives the call, once it has its result or resolution, and otherwise what it waits for.
        """
        self._check_owner(run_id)
        with self._runs.history(run_id) as history:
            call, write = history.ledger.calls.get(KEYED + key), history.ledger.write
            write = write if write and write.call is call else None
            if call is None or not (call.result or call.admitted):
                raise UsageError(f"Run {run_id!r} waits for no report under the key {key!r}. Ask for the call first.")
            if not (call.result or write) or (write and write.resolution and not write.resolution.done):
                # To ask again and obey would make the write twice.
                raise UsageError(
                    f"The call {key!r} already counts as not done, so this report was not recorded. If it did happen, "
                    "do not run it again: ask with the same key, and on `allow` only send this report again."
                )
            if write is None or write.resolution:
                return _as_asked(call)
            if not (doubts := tuple(each for each in history.pending if each.kind == "doubt")):
                raise UsageError(f"The call {key!r} was allowed by another server. Report to that one.")
            # A failure that comes this late may be the caller's own time-out, which proves nothing.
            if error is not None or (write.doubt and write.doubt.halted):
                return Ruling("wait", write.reason, pending=doubts, why=write.why)
        self._runs.decide(run_id, doubts[0].id, Resolve(True, value, by=by))
        return _as_asked(call)

    def _begin(self, run_id: str, key: str, asked: Asked) -> _Exchange:
        if len(self._exchanges) >= MAX_OPEN_CALLS:
            raise Overloaded(f"{MAX_OPEN_CALLS} calls wait for their reports, which is the limit. Try again shortly.")
        self._check_owner(run_id)
        exchange = self._exchanges[run_id, key] = _Exchange(asked)
        exchange.task = asyncio.create_task(self._pass(run_id, key, exchange))
        exchange.task.add_done_callback(lambda _: self._exchanges.pop((run_id, key)))
        return exchange

    def _check_owner(self, run_id: str) -> None:
        """Refuse a run that another gate keeps, or a caller could carry it over to a laxer policy."""
        if (summary := self._runs.store.summary(run_id)) and summary.agent != self.name:
            raise UsageError(f"Run {run_id!r} belongs to {summary.agent!r}. Give this gate a run id of its own.")

    async def _pass(self, run_id: str, key: str, exchange: _Exchange) -> Ruling:
        asked, tool = exchange.asked, self._tool(exchange)
        try:
            result = await self._gate.call(run_id, key, tool, asked.args, context=asked.context, actor=asked.actor)
        except Waiting as waiting:
            return _wait(waiting)
        decision: Literal["deny", "done"] = "deny" if result.status == "denied" else "done"
        return Ruling(decision, result.text, None, result.status, result.value, result.rules)

    def _tool(self, exchange: _Exchange) -> AnyTool | str:
        """The tool for one call, which waits for its caller's report. A name that no tool can have is denied.

        The gate cannot repeat an idempotent call for a caller that is gone, so that too is a write.
        """
        name, seconds = exchange.asked.tool, self._seconds

        async def hand_over(**args: Json) -> Json:
            exchange.admitted.set_result(args)
            try:
                value, error = await asyncio.wait_for(exchange.report, seconds)
            except TimeoutError:
                if not exchange.told:
                    raise ToolError("The caller had gone when the call was allowed.") from None
                raise TimeoutError(f"its caller did not report within {seconds:g} seconds") from None
            if error is not None:
                raise ToolError(error)
            return value

        rules = self.policy.rules_for(name)
        with suppress(UsageError):
            is_read = rules.listed and rules.effect == "read"
            return Tool(hand_over, name=name, schema={}, effect="read" if is_read else "write")
        return name


def _as_asked(call: CallRecord) -> Asked:
    return Asked(call.tool, call.proposed.args, call.actor)


async def _verdict(checking: Awaitable[Checked], passed: str) -> Ruling:
    try:
        checked = await checking
    except Waiting as waiting:
        return _wait(waiting)
    return Ruling("deny", checked.objection) if checked.objection else Ruling("done", passed, value=checked.value)


def _wait(waiting: Waiting) -> Ruling:
    return Ruling("wait", waiting.detail, pending=waiting.pending, why=waiting.why)
