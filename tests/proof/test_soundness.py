"""The prover against the real gate, on seeded random policies."""

import asyncio
import itertools
import random
from collections import deque
from datetime import UTC, datetime

import pytest

from endstop import Gate, ToolError, tool
from endstop.policy import Attempt, FactCall, Machine
from endstop.proof import check
from tests.proof.random_policies import condition
from tests.support import policy

pytestmark = pytest.mark.heavy

NOW = datetime(2030, 1, 1, tzinfo=UTC)
KINDS = ["a", "b"]
FACTS = [
    "flag", "n == 0", "n == 2", "n < 3", "phase == 'x'", "phase != 'z'", "held is None", "held == 'a'", "'a' in seen",
    "len(seen) < 2", "called(t0)", "count(t1) < 2", "called(t2, kind='b')", "failures(t0) == 0", "marks['a'] > 0",
]  # fmt: skip
ABOUT_CALL = ["args.kind == 'a'", "args.kind in seen", "args.kind == held", "called(t0, kind=args.kind)"]
CHANGES = [
    "flag = not flag", "flag = result", "n = (n + 1) % 4", "n = (n + 2) % 4", "phase = 'y'", "phase = 'z'",
    "held = args.kind", "held = None", "seen.add(args.kind)", "seen.discard(args.kind)", "marks[args.kind] = n",
    "n = marks[args.kind]", "if result: phase = 'x'",
]  # fmt: skip


MORE_FACTS = ["said('a')", "said('a')", "open()", "called('t*')", "failures('t*') == 0", "'b' in marks"]
MORE_CHANGES = ["del marks[args.kind]", "flag = said('a')"]
OPEN = [{FactCall("open", "{}"): each} for each in (False, True)]
LOOKS = [Attempt("", {}, NOW, facts=facts) for facts in OPEN]


def random_policy(seed):
    """From seed 100 on, it also has `before`, `del`, a pattern, the user's words and a fact."""
    rng, is_rich = random.Random(seed), seed >= 100
    facts, changes = FACTS + MORE_FACTS * is_rich, CHANGES + MORE_CHANGES[:1] * is_rich
    lines = ["state:", "  flag: bool = False", "  n: int = 0", "  phase: Literal['x', 'y', 'z'] = 'x'"]
    lines += ["  held: Literal['a', 'b'] | None = None", "  seen: set[Literal['a', 'b']] = set()"]
    lines += ["  marks: dict[str, int] = {}", "tools:"]
    for at in range(3):
        lines += [f"  t{at}:", f"    effect: {'read' if at < 2 else 'write'}", "    returns: bool", "    args:"]
        lines += ["      kind: Literal['a', 'b']", "    require:", f'      r: "{condition(rng, facts + ABOUT_CALL)}"']
        lines += ["    ensure:", f'      e: "result or {rng.choice(FACTS)}"'] if rng.random() < 0.3 else []
        lines += ["    after: |", *(f"      {change}" for change in rng.sample(changes, 2))]
    if is_rich:
        first = rng.choice([each for each in changes + MORE_CHANGES if "result" not in each])
        lines += ["  t*:", "    args:", "      kind: Literal['a', 'b']", "    returns: bool", f'    before: "{first}"']
        lines += ["facts: {open: {returns: bool}}"]
    lines += ["finish:", f'  done: "{condition(rng, facts)}"', "prove:"]
    for at, kind in enumerate(["always", "always", "possible"]):
        lines += [f"  p{at}:", f'    {kind}: "{condition(rng, facts)}"']
    lines += ["  p3:", f"    whenever: t{rng.randrange(3)}", f'    always: "{condition(rng, facts + ABOUT_CALL)}"']
    return policy("\n".join(lines))


def fingerprint(machine):
    """No rule tells a count of 2 from a higher one."""
    counts = [sorted((key, min(n, 2)) for key, n in seen.items()) for seen in machine.history.values()]
    return repr((machine.snapshot(machine.policy.state), counts, "a" in machine.said))


def attempts_of(loaded, tool):
    return [
        Attempt(tool, {"kind": kind}, NOW, facts=facts) for kind in KINDS for facts in OPEN[: 1 + len(loaded.facts)]
    ]


def exhaust(loaded):
    """Every state of the real gate, breadth first, with its depth, its admitted calls and its successors."""
    start = Machine(loaded)
    queue, seen = deque([(start, 0)]), set()
    while queue:
        machine, depth = queue.popleft()
        if fingerprint(machine) in seen:
            continue
        seen.add(fingerprint(machine))
        (spoken := machine.copy()).hear("a")
        queue.appendleft((spoken, depth))
        attempts = [each for name in loaded.expanded().tools for each in attempts_of(loaded, name)]
        admitted, targets = [each for each in attempts if not machine.check(each).breaches], {fingerprint(spoken)}
        for attempt in {(each.tool, each.args["kind"]): each for each in admitted}.values():
            (begun := machine.copy()).begin(attempt)
            for result, speaks in itertools.product([True, False, None, "never"], [False, True][: 1 + loaded.listens]):
                after = begun.copy()
                after.hear("a" * speaks)
                if result != "never":
                    after.fail(attempt) if result is None else after.succeed(attempt, result)
                targets.add(mark := fingerprint(after))
                queue += [] if mark in seen else [(after, depth + 1)]
        yield machine, depth, admitted, targets


