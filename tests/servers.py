"""PostgreSQL and Temporal's development server, on loopback, for heavy tests and for benchmarks."""

import glob
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

PASSWORD = "correct-horse"


class Absent(Exception):
    """The server's program is not installed."""


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, what, seconds=60, pause=0.05):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} seconds for {what}"
        time.sleep(pause)
    return found


class Postgres:
    def __init__(self, programs, folder, fsync):
        self._programs, self._folder, self.port = programs, folder, free_port()
        self._settings = ["-k", "", "-c", f"fsync={fsync}"]
        # PostgreSQL refuses to run as root.
        self._as = {"cwd": folder, **({"user": "nobody", "extra_groups": []} if os.geteuid() == 0 else {})}
        (folder / "password").write_text(PASSWORD)
        for path in (folder, folder / "password") if "user" in self._as else ():
            shutil.chown(path, "nobody")
        options = ["-U", "endstop", "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8", "--no-locale", "-N"]
        subprocess.run([programs / "initdb", "-D", "data", *options], check=True, capture_output=True, **self._as)

    def new_database(self):
        """The URL of a database with no journal. Whatever the last one held is gone."""
        import psycopg

        url = f"postgresql://endstop:{PASSWORD}@127.0.0.1:{self.port}/postgres"
        with psycopg.connect(url, autocommit=True) as db:
            db.execute("drop schema if exists endstop cascade")
        return url

    def start(self):
        command = [self._programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(self.port), *self._settings]
        with open(self._folder / "log", "ab") as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log, **self._as)
        wait_until(self._is_ready, "PostgreSQL to start")

    def crash(self):
        """Stop at once, with no checkpoint, so that the next start is a recovery."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()

    def _is_ready(self):
        assert self._process.poll() is None, (self._folder / "log").read_text()
        asking = [self._programs / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(self.port)]
        return subprocess.run(asking).returncode == 0


@contextmanager
def postgres(*, fsync=False):
    """Without `fsync`, all that it commits still outlasts a crash of the server, though not of the machine."""
    found = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
    if not found:
        raise Absent("PostgreSQL is not installed (on Debian: apt-get install postgresql)")
    with tempfile.TemporaryDirectory(prefix="endstop-postgres-") as folder:
        server = Postgres(Path(found).resolve().parent, Path(folder), fsync)
        server.start()
        try:
            yield server
        finally:
            server.crash()


class Temporal:
    """With a `database` file, it remembers across a restart."""

    def __init__(self, database=None):
        path = f"{sys.prefix}/temporal/bin{os.pathsep}{os.environ.get('PATH', '')}"
        if not (program := shutil.which("temporal", path=path)):
            raise Absent("the Temporal CLI is not installed (from conda-forge: temporalio-cli)")
        self.address = f"127.0.0.1:{(port := free_port())}"
        self._command = [program, "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", str(port)]
        self._command += ["--db-filename", database] if database else []
        self._asking = [program, "operator", "namespace", "describe", "-n", "default", "--address", self.address]

    def start(self):
        env = os.environ | {"TEMPORAL_VERSION_CHECK_DISABLED": "1"}
        options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "env": env}
        self._process = subprocess.Popen(self._command, **options)
        wait_until(lambda: subprocess.run(self._asking, **options).returncode == 0, "Temporal to start", 120, 0.3)

    def crash(self):
        self._process.kill()
        self._process.wait()


@contextmanager
def temporal(database=None):
    server = Temporal(database)
    try:
        server.start()
        yield server
    finally:
        server.crash()


def for_fixture(server):
    """The body of a pytest fixture, which skips its tests where the program is absent."""
    import pytest

    try:
        with server() as started:
            yield started
    except Absent as absent:
        pytest.skip(str(absent))


class Workers:
    """`endstop worker` processes, which log to files in the working folder."""

    def __init__(self, *arguments):
        self._command = [Path(sys.executable).with_name("endstop"), "worker", *map(str, arguments)]
        self._logs = {}

    def start(self):
        log = Path(f"worker-{secrets.token_hex(4)}.log")
        with log.open("wb") as file:
            process = subprocess.Popen(self._command, stdout=file, stderr=file)
        self._logs[process] = log
        return process

    def wait_until_ready(self):
        for process, log in self._logs.items():
            wait_until(lambda p=process, log=log: "Working for" in log.read_text() or p.poll() is not None, "a worker")

    @property
    def said(self):
        return "".join(log.read_text() for log in self._logs.values())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._logs:
            process.kill()
            process.wait()
