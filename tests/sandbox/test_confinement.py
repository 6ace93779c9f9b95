"""Every file and listener that a program is pointed at here was made by the test."""

import gzip
import json
import shutil
import socket
from pathlib import Path

import pytest

from endstop.core.errors import UsageError
from endstop.sandbox import Sandbox
from endstop.sandbox.cpython import check_confinement

needs_bubblewrap = pytest.mark.skipif(not shutil.which("bwrap"), reason="bubblewrap is not installed")


def test_a_program_gives_its_output_and_its_last_value(sandbox):
    done = sandbox().evaluate("print('é', 1)\n{'a': (1, 2.5), 'b': {3}, 4: None}")
    assert (done.ok, done.output, done.value) == (True, "é 1\n", {"a": [1, 2.5], "b": [3], "4": None})


def test_an_error_is_traced_to_the_programs_own_lines(sandbox):
    done = sandbox().evaluate("print('first')\ndef half(x):\n    return 1 / x\nhalf(0)")
    assert done.output == "first\n" and not done.limit
    assert '"program.py", line 3, in half\n    return 1 / x' in done.error and "ZeroDivisionError" in done.error
    assert "SyntaxError" in sandbox().evaluate("x = (").error


def test_nothing_is_left_for_the_next_program(sandbox):
    box = sandbox()
    assert box.evaluate("kept = 1").ok
    assert "NameError" in box.evaluate("kept").error


def test_no_file_is_read_or_written(sandbox, tmp_path):
    (note := tmp_path / "note.txt").write_text("private words")
    for code in (
        f"open({str(note)!r}).read()",
        f"open({str(note)!r}, 'w').write('x')",
        f"open({str(tmp_path / 'new.txt')!r}, 'w').write('x')",
        f"from pathlib import Path\nPath({str(note)!r}).unlink()",
    ):
        done = sandbox().evaluate(code)
        assert not done.ok and "private words" not in done.text
    assert list(tmp_path.iterdir()) == [note] and note.read_text() == "private words"


def test_no_connection_is_made(sandbox):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert not sandbox().evaluate(f"import socket\nsocket.socket().connect({listener.getsockname()!r})").ok
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_the_environment_is_not_passed_on(sandbox, monkeypatch):
    monkeypatch.setenv("MADE_BY_THE_TEST", "private words")
    assert "private words" not in sandbox().evaluate("import os\nos.getenv('MADE_BY_THE_TEST')").text


RUNAWAYS = {
    "loop": ("while True: pass", "time"),
    "stubborn loop": ("while True:\n try:\n  while True: pass\n except BaseException: pass", "time"),
    "sleep": ("import time\ntime.sleep(10**9)", "time"),
    "one allocation": ("x = [0] * 10**9", "memory"),
    "growth": ("x = []\nwhile True: x.append('a' * 10**6 + str(len(x)))", "memory"),
    "printing": ("while True: print('a' * 1000)", "output"),
    "large value": ("'a' * 3_000_000", "output"),
    "calls": ("while True:\n try: ping()\n except BaseException: pass", "calls"),
    "clock": ("import time\nwhile time.time(): pass", "calls"),
}


def ping():
    return "pong"


@pytest.mark.parametrize("name", RUNAWAYS)
def test_a_runaway_program_is_stopped(sandbox, name):
    code, limit = RUNAWAYS[name]
    done = sandbox(seconds=0.2 if limit == "time" else 5, memory_mb=64).evaluate(code, [ping])
    assert done.limit == limit and "was stopped" in done.error, done.error


@pytest.mark.parametrize(
    "code",
    [
        "def f(): return f()\nf()",
        "x = []\nfor _ in range(500): x = [x]\nx",
        "x = ['a' * 999]\nfor _ in range(60): x = [x, x]\nx",
        "10 ** 5000",
        "import time\ntime.sleep(-1)",
        "#" * 100_001,
        "1\0",
    ],
    ids=range(7),
)
def test_what_is_too_deep_or_too_large_is_an_error(sandbox, code):
    assert sandbox(seconds=2, memory_mb=64).evaluate(code).error


def test_any_text_and_any_float_cross_the_line(sandbox):
    def odd():
        return ["\ud800\n\0é", 1e308]

    done = sandbox().evaluate("text, number = odd()\n[text[1:], number * 10, {(1, 2): 3}]", [odd])
    assert done.value == ["\n\0é", "Infinity", {"[1,2]": 3}], done.error


@pytest.mark.heavy
@needs_bubblewrap
def test_cpython_starts_no_process_and_cannot_raise_its_limits():
    box = Sandbox("cpython")
    assert "PermissionError" in box.evaluate("import os\nos.fork()").error
    assert "PermissionError" in box.evaluate("import os\nos.memfd_create('x')").error
    assert "not allowed" in box.evaluate("import resource as r\nr.setrlimit(r.RLIMIT_CPU, (99, 99))").error
    assert "Read-only" in box.evaluate("open('scratch', 'w')").error
    assert box.evaluate("import fractions, hashlib, sys\nprint(fractions.Fraction(2, 6))\nsys.exit()").text == "1/3"


@pytest.mark.heavy
@needs_bubblewrap
def test_cpython_is_stopped_when_it_waits_for_ever_or_dies():
    assert Sandbox("cpython", seconds=0.1).evaluate("import signal\nsignal.pause()").limit == "time"
    assert "no result (status 3)" in Sandbox("cpython").evaluate("import os\nos._exit(3)").error


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (None, "apt install bubblewrap"),
        ("echo 'bwrap: No permissions to create new namespace' >&2; exit 1", "No permissions.*\n.*max_user_namespaces"),
    ],
)
def test_without_confinement_nothing_runs_and_the_error_has_the_fix(script, expected, monkeypatch, tmp_path):
    if script:
        Path("bwrap").write_text(f"#!/bin/sh\n{script}\n")
        Path("bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    check_confinement.cache_clear()
    with pytest.raises(UsageError, match=f"{expected}|needs Linux"):
        Sandbox("cpython")


@pytest.mark.parametrize("settings", [{"backend": "none"}, {"seconds": 0}, {"seconds": None}, {"memory_mb": 64.5}])
def test_bad_settings_are_refused(settings):
    with pytest.raises(UsageError):
        Sandbox(**settings)


@pytest.mark.heavy
def test_the_humaneval_solutions_pass_their_tests(sandbox, data):
    with gzip.open(data("humaneval") / "problems.jsonl.gz") as file:
        problems = [json.loads(line) for line in file]
    box, errors = sandbox(seconds=10), {}

    def tested(problem, body):
        return box.evaluate(f"{problem['prompt']}{body}\n{problem['test']}\ncheck({problem['entry_point']})")

    for problem in problems:
        if error := tested(problem, problem["canonical_solution"]).error:
            errors[problem["task_id"]] = error.splitlines()[-1]
    assert len(problems) == 107 and errors == {}
    assert not any(tested(problem, "    return None\n").ok for problem in problems[:10])


def test_a_value_is_limited_by_its_characters_in_any_script(sandbox):
    assert sandbox().evaluate("'é語😀' * 330_000").value == "é語😀" * 330_000
    assert sandbox().evaluate("'a' * 1_000_001").limit == "output"


def test_bytes_do_not_reach_a_tool_as_their_repr(sandbox):
    saved = []

    def save(data):
        saved.append(data)

    assert "a tool takes only" in sandbox().evaluate("save('text'.encode())", [save]).error
    assert not saved
