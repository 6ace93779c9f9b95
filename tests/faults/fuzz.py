"""Fuzzes one reader with atheris: `python -m tests.faults.fuzz policy --seconds 90`.

It goes on past a finding, saves one input for each place that raised, and then exits with 1.

A finding is a hang, or an error that is not Endstop's, and is saved under .endstop/findings. Seeds come from the
examples and tests. An input has at most 16 KiB, and counts as a hang after 3 seconds of CPU.
"""

import argparse
import gc
import json
import os
import random
import re
import resource
import shutil
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path
from types import FunctionType

import atheris

from tests.faults.readers import READERS, accepts

INSTRUMENTED = {
    "policy": ("endstop.policy",),
    "trace": ("endstop.traces",),
    "drn": ("endstop.risk.markov",),
    "pctl": ("endstop.risk.markov.query",),
    "import": ("endstop.journal", "endstop.core.codec", "endstop.gate.ledger", "endstop.runtime.runs"),
}
HANG_SECONDS = 3  # of CPU, for one input of at most MAX_BYTES
MAX_BYTES = 16_384
MAX_MEGABYTES = 2048
ODD_VALUES = (None, True, 0, -1, 1.5, 1e308, 10**30, float("nan"), "", "\ud800", "\0", "9" * 5000, [], {}, [[]], [None])
ODD_WORDS = (
    *b"0 -1 1e999 1e-320 1/0 nan inf None True [] {} () '' '\\ud800' \"\\0\" &a *a !!binary << ? ** lambda:0".split(),
    *(b"9" * 5000, b"(" * 300, b"[" * 300, b"-" * 3000, b"not " * 500, b" " * 9000, "²٣ª\u2028".encode()),
)
WORD = re.compile(rb'\w+|"[^"\n]*"|\s+|.', re.DOTALL)


class Hang(BaseException):
    """No `except Exception` in a reader can swallow it."""


def changed_json(value, rng, donor):
    """`value` with one part replaced or removed, also inside text that is itself JSON."""
    if isinstance(value, str) and value[:1] in ("{", "[") and rng.random() < 0.9:
        return json.dumps(changed_json(json.loads(value), rng, donor))
    if not value or not isinstance(value, dict | list) or rng.random() < 0.1:
        return rng.choice(ODD_VALUES) if rng.random() < 0.6 else some_part(donor, rng)
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if rng.random() < 0.07:
        del value[key]
    else:
        value[key] = changed_json(value[key], rng, donor)
    return value


def some_part(value, rng):
    while value and isinstance(value, dict | list) and rng.random() < 0.8:
        value = rng.choice(list(value.values()) if isinstance(value, dict) else value)
    return value


def changed_words(data, rng, donor):
    """`data` with a few words replaced by odd ones, or by some from another input."""
    words, others = WORD.findall(data), WORD.findall(donor)
    at, start, count = rng.randrange(len(words) + 1), rng.randrange(len(others)), rng.choice((1, 1, 1, 3, 8))
    new = [rng.choice(ODD_WORDS)] if rng.random() < 0.3 else others[start : start + count]
    words[at : at + rng.choice((0, 1, count))] = new
    return b"".join(words)


def mutator(seeds, is_json):
    """Changes to bytes alone seldom get past the syntax, so two in three keep to it."""

    def records(data):
        return [json.loads(line) for line in data.splitlines()]

    def mutate(data, most, seed):
        rng = random.Random(seed)
        if rng.random() < 1 / 3:
            return atheris.Mutate(data, most)
        data, donor = rng.choice(seeds) if rng.random() < 0.3 else data, rng.choice(seeds)
        if not is_json:
            return changed_words(data, rng, donor)[:most]
        try:
            return "\n".join(map(json.dumps, changed_json(records(data), rng, records(donor)))).encode()[:most]
        except (ValueError, TypeError, RecursionError):
            return atheris.Mutate(data, most)

    return mutate


class Fuzzing:
    def __init__(self, name, seconds, findings):
        self.name, self.findings = name, findings
        self.folder, self.began, self.seconds = Path.cwd(), time.process_time(), seconds
        self.tried, self.accepted, self.places = 0, 0, set()

    def try_one(self, data):
        self.tried += 1
        signal.setitimer(signal.ITIMER_PROF, HANG_SECONDS)
        try:
            self.accepted += accepts(self.name, data)
        except (Exception, Hang) as error:
            self.record(error, data)
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
        if (spent := time.process_time() - self.began) > self.seconds:
            counts = f"{self.tried} inputs, {self.accepted} accepted, {len(self.places)} findings"
            print(f"{self.name}: {spent:.0f} s of CPU, {counts}", flush=True)
            shutil.rmtree(self.folder)
            os._exit(bool(self.places))  # libFuzzer has no limit in CPU time, and never returns

    def record(self, error, data):
        frames = traceback.extract_tb(error.__traceback__)
        last = ([frame for frame in frames if "endstop" in Path(frame.filename).parts] or frames)[-1]
        place = f"{self.name}-{type(error).__name__}-{Path(last.filename).stem}-{last.lineno}"
        if place not in self.places:
            self.places.add(place)
            (self.findings / place).write_bytes(data)
            print(f"{self.findings / place}: {error!r:.200}", flush=True)


def instrument(modules):
    """atheris's own import hook takes a whole package or none of it, and all of Endstop takes seconds."""
    for each in gc.get_objects():
        if type(each) is FunctionType and (each.__module__ or "").startswith(modules):
            atheris.instrument_func(each)


def hang(*_):
    raise Hang


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reader", choices=INSTRUMENTED)
    parser.add_argument("--seconds", type=float, default=90, help="of CPU time")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--findings", type=Path, default=Path(".endstop/findings"))
    given = parser.parse_args()
    (findings := given.findings.resolve()).mkdir(parents=True, exist_ok=True)
    instrument(INSTRUMENTED[given.reader])
    os.chdir(tempfile.mkdtemp(prefix="endstop-fuzz-"))
    reader = READERS[given.reader]
    seeds = reader.seeds()
    Path("corpus").mkdir()
    for number, seed in enumerate(seeds):
        Path("corpus", str(number)).write_bytes(seed)
    signal.signal(signal.SIGPROF, hang)
    fuzzing = Fuzzing(given.reader, given.seconds, findings)
    signal.signal(signal.SIGTERM, lambda *_: setattr(fuzzing, "seconds", 0))
    flags = [f"-seed={given.seed}", f"-max_len={MAX_BYTES}", f"-artifact_prefix={findings}-"]
    # libFuzzer reads the peak of memory, which on Linux starts at that of the parent process.
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    flags += [f"-rss_limit_mb={peak + MAX_MEGABYTES}", f"-malloc_limit_mb={MAX_MEGABYTES}"]
    flags += ["-handle_term=0", "-verbosity=0", "corpus"]
    atheris.Setup([sys.argv[0], *flags], fuzzing.try_one, custom_mutator=mutator(seeds, reader.is_json))
    atheris.Fuzz()


if __name__ == "__main__":
    main()
