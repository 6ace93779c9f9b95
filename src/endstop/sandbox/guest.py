"""Runs inside bubblewrap, as a script with the standard library alone. It confines nothing, and is not trusted.

It sets the resource limits, which no later code can raise, and makes the clock and random numbers repeatable.
"""

import ast
import builtins
import datetime
import decimal
import io
import json
import linecache
import math
import numbers
import os
import random
import resource
import sys
import time
import traceback
from collections.abc import Callable
from typing import Any

FILE = "program.py"


class Host(io.TextIOBase):
    """The line to the host, and the program's standard output."""

    def __init__(self) -> None:
        self.incoming, self.outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(0), "wb")
        nowhere, _ = os.pipe()
        for descriptor in (0, 1, 2):
            os.dup2(nowhere, descriptor)

    def send(self, **packet: object) -> None:
        self.outgoing.write(json.dumps(plain(packet), ensure_ascii=False).encode("utf-8", "surrogatepass") + b"\n")
        self.outgoing.flush()

    def ask(self, what: str, **details: object) -> Any:
        self.send(ask=what, **details)
        answer = json.loads(self.incoming.readline())
        if "raise" in answer:
            raise getattr(builtins, answer["raise"])(answer["text"])
        return answer["value"]

    def write(self, text: str) -> int:
        self.send(ask="print", text=text)
        return len(text)


def compact(key: object) -> str:
    return key if isinstance(key, str) else json.dumps(key, separators=(",", ":"))


def plain(value: Any, exact: bool = False) -> object:
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, dict):
        return {compact(plain(key, exact)): plain(item, exact) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        items = [plain(item, exact) for item in value]
        return sorted(items, key=repr) if isinstance(value, set | frozenset) else items
    if isinstance(value, decimal.Decimal):
        return float(value) if decimal.Decimal(repr(float(value))) == value else str(value)
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if isinstance(value, numbers.Rational) and value.denominator == 1:
        return value.numerator
    if isinstance(value, numbers.Complex | datetime.timedelta) or (isinstance(value, bytes) and not exact):
        return str(value)
    if exact:
        raise TypeError("a tool takes only numbers, text, lists and dicts")
    return f"<{type(value).__name__}>"


def repeatable(host: Host, seed: int) -> None:
    entropy, reseed = random.Random(seed + 1), random.Random.seed

    def seeded(self: random.Random, a: Any = None, version: int = 2) -> None:
        reseed(self, entropy.getrandbits(128) if a is None else a, version)

    def now() -> Any:
        return host.ask("clock")

    def of_now(convert: Callable[[float], object]) -> Callable[..., object]:
        return lambda seconds=None: convert(now() if seconds is None else seconds)

    class Clocked(datetime.datetime):
        """`date.today` asks the `time` module. These two ask the system, and their class cannot be changed."""

        now = classmethod(lambda cls, tz=None: cls.fromtimestamp(now(), tz))
        utcnow = classmethod(lambda cls: cls.fromtimestamp(now()))

    Clocked.__name__ = Clocked.__qualname__ = "datetime"
    random.seed(seed)
    random.Random.seed = seeded  # type: ignore[method-assign]
    vars(random).update(seed=vars(random)["_inst"].seed, _urandom=entropy.randbytes)
    vars(os).update(urandom=entropy.randbytes)
    vars(datetime).update(datetime=Clocked)
    clock, strftime = vars(time), time.strftime
    for name in ("time", "monotonic", "perf_counter"):
        clock.update({name: now, f"{name}_ns": lambda: round(now() * 1e6) * 1000})
    clock.update({name: of_now(clock[name]) for name in ("gmtime", "localtime", "ctime")})
    clock["strftime"] = lambda layout, moment=None: strftime(layout, moment or time.localtime())
    clock["sleep"] = lambda seconds: host.ask("sleep", seconds=seconds)


def execute(host: Host, code: str, functions: list[str]) -> object:
    """The value of the last statement, if it is an expression."""

    def function(name: str) -> Callable[..., object]:
        return lambda *args, **kwargs: host.ask("call", name=name, args=plain(args, True), kwargs=plain(kwargs, True))

    sys.modules["__main__"] = module = type(sys)("__main__")
    vars(module).update({name: function(name) for name in functions})
    linecache.cache[FILE] = (len(code), None, code.splitlines(True), FILE)
    tree = ast.parse(code, FILE)
    last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
    exec(compile(tree, FILE, "exec"), vars(module))
    return eval(compile(ast.Expression(last.value), FILE, "eval"), vars(module)) if isinstance(last, ast.Expr) else None


def described(error: BaseException) -> str:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == FILE]
    lines = [*traceback.format_list(frames), *traceback.format_exception_only(error)]
    return f"Traceback (most recent call last):\n{''.join(lines)}".rstrip()


def main() -> None:
    host = Host()
    job = host.ask("job")
    for name, most in job["limits"].items():
        resource.setrlimit(getattr(resource, name), (most, most))
    repeatable(host, job["seed"])
    sys.stdin, sys.stdout, sys.stderr = io.StringIO(), host, host
    try:
        host.send(ask="end", value=execute(host, job["code"], job["functions"]))
    except MemoryError as error:
        error.__traceback__ = None
        host.outgoing.write(b'{"ask": "memory"}\n')
        host.outgoing.flush()
    except BaseException as error:
        is_clean_exit = isinstance(error, SystemExit) and not error.code
        host.send(ask="end", error="" if is_clean_exit else described(error))


if __name__ == "__main__":
    main()
