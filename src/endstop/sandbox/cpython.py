"""Full CPython under bubblewrap. The program can write anything on its line to the host, so every packet is checked."""

import math
import os
import socket
import subprocess
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import cache

from endstop.core.codec import Json, dumps, jsonable, loads, to_bytes
from endstop.core.errors import CodecError
from endstop.sandbox import confinement
from endstop.sandbox.backend import MAX_OUTPUT_CHARS, MAX_VALUE_CHARS, Job, Packet, Process, ended, stopped

_KILLED = 128 + 9  # as bubblewrap reports the kernel's signal at the limit of CPU time
_FOREIGN = "the program wrote something else on the sandbox's own line"
_FIELDS: dict[str, dict[str, type]] = {
    "call": {"name": str, "args": list, "kwargs": dict},
    "print": {"text": str},
    "sleep": {"seconds": object},
    "clock": {},
    "memory": {},
    "end": {},
}


class _Channel:
    """The socket to a running program.

    `wall_seconds` is the time that is left for waiting on the program, over its whole life.
    """

    def __init__(self, end: socket.socket, wall_seconds: float) -> None:
        self._end, self._seconds_left, self._held = end, wall_seconds, b""

    @contextmanager
    def _waiting(self) -> Iterator[None]:
        if self._seconds_left <= 0:
            raise TimeoutError
        self._end.settimeout(self._seconds_left)
        start = time.monotonic()
        yield
        self._seconds_left -= time.monotonic() - start

    def send(self, packet: Packet) -> None:
        with self._waiting():
            self._end.sendall(to_bytes(dumps(packet)) + b"\n")

    def receive(self) -> Json:
        while b"\n" not in self._held:
            if len(self._held) > 4 * MAX_VALUE_CHARS:  # the most that they take in UTF-8
                raise OverflowError
            with self._waiting():
                if not (piece := self._end.recv(1 << 16)):
                    raise ConnectionError
            self._held += piece
        line, _, self._held = self._held.partition(b"\n")
        try:
            text = line.decode("utf-8", "surrogatepass")
        except UnicodeDecodeError:
            raise CodecError(_FOREIGN) from None
        if len(text) > MAX_VALUE_CHARS:
            raise OverflowError
        return jsonable(loads(text))


@cache
def check_confinement() -> None:
    """Raises, with the cause and the fix, if bubblewrap does not work here."""
    confinement.find_bubblewrap()
    with _started(30):
        pass


@contextmanager
def _started(wall_seconds: float) -> Iterator[tuple[_Channel, subprocess.Popen[bytes]]]:
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            process = _spawn(theirs)
        with process:
            try:
                line = _Channel(ours, wall_seconds)
                try:
                    line.receive()  # the guest asks for its job
                except (OSError, CodecError):
                    process.kill()
                    raise confinement.explain(process.communicate()[0].decode(errors="replace").strip()) from None
                yield line, process
            finally:
                process.kill()


def _spawn(line: socket.socket) -> subprocess.Popen[bytes]:
    """Start the sandbox's process.

    The sandbox dies with the thread that started it. So that thread is its own, and lives as long as it does.
    """
    rules, writer = os.pipe()
    os.write(writer, confinement.seccomp_filter())
    os.close(writer)
    started: Future[subprocess.Popen[bytes]] = Future()

    def keep() -> None:
        try:
            words, merged = confinement.command(rules), subprocess.STDOUT
            process = subprocess.Popen(
                words, stdin=line.fileno(), stdout=subprocess.PIPE, stderr=merged, pass_fds=[rules], env={}
            )
        except Exception as error:
            started.set_exception(confinement.explain(str(error)))
        else:
            started.set_result(process)
            process.wait()

    threading.Thread(target=keep, daemon=True, name="endstop-sandbox").start()
    try:
        return started.result()
    finally:
        os.close(rules)


def run_in_cpython(job: Job) -> Process:
    limits = {"RLIMIT_CPU": math.ceil(job.seconds), "RLIMIT_AS": job.memory_mb << 20, "RLIMIT_NOFILE": 32}
    limits |= {"RLIMIT_FSIZE": 0, "RLIMIT_CORE": 0}
    output = ""
    with _started(job.wall_seconds) as (line, process):
        try:
            line.send({"value": {"code": job.code, "functions": job.functions, "seed": job.seed, "limits": limits}})
            while (packet := _checked(line.receive()))["ask"] not in ("end", "memory"):
                if packet["ask"] != "print":
                    line.send((yield packet | {"output": output}))
                elif len(output := output + packet["text"]) > MAX_OUTPUT_CHARS:
                    raise OverflowError
            last = ended(output, value=packet.get("value"), error=str(packet.get("error", "")))
            last = stopped(job, "memory", output) if packet["ask"] == "memory" else last
        except TimeoutError:
            last = stopped(job, "time", output)
        except OverflowError:
            last = stopped(job, "output", output)
        except CodecError as error:
            last = ended(output, error=f"A value cannot leave the sandbox: {error}.")
        except ConnectionError:
            with suppress(subprocess.TimeoutExpired):
                process.wait(2)
            last = ended(output, error=f"The interpreter ended with no result (status {process.returncode}).")
            last = stopped(job, "time", output) if process.returncode == _KILLED else last
    yield last


def _checked(packet: Json) -> Packet:
    fields = _FIELDS.get(str(packet.get("ask"))) if isinstance(packet, dict) else None
    if fields is None or not all(name in packet and isinstance(packet[name], kind) for name, kind in fields.items()):
        raise CodecError(_FOREIGN)
    return dict(packet)
