"""What a back end is: a generator that runs one program, yields what the program asks for, and is sent the answers.

    {"ask": "call", "name": ..., "args": [...], "kwargs": {...}}    {"ask": "clock"}    {"ask": "sleep", "seconds": ...}

Each also has the `output` printed so far. An answer is `{"value": ...}`, or `{"raise": ..., "text": ...}` with the name
of a built-in exception. The last thing yielded is made by `ended`. Closing the generator ends the process.
"""

from collections.abc import Generator
from dataclasses import dataclass
from typing import Literal

from endstop.core.codec import Json

MAX_CODE_CHARS = 100_000
MAX_OUTPUT_CHARS = 100_000
MAX_VALUE_CHARS = 1_000_000
MAX_CLOCK_READINGS = 1000  # with sleeps; each is journalled

Limit = Literal["", "time", "memory", "output", "calls"]
Packet = dict[str, Json]
Process = Generator[Packet, Packet, None]


@dataclass(frozen=True)
class Job:
    code: str
    functions: tuple[str, ...]
    seed: int
    seconds: float
    memory_mb: int
    calls: int

    @property
    def wall_seconds(self) -> float:
        """Seconds on the wall before a program that uses no CPU is stopped. A busy machine stays within it."""
        return 5 * self.seconds + 5


def ended(output: str = "", *, value: Json = None, error: str = "", limit: Limit = "") -> Packet:
    error = error if len(error) <= MAX_OUTPUT_CHARS else f"{error[:2000]}\n[...]\n{error[-2000:]}"
    return {"ask": "end", "value": value, "output": output[:MAX_OUTPUT_CHARS], "error": error, "limit": limit}


def stopped(job: Job, limit: Limit, output: str = "") -> Packet:
    allowed = {
        "time": f"{job.seconds:g} s",
        "memory": f"{job.memory_mb} MB of memory",
        "output": f"{MAX_OUTPUT_CHARS} printed characters, or {MAX_VALUE_CHARS} in one value",
        "calls": f"{job.calls} tool calls, or {MAX_CLOCK_READINGS} uses of the clock",
    }
    return ended(output, error=f"The program was stopped: it needed more than {allowed[limit]}.", limit=limit)
