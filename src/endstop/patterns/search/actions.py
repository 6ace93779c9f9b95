"""A search's tool calls: reads run once, and anything else runs only on a copy of a simulation."""

import copy
import inspect
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from endstop.core.errors import StepError, ToolError, UsageError
from endstop.core.messages import Call
from endstop.core.results import ToolResult
from endstop.patterns.prompts import signature
from endstop.patterns.search.controller import Search


class Actor:
    """Makes a search's calls. Each method of `simulation` that is named after a tool stands in for it."""

    def __init__(self, search: Search, simulation: object) -> None:
        self._search, self._simulation = search, simulation
        named = [spec.name for spec in search.unconfined.tools]
        self._simulated = [] if simulation is None else [n for n in named if callable(getattr(simulation, n, None))]
        if simulation is not None and not self._simulated:
            raise UsageError(f"The simulation has no method named after a tool. The tools are: {', '.join(named)}.")
        reads = [spec.name for spec in search.run.tools]
        self.offered = [name for name in named if name in reads or name in self._simulated]
        self._seen: dict[str, ToolResult] = {}

    async def act(self, before: tuple[Call, ...], calls: Sequence[Call]) -> tuple[list[ToolResult], tuple[Call, ...]]:
        """The results, and the branch's simulated calls that have succeeded, `before` included."""
        results = []
        for call in calls:
            if call.tool in self._simulated:
                result = await self._simulate(before, call)
                before += (Call(call.tool, call.args),) if result.ok else ()
            else:
                result = await self._read(call)
            results.append(replace(result, call_id=call.id))
        return results, before

    async def _read(self, call: Call) -> ToolResult:
        """Make a read.

        Branches share what was read. A failure is shared only until a read succeeds, which may unlock it.
        """
        key = signature(call)
        if key not in self._seen:
            result = await self._search.run.call(call)
            if result.ok:
                self._seen = {each: seen for each, seen in self._seen.items() if seen.ok}
            self._seen[key] = result
        return self._seen[key]

    async def _simulate(self, before: tuple[Call, ...], call: Call) -> ToolResult:
        verdict = (await self._search.unconfined.preview([*before, call]))[-1]
        if verdict.decision == "deny":
            return ToolResult(call.tool, "denied", reason=verdict.reason)
        play = partial(_play, self._simulation, [*before, call])
        try:
            played: Any = await self._search.run.step(f"simulate {signature(call)}", play)
        except StepError as error:
            played = {"error": str(error)}
        if "error" in played:
            return ToolResult(call.tool, "failed", reason=played["error"])
        return ToolResult(call.tool, value=played["value"])


async def _play(simulation: object, calls: Sequence[Call]) -> dict[str, object]:
    """The last call's result. A copy is rebuilt each time, since a resume has the results but not the state."""
    world, result = copy.deepcopy(simulation), None
    try:
        for call in calls:
            result = getattr(world, call.tool)(**copy.deepcopy(call.args))
            result = await result if inspect.isawaitable(result) else result
    except ToolError as error:
        return {"error": str(error)}
    return {"value": result}
