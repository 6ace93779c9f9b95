"""Passes one event to the resident process, which it starts if there is none, and prints the answer.

It runs before and after every tool call, so it imports next to nothing. Whatever goes wrong, a call is blocked: the
agents would run it after an exit code of 1, or after their own time-out.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import marshal
import os
import sys
import time
import zlib

from endstop.hook.messages import Answer, Request, Settings

AGENTS = ("claude-code", "codex", "gemini")
SECONDS = 20.0
MAX_EVENT_BYTES = 64 * 2**20
OPTIONS = ("--journal", "--facts", "--context", "--seconds")

# Exit code 2 would swallow the user's prompt at these, or keep the agent from ever stopping.
_NOT_CALLS = (
    *("UserPromptSubmit", "BeforeAgent", "PostToolUse", "PostToolUseFailure", "AfterTool", "Stop", "AfterAgent"),
    "SessionEnd",
)


def parse(words: list[str]) -> tuple[str, str, dict[str, str]] | None:
    """The agent, the policy and the options. `None` for anything else, which the full command then explains."""
    named, options, rest = [], {}, iter(words)
    for word in rest:
        name, has_value, value = word.partition("=")
        if name in OPTIONS:
            options[name] = value if has_value else next(rest, "")
        else:
            named.append(word)
    is_plain = len(named) == 2 and named[0] in AGENTS and not named[1].startswith("-") and all(options.values())
    return (named[0], named[1], options) if is_plain else None


def run(agent: str, policy: str, options: dict[str, str]) -> int:
    """Answer the event on standard input, and give the exit code."""
    event = b""
    try:
        deadline = time.monotonic() + float(options.get("--seconds", SECONDS))
        _set_alarm(_left(deadline) + 1)  # for what has no time-out of its own, such as input that never ends
        if len(event := sys.stdin.buffer.read(MAX_EVENT_BYTES + 1)) > MAX_EVENT_BYTES:
            raise ValueError(f"the event is longer than {MAX_EVENT_BYTES:,} bytes")
        surface = os.environ.get("CLAUDE_CODE_ENTRYPOINT", "cli")
        is_answered, text = _ask(_settings(policy, options), (agent, event, surface), deadline)
        if is_answered:
            sys.stdout.write(text)
            sys.stdout.flush()
            return 0
    except TimeoutError:
        text = "It did not answer in time."
    except BaseException as error:
        text = f"{type(error).__name__}: {error}"
    finally:
        _set_alarm(0)
    return _fail(event, text)


def _set_alarm(seconds: float) -> None:
    def ring(*_: object) -> None:
        raise TimeoutError

    if sys.platform != "win32":
        _signal.signal(_signal.SIGALRM, ring)
        _signal.setitimer(_signal.ITIMER_REAL, seconds)


def _fail(event: bytes, cause: str) -> int:
    import json

    try:
        name = json.loads(event)["hook_event_name"]
    except (ValueError, LookupError, TypeError, RecursionError):
        name = None
    if name in _NOT_CALLS:
        sys.stdout.write(json.dumps({"systemMessage": f"Endstop could not record {name}. {cause}"}))
        return 0
    os.write(
        2, f"Endstop could not judge this call, so it is blocked. Tell the user. {cause}\n".encode(errors="replace")
    )
    return 2


def _settings(policy: str, options: dict[str, str]) -> Settings:
    is_builtin = policy.startswith("builtin:")
    policy = policy if is_builtin else _absolute(policy)
    folder = os.path.expanduser("~") if is_builtin else os.path.dirname(policy)
    journal = options.get("--journal") or os.path.join(folder, ".endstop", "runs.db")
    source, colon, attribute = options.get("--facts", "").rpartition(":")
    facts = (_absolute(source) if source.endswith(".py") else source) + colon + attribute
    return policy, journal if "://" in journal else _absolute(journal), facts, options.get("--context", "{}")


def _absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))


def _ask(settings: Settings, request: Request, deadline: float) -> Answer:
    if not _enter_socket_folder():
        from endstop.hook.server import answer_here

        return answer_here(settings, request, deadline - time.monotonic())
    # A new release, or new facts, gets a new process. The old one exits when it has been idle.
    changing = [path for path in (__file__, settings[2].rpartition(":")[0]) if os.path.isfile(path)]
    identity = ascii(
        (settings, sys.executable, os.uname().nodename, [(path, os.stat(path).st_mtime) for path in changing])
    ).encode()
    name, message = f"{zlib.crc32(identity):08x}{zlib.adler32(identity):08x}", marshal.dumps((settings, request))
    for _ in range(2):  # it may have been exiting, or killed
        try:
            if reply := _exchange(_connected(name) or _started(name, deadline), message, deadline):
                answer: Answer = marshal.loads(reply)
                return answer
        except (ConnectionError, EOFError):
            continue
        except TimeoutError:
            _retire(name)
            raise
    return False, f"Its resident process stopped. See {os.path.abspath(name)}.log."


def _enter_socket_folder() -> bool:
    """Make the folder of sockets the current one, since a socket's path must be short. Only its owner can enter it."""
    top = os.path.expanduser("~/.endstop")
    try:
        for folder in (top, os.path.join(top, "hook")):
            if not os.path.isdir(folder):
                os.makedirs(folder, 0o700, exist_ok=True)
        os.chdir(folder)
        found = os.stat(".")
        return found.st_uid == os.getuid() and not found.st_mode & 0o077 and os.access(".", os.W_OK)
    except (OSError, AttributeError):
        return False


def _connected(name: str) -> _socket.socket | None:
    link = _socket.socket(_socket.AF_UNIX)
    link.settimeout(1)
    try:
        link.connect(name)
    except (FileNotFoundError, ConnectionRefusedError):
        link.close()
        return None
    return link


def _started(name: str, deadline: float) -> _socket.socket:
    """Start the resident process on a socket that is listening already, so that nobody has to poll for it."""
    import fcntl
    import subprocess

    with open(f"{name}.log", "ab") as log:
        while True:
            try:
                fcntl.lockf(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except OSError:
                time.sleep(min(0.01, _left(deadline)))
        if link := _connected(name):
            return link
        _retire(name)
        listener = _socket.socket(_socket.AF_UNIX)
        try:
            listener.bind(name)
            listener.listen(128)
            words = [sys.executable, "-P", "-m", "endstop.hook.server", os.path.abspath(name), str(listener.fileno())]
            quiet, kept = subprocess.DEVNULL, [listener.fileno()]
            subprocess.Popen(words, stdin=quiet, stdout=quiet, stderr=log, pass_fds=kept, start_new_session=True)
            if link := _connected(name):
                return link
            raise ConnectionError
        finally:
            listener.close()


def _retire(name: str) -> None:
    """Remove a resident process's socket. A resident process exits once its socket is gone, even if it is stuck."""
    if os.path.lexists(name):
        os.unlink(name)


def _exchange(link: _socket.socket, message: bytes, deadline: float) -> bytes:
    try:
        link.settimeout(_left(deadline))
        link.sendall(message)
        link.shutdown(_socket.SHUT_WR)
        reply = b""
        while True:
            link.settimeout(_left(deadline))
            if not (part := link.recv(2**16)):
                return reply
            reply += part
    finally:
        link.close()


def _left(deadline: float) -> float:
    if (left := deadline - time.monotonic()) <= 0:
        raise TimeoutError
    return left
