"""The readers that the fuzzer feeds, each with its seed inputs. A reader may raise `EndstopError`, and nothing else."""

import gzip
import json
from collections.abc import Callable
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import NamedTuple

from endstop import Runs, load_policy
from endstop.core.errors import EndstopError
from endstop.journal import SqliteStore, exports, transfer
from endstop.policy import Attempt, Machine
from endstop.risk.markov import Markov, read_drn, solve, to_drn
from endstop.traces import read_traces
from endstop.traces.audit import Auditor
from tests.faults.exports import as_lines, resealed
from tests.risk.markov.test_drn import COIN
from tests.shop import Shop, refund
from tests.support import ROOT, policy
from tests.traces.test_dialects import REPLIES
from tests.traces.test_formats import RECORDS

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)
CHOICE = """@type: MDP
@reward_models
cost
@model
state 0 [1] init a
 action go [0]
  1 : 0.9
  2 : 1/10
 action stay [2]
  0 : 1
state 1 [0] done
 action 0 [0]
  1 : 1
state 2 [0] bad
 action 0 [0]
  0 : 0.5
  2 : 0.5
"""
QUERIES = (
    'Pmax=? [F "bad"]',
    'Pmin=? [!"bad" U<=10 ("done" | "a" & true)]',
    'Pmin=? [G<5 "a" => !"bad"];',
    'R{"cost"}min=? [F "done"]',
    "Rmax=? [C<=7]",
)
EXPRESSIONS = (
    "args.n + 1 <= 5 * 2 - total // 3 and not args.s.startswith('a') or args.n % 2 == 0",
    "args.s in ['a', 'b'] and len(seen) < 3 and count(t) < 2",
    "all(x > 0 for x in args.xs) and sum(args.xs) < max(1, abs(args.n))",
    "args.s in seen and seen[args.s] > 1.5",
    "matches(args.s, '[a-z]+') if args.n > 0 else args.s.lower() != 'x'",
    "args.m is None or args.m > 0",
    "now + minutes(5) > now and called(t) and failures(t) < most",
)
SMALL_POLICY = """endstop: 1
name: p
context:
  most: int = 3
state:
  total: decimal = 0
  seen: dict[str, int] = {{}}
tools:
  t:
    args: {{n: int, s: str, xs: "list[int]", m: int | None}}
    require:
      r: {}
    after: |
      total += args.n
      seen[args.s] = 1
"""


class Reader(NamedTuple):
    read: Callable[[bytes], None]
    seeds: Callable[[], list[bytes]]
    is_json: bool = False


def _saved(data, name="input"):
    Path(name).write_bytes(data)
    return name


def read_policy(data):
    """What loads must also decide."""
    loaded = load_policy(_saved(data))
    machine = Machine(loaded)
    for name in loaded.tools:
        attempt = Attempt(name, {"n": 1, "s": "a", "xs": [1, 2], "m": None}, NOON, "agent")
        machine.check(attempt)
        machine.succeed(attempt, "ok")


def policy_seeds():
    files = [path.read_bytes() for path in sorted(ROOT.glob("examples/*/*.yaml"))]
    small = [SMALL_POLICY.format(each).encode() for each in EXPRESSIONS]
    return small + [text for text in files if b"endstop: 1" in text and b"\ncontext:" not in text and len(text) < 2000]


@cache
def _weather():
    return policy("tools:\n  weather:\n    args: {city: str}\n    require: {few: count(weather) < 2}")


def read_trace(data):
    """What is read must also audit."""
    problems = []
    for trace in read_traces(_saved(data), on_problem=problems.append):
        Auditor(_weather()).audit(trace)
    if problems:
        raise EndstopError(problems[0])


def trace_seeds():
    lines = [as_lines(records) for records in (*RECORDS.values(), *([each] for each in REPLIES.values()))]
    indented = json.dumps(list(REPLIES.values())[:2], indent=1)
    return [*lines, gzip.compress(lines[0], mtime=0), indented.encode(), indented.encode("utf-16")]


def read_model(data):
    """What is read must also solve, and be written again."""
    model = read_drn(_saved(data))
    to_drn(model)
    for query in ('Pmax=? [F "done"]', 'R{"cost"}min=? [F "done"]'):
        _solved(model, query)


def model_seeds():
    coin = COIN.replace("flips", "cost").encode()
    return [coin, CHOICE.encode(), gzip.compress(coin, mtime=0), CHOICE.encode("utf-16")]


@cache
def _choice() -> Markov:
    return read_drn(_saved(CHOICE.encode(), "choice.drn"))


def _solved(model, query):
    found = solve(model, query, seconds=0.05)
    assert 0 <= found.lower <= found.upper, found


def read_query(data):
    _solved(_choice(), data.decode(errors="surrogateescape"))


def read_export(data):
    """Anyone can make a valid chain, so what is imported must also be listed, verified and shown."""
    runs = Runs(":memory:")
    runs.import_from(_saved(resealed(data)))
    runs.verify()
    for listed in runs.list():
        runs.get(listed.run_id)


def export_seeds():
    seeds = []
    for number, replies in enumerate(([], [refund(300)])):
        store = SqliteStore(":memory:")
        Shop().agent(*replies, journal=store).run_sync("go", run_id="r")
        exports.write_file(transfer.bundles_in(store), f"seed{number}.jsonl")
        seeds.append(Path(f"seed{number}.jsonl").read_bytes())
    return seeds


READERS = {
    "policy": Reader(read_policy, policy_seeds),
    "trace": Reader(read_trace, trace_seeds, is_json=True),
    "drn": Reader(read_model, model_seeds),
    "pctl": Reader(read_query, lambda: [query.encode() for query in QUERIES]),
    "import": Reader(read_export, export_seeds, is_json=True),
}


def accepts(name, data):
    """Whether the reader takes the input. A refusal must come as one of Endstop's errors, with a message."""
    try:
        READERS[name].read(data)
    except EndstopError as error:
        assert str(error)
        return False
    return True
