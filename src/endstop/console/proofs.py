"""A policy's verdicts and diagram, worked out once, in a process of their own so that the solver stalls no run."""

import asyncio
import sys
from typing import Any

from endstop.core.codec import Json, dumps, jsonable, loads
from endstop.core.errors import EndstopError
from endstop.policy import Policy, restore_policy

SECONDS = 60.0


class Proofs:
    def __init__(self) -> None:
        self._tasks: dict[str, asyncio.Task[dict[str, Json]]] = {}
        self._turn = asyncio.Lock()

    def of(self, policy: Policy) -> dict[str, Json] | None:
        """What `_analyse` gives, or `None` while that is being worked out. The first call starts it."""
        if policy.digest not in self._tasks:
            self._tasks[policy.digest] = asyncio.create_task(self._in_process(policy))
        return task.result() if (task := self._tasks[policy.digest]).done() else None

    async def close(self) -> None:
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    async def _in_process(self, policy: Policy) -> dict[str, Json]:
        async with self._turn:
            pipe = asyncio.subprocess.PIPE
            process = await asyncio.create_subprocess_exec(
                sys.executable, "-P", "-X", "utf8", "-m", __name__, stdin=pipe, stdout=pipe
            )
            try:
                said, _ = await process.communicate(dumps([policy.whole_text, policy.path]).encode(errors="replace"))
            finally:
                if process.returncode is None:
                    process.kill()
                    await process.wait()
        if process.returncode:
            problem = f"The prover ended with status {process.returncode}. Run `endstop check {policy.path}`."
            return {"properties": [], "findings": [], "diagram": None, "problem": problem}
        analysis: dict[str, Json] = loads(said.decode())
        return analysis


def _analyse(policy: Policy) -> dict[str, Any]:
    from endstop import proof

    def told(story: proof.Story | None) -> list[str]:
        return story.lines() if story else []

    found: dict[str, Any] = {"properties": [], "findings": [], "diagram": None, "problem": ""}
    try:
        report = proof.check(policy, seconds=SECONDS)
        found["properties"] = [
            {"name": name, "verdict": each.verdict, "claim": each.claim, "story": told(each.story)}
            for name, each in report.properties.items()
        ]
        found["findings"] = [
            {"message": each.message, "line": each.line, "story": told(each.story)} for each in report.findings
        ]
        graph = proof.graph(policy, seconds=SECONDS)
        edges = [[source, target, calls] for (source, target), calls in graph.edges.items()]
        found["diagram"] = {"states": graph.states, "starts": graph.starts, "ends": graph.finishing, "edges": edges}
    except EndstopError as error:
        found["problem"] = str(error)
    return found


if __name__ == "__main__":
    source, path = loads(sys.stdin.read())
    sys.stdout.buffer.write(dumps(jsonable(_analyse(restore_policy(source, path=path)))).encode(errors="replace"))