def shortest(claim, states):
    for machine, depth, admitted, _ in states:
        calls = [each for each in admitted if each.tool == claim.whenever]
        if any(
            machine.holds(claim.check, it) == (claim.kind == "possible") for it in (calls if claim.whenever else LOOKS)
        ):
            return depth + bool(claim.whenever)
    return None


def compare_with_exhaustive_search(seed):
    loaded = random_policy(seed)
    states, report = list(exhaust(loaded)), check(loaded, seconds=300)
    for claim in loaded.properties:
        calls, found = shortest(claim, states), report.properties[claim.name]
        verdict = "proved" if (calls is not None) == (claim.kind == "possible") else "refuted"
        assert (found.verdict, found.story and len(found.story.steps)) == (verdict, calls), loaded.source
    alive = {each.tool for _, _, admitted, _ in states for each in admitted}
    assert set(report.dead_tools) == loaded.expanded().tools.keys() - alive, loaded.source
    hopeful = {
        fingerprint(machine) for machine, *_ in states if any(not machine.check_finish(it).breaches for it in LOOKS)
    }
    kinds = {finding.kind for finding in report.findings}
    assert ("cannot-finish" in kinds) == (not hopeful), loaded.source
    edges = {fingerprint(machine): targets for machine, _, _, targets in states}
    while more := {mark for mark, targets in edges.items() if targets & hopeful} - hopeful:
        hopeful |= more
    if "unsettled" not in kinds:
        assert ("dead-end" in kinds) == (0 < len(hopeful) < len(states)), loaded.source


@pytest.mark.parametrize("seed", [0, 1, *range(4, 8), 102])
def test_verdicts_agree_with_exhaustive_search_of_the_real_gate(seed):
    compare_with_exhaustive_search(seed)


@pytest.mark.parametrize("seed", [2, 3, *range(8, 24), 101, 103, 105, 106, 108, 110, 111])
@pytest.mark.slow
def test_verdicts_agree_with_exhaustive_search_on_many_more_policies(seed):
    compare_with_exhaustive_search(seed)


WALLET = """
context:
  customer: str
shared:
  key: customer
  state:
    paid: decimal = 0
tools:
  sign_in:
    effect: read
    args: {pin: int}
    returns: bool
    require:
      tries: failures(sign_in) < 3
  pay:
    args: {amount: decimal}
    require:
      signed-in: called(sign_in)
      cap: 0 < args.amount and paid + args.amount <= 10
      few: count(pay) < 3
    after: paid += args.amount
prove:
  capped: {always: 0 <= paid <= 10}
  own-share: {always: total(pay.amount) <= paid}
  few-payments: {always: count(pay) <= 3}
  few-tries: {always: failures(sign_in) <= 3}
"""


def test_random_parallel_runs_never_break_a_proved_property():
    loaded = policy(WALLET)
    assert check(loaded, findings=False).ok
    spent = []
    for seed in range(8):
        world = asyncio.run(run_in_parallel(loaded, random.Random(seed), f"runs-{seed}.db"))
        spent.append(sum(amount for _, amount in world))
        assert all(sum(who == run for who, _ in world) <= 3 for run in "abc")
    assert max(spent) == 10


async def run_in_parallel(loaded, rng, journal):
    """Gives the payments that the tool really made, having checked the cap at each."""
    world, over = [], []

    async def dawdle():
        for _ in range(rng.randrange(4)):
            await asyncio.sleep(0)

    @tool(effect="read")
    async def sign_in(pin: int) -> bool:
        await dawdle()
        if pin:
            raise ToolError("wrong PIN")
        return True

    async def pay(amount: int, run: str) -> None:
        await dawdle()
        if rng.random() < 0.2:
            raise ToolError("declined")
        world.append((run, amount))
        over.append(sum(each for _, each in world) > 10)

    gate = Gate(loaded, tools=[sign_in, pay], journal=journal)

    async def attempt(at, run):
        await dawdle()
        payment = {"amount": rng.randint(-2, 5), "run": run}
        name, args = ("sign_in", {"pin": rng.randrange(2)}) if at % 2 else ("pay", payment)
        return run, await gate.call(run, str(at), name, args, context={"customer": "c"})

    results = await asyncio.gather(*[attempt(at, rng.choice("abc")) for at in range(48)])
    assert not any(over)
    for run in "abc":
        tries = [it for who, it in results if who == run and it.tool == "sign_in"]
        assert sum(not it.ok and it.status != "denied" for it in tries) <= 3
    return world
