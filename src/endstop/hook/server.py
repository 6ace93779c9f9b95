"""The resident process, which keeps a gate loaded between events. All that it decides on is in the journal.

It serves only its owner, and exits when it has been idle or its socket is gone.
"""

import asyncio
import marshal
import os
import socket
import struct
import sys
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NoReturn

from endstop.core.codec import loads
from endstop.core.errors import CodecError, EndstopError, UsageError
from endstop.core.loading import load_facts
from endstop.hook.handler import Handler
from endstop.hook.messages import Answer, Request, Settings
from endstop.hook.protocols import read_event, write_reply

IDLE_SECONDS = float(os.environ.get("ENDSTOP_HOOK_IDLE_SECONDS", 900))

_POLL_SECONDS = min(2.0, IDLE_SECONDS)
_GRACE_SECONDS = 5.0  # for the answers that are under way when it is to exit


class Service:
    """Answers requests. A handler is made anew when its policy's files change, or its journal is replaced."""

    def __init__(self) -> None:
        self._handlers: dict[Settings, Handler] = {}

    async def answer(self, settings: Settings, request: Request) -> Answer:
        try:
            event = read_event(*request)
            return True, write_reply(event, await self._handler(settings).handle(event)) if event else ""
        except EndstopError as error:
            return False, str(error)
        except Exception as error:
            traceback.print_exc()
            return False, f"{type(error).__name__}: {error}"

    def _handler(self, settings: Settings) -> Handler:
        if not ((handler := self._handlers.get(settings)) and handler.is_current()):
            policy, journal, facts, context = settings
            handler = self._handlers[settings] = Handler(policy, journal, _facts(facts), _context(context))
        return handler


def _facts(name: str) -> Mapping[str, Callable[..., Any]] | None:
    return load_facts(name) if name else None


def _context(text: str) -> dict[str, object]:
    with suppress(CodecError):
        if isinstance(context := loads(text), dict):
            return context
    raise UsageError(f"""--context takes a JSON object, such as '{{"team": "web"}}', not {text[:80]}.""")


def answer_here(settings: Settings, request: Request, seconds: float) -> Answer:
    """Answer one request in this process, where no resident one can be had."""
    answers: list[Answer] = []
    work = threading.Thread(
        target=lambda: answers.append(asyncio.run(Service().answer(settings, request))), daemon=True
    )
    work.start()
    work.join(seconds)
    if not answers:
        raise TimeoutError
    return answers[0]


class _Server:
    def __init__(self, path: str, listener: socket.socket) -> None:
        self._path, self._listener, self._service = path, listener, Service()
        self._socket_file = self._file()
        self._busy, self._last_used = 0, time.monotonic()

    def _file(self) -> tuple[int, int] | None:
        with suppress(OSError):
            found = os.stat(self._path)
            return found.st_ino, found.st_mtime_ns
        return None

    async def serve(self) -> None:
        threading.Thread(target=self._exit_when_unused, daemon=True).start()
        await (await asyncio.start_unix_server(self._take, sock=self._listener)).serve_forever()

    async def _take(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._busy += 1
        try:
            if _is_owner(writer.get_extra_info("socket")):
                settings, request = marshal.loads(await reader.read())
                if os.path.isabs(settings[0]):  # for the functions of facts
                    with suppress(OSError):
                        os.chdir(os.path.dirname(settings[0]))
                writer.write(marshal.dumps(await self._service.answer(settings, request)))
                await writer.drain()
        except (ConnectionError, EOFError):  # the client has given up
            pass
        finally:
            writer.close()
            self._busy, self._last_used = self._busy - 1, time.monotonic()

    def _exit_when_unused(self) -> NoReturn:
        """End the process once it is idle or its socket is gone.

        Runs in a thread, so that it works when the event loop is stuck. The journal is safe against any exit.
        """
        while self._socket_file and self._file() == self._socket_file:
            if not self._busy and time.monotonic() - self._last_used > IDLE_SECONDS:
                with suppress(OSError):
                    os.unlink(self._path)
                break
            time.sleep(_POLL_SECONDS)
        for _ in range(int(_GRACE_SECONDS * 10)):
            time.sleep(0.1)
            if not self._busy:
                break
        with suppress(OSError):
            if not os.path.exists(self._path) and not os.path.getsize(log := f"{self._path}.log"):
                os.unlink(log)
        os._exit(0)


def _is_owner(link: socket.socket) -> bool:
    """Whether the client is this process's own user.

    The socket's folder keeps others out. Linux can also say who has connected.
    """
    if sys.platform != "linux":
        return True
    _, user, _ = struct.unpack("iII", link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII")))
    return bool(user == os.getuid())


if __name__ == "__main__":
    asyncio.run(_Server(sys.argv[1], socket.socket(fileno=int(sys.argv[2]))).serve())
