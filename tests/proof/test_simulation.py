"""The prover's half that proves, against seeded runs of the gate's own machines.

A search would refute a false property before a proof was tried, and so hide a false proof. Here it is turned off.
"""

import random
from datetime import UTC, datetime, timedelta

import pytest

from endstop.policy import Attempt, FactCall, Machine
from endstop.policy.evaluate import compile_expr
from endstop.policy.ir import covers
from endstop.policy.totals import Charge, Totals
from endstop.policy.values import as_key, from_json
from endstop.proof import check, diff, prover
from endstop.proof.bounded_search import Search
from endstop.proof.normal_form import normal_form
from endstop.proof.smt.terms import not_
from endstop.proof.smt.values import equal
from endstop.proof.solver import Deadline, Solver
from endstop.proof.step import Step
from endstop.proof.system import System
from endstop.proof.transitions import Transition
from tests.marks import heavy
from tests.proof.random_policies import condition
from tests.support import policy

TOOLS = ["pay", "pay_x", "look", "other"]
ABOUT_STATE = [
    "n < 2", "paid < 3", "'a' in held", "len(held) < 2", "said('a')", "count('pay*') < 2", "failures(pay) == 0",
    "used('own') < 2", "used('own') <= paid", "used('all') > 0", "used('all') <= 4", "called(look)", "n <= paid",
    "count(pay) <= used('own')", "all(said(k) for k in held)", "n == count(look)", "open()", "used('own') <= cap",
]  # fmt: skip
ABOUT_CALL = ["said(args.to)", "listed(args.to)", "args.to in held", "args.n == 1", "used('each') == 0"]
CHANGES = ["n += 1", "n = 0", "n = paid", "paid += 1", "held[args.to] = 1", "del held[args.to]", "if said('b'): n = 2"]
WINDOWS = ["", "", ", within: hours(24)", ", each: day", ", each: week, zone: Asia/Tokyo"]


def random_policy(rng, claims=0):
    lines = [
        "context: {team: str, who: str, cap: int}",
        "shared: {key: team, state: {paid: int = 0}}",
        'state: {n: int = 0, held: "dict[str, int] = {}"}',
        "facts: {open: {returns: bool}, listed: {args: {to: str}, returns: bool}}",
        "others: allow",
        *rng.choice([[], [], ["every: {before: n += 1}"]]),
        "tools:",
    ]
    for name, effect in (("'pay*'", "write"), ("pay", "write"), ("look", "read")):
        lines += [f"  {name}:", f"    effect: {effect}", "    args: {to: str, n: int}"]
        lines += [f'    require: {{r: "{condition(rng, ABOUT_STATE + ABOUT_CALL)}"}}'] * (rng.random() < 0.5)
        lines += [f'    {block}: "{rng.choice(CHANGES)}"' for block in ("before", "after") if rng.random() < 0.5]
    counted, most = rng.choice(["pay", "pay, look"]), rng.choice([2, "cap"])
    lines += [
        "limits:",
        f"  own: {{count: [{counted}], per: who, max: {most}{rng.choice(WINDOWS)}}}",
        f"  each: {{sum: pay.n, per: args.to, max: 3{rng.choice(WINDOWS)}{rng.choice(['', ', ask: boss'])}}}",
        f"  all: {{sum: 'pay*.n', max: 4{rng.choice(WINDOWS)}}}",
        *["prove:"] * bool(claims),
    ]
    for at in range(claims):
        whenever = rng.choice(["", "", "whenever: pay, ", "whenever: 'pay*', "])
        atoms = ABOUT_STATE + ABOUT_CALL * 2 * bool(whenever)
        lines.append(f'  p{at}: {{{whenever}always: "{condition(rng, atoms)}"}}')
    return "\n".join(lines)


class World:
    """Three runs, whose calls overlap as the gate lets them. `broken` gathers the properties that were seen to fail."""

    def __init__(self, loaded, rng):
        contexts = [{"team": rng.choice("ab"), "who": rng.choice("ab"), "cap": rng.randrange(4)} for _ in range(3)]
        self.policy, self.rng, self.runs = loaded, rng, [Machine(loaded, context) for context in contexts]
        self.now, self.totals, self.flying, self.broken = datetime(2030, 1, 1, tzinfo=UTC), Totals(), [], set()

    def attempt(self, run, tool):
        args = {"to": self.rng.choice("ab"), "n": self.rng.randrange(-1, 4)}
        attempt = Attempt(tool, args, self.now, facts=self.facts())
        return attempt._replace(used=self.totals.used(run.charges(attempt)))

    def facts(self):
        calls = [FactCall("open", "{}"), *(FactCall("listed", f'{{"to":"{to}"}}') for to in "ab")]
        return {call: self.rng.random() < 0.6 for call in calls}

    def test(self, run, attempt):
        for claim in self.policy.properties:
            if covers(claim.whenever, attempt.tool):
                frame = run.frame(attempt, self.policy.rules_for(attempt.tool).args if attempt.tool else {})
                reads = [(self.policy.limits[it.value], it.args[0]) for it in claim.check.walk() if it.op == "used"]
                keys = [(it, as_key(compile_expr(key)(frame), key.type) if it.per else "") for it, key in reads]
                used = self.totals.used(Charge(it.name, key, None, it.since(self.now)) for it, key in keys)
                self.broken |= set() if run.holds(claim.check, attempt._replace(used=used)) else {claim.name}

    def publish(self, run):
        for other in (each for each in self.runs if each.shared_key() == run.shared_key()):
            other.load_shared(run.snapshot(self.policy.shared))

    def is_alone(self, tool):
        return (rules := self.policy.rules_for(tool)).effect != "read" or bool(rules.before)

    def start(self, run, attempt):
        rivals = [it.tool for whose, it, _ in self.flying if whose.shared_key() == run.shared_key()]
        if not any(map(self.is_alone, rivals)) and not run.check(attempt).breaches:
            self.test(run, attempt)
            self.flying.append((run, attempt, self.totals.reserve(run.charges(attempt), self.now)))
            run.begin(attempt)
            self.publish(run)

    def end(self, run, attempt, reserved):
        rivals = [it.tool for whose, it, _ in self.flying if whose.shared_key() == run.shared_key()]
        again = attempt._replace(now=self.now, facts=self.facts())
        if not self.is_alone(attempt.tool) and (any(map(self.is_alone, rivals)) or run.check(again).breaches):
            return
        if (luck := self.rng.random()) < 0.6:
            run.succeed(attempt, None)
            self.publish(run)
        elif luck < 0.9:
            run.fail(attempt)
            self.totals.release(reserved)

    def step(self):
        rng, run = self.rng, self.rng.choice(self.runs)
        if (luck := rng.random()) < 0.08:
            run.hear(rng.choice("ab"))
        elif luck < 0.16:
            self.now += timedelta(hours=rng.choice([1, 23, 24, 200]))
        elif luck < 0.5 and self.flying:
            self.end(*self.flying.pop(rng.randrange(len(self.flying))))
        else:
            self.start(run, self.attempt(run, rng.choice(TOOLS)))
        for each in self.runs:
            self.test(each, Attempt("", {}, self.now, facts=self.facts()))


@pytest.mark.heavy
@pytest.mark.parametrize("seed", range(2))
def test_no_property_that_overlapping_runs_break_is_proved(seed, monkeypatch):
    rng = random.Random(seed)
    loaded, broken = policy(random_policy(rng, claims=8)), set()
    for world in (World(loaded, rng) for _ in range(12)):
        for _ in range(30):
            world.step()
        broken |= world.broken
    monkeypatch.setattr(Search, "run", lambda *_: None)
    monkeypatch.setattr(prover, "_ROUNDS", (0.15,))
    verdicts = check(loaded, seconds=60, findings=False).properties
    assert broken and not {name for name in broken if verdicts[name].verdict == "proved"}, loaded.source


@pytest.mark.heavy
@pytest.mark.parametrize("seed", range(1, 4))
def test_diff_proves_no_likeness_that_a_run_belies(seed):
    rng = random.Random(seed)
    lines, others = random_policy(rng).split("\n"), random_policy(rng).split("\n")
    at = rng.randrange(-3, 0)
    old, new = policy("\n".join(lines)), policy("\n".join([*lines[:at], others[at], *lines[len(lines) + at + 1 :]]))
    found, seen = diff(old, new, seconds=4), set()
    for start in range(60):
        a, b = (World(each, random.Random(start)) for each in (old, new))
        for _ in range(40):
            at, tool = rng.randrange(3), rng.choice(TOOLS)
            x, y = (world.runs[at].check(world.attempt(world.runs[at], tool)).breaches for world in (a, b))
            seen |= {"only_old_admits"} if y and not x else {"only_new_admits"} if x and not y else set()
            a.step(), b.step()
            if [each[1][:3] for each in a.flying] != [each[1][:3] for each in b.flying]:
                break
    assert all(found.answers[name].verdict != "none" for name in seen), (old.source, new.source)


LOOPS = [
    "seen.add(r.id)", "seen.discard(r.id)", "if r.n > 0: seen.add(r.id)", "if r.id not in seen: n += 1", "n += r.n",
    "held[r.id] = held.get(r.id, 0) + r.n", "held[r.id] -= r.n", "held[r.id] = n", "del held[r.id]",
    "if r.id in held: del held[r.id]", "for k in held: seen.add(k)", "log += [r.n]", "log = log[-2:]",
]  # fmt: skip
MEASURES = [
    "len(seen)", "len(held)", "sum(held.values())", "len(log)", "sum(log)", "sum(log[-2:])", "n",
    "len([x for x in log if x > 0])", "sum(x for x in log if x < 2)", "len([k for k in seen if k in held])",
    "log[-2] if len(log) > 1 else 0",
]  # fmt: skip


def summary_allows_the_gates_answer(rng):
    body = "".join(f"        {line}\n" for line in rng.sample(LOOPS, rng.choice([1, 2, 3])))
    claims = "".join(f'  p{at}: {{always: "({it}) > 0"}}\n' for at, it in enumerate(rng.sample(MEASURES, 4)))
    loaded = policy(
        "types: {Row: {id: str, n: int}}\nstate:\n  n: int = 0\n  seen: set[str] = set()\n"
        "  held: dict[str, int] = {}\n  log: list[int] = []\ntools:\n  t:\n    returns: list[Row]\n"
        f"    after: |\n      for r in result:\n{body}prove:\n{claims}"
    )
    machine, attempt = Machine(loaded), Attempt("t", {}, datetime(2030, 1, 1, tzinfo=UTC))
    machine.variables |= {"seen": set(rng.sample("abc", 2)), "held": {"a": -1, "b": 2}, "log": (2, -1, 1)}
    rows = [{"id": rng.choice("abc"), "n": rng.randrange(-1, 3)} for _ in range(rng.randrange(4))]
    system, returns = System(normal_form(loaded)), loaded.tools["t"].returns
    step, encoder = Step(system, system.any_state(), [Transition("t")]), system.encoder

    def as_in_the_gate(state):
        pairs = [(state.variables[name], machine.variables[name], it.type) for name, it in loaded.state.items()]
        for measure in (claim.check.args[1] for claim in loaded.properties):
            real = compile_expr(measure)(machine.frame(attempt, {}))
            pairs.append((encoder.encode(measure, state.scope).value, real, measure.type))
        return [equal(term, encoder.constant(real, kind)) for term, real, kind in pairs]

    call, result = step.call("t"), encoder.constant(from_json(rows, returns, "result"), returns)
    given = [*as_in_the_gate(step.state), equal(call.scope.result, result)]
    given += [not_(call.accepted)] if machine.succeed(attempt, rows) else [step.happens, *as_in_the_gate(step.after)]
    assert not Solver(encoder).ask(Deadline.after(60).within(0.1), *given).impossible, (loaded.source, rows)


@pytest.mark.parametrize("seeds", [range(5), heavy(range(5, 30))])
def test_the_summary_of_a_loop_allows_what_the_gate_computes(seeds):
    for seed in seeds:
        summary_allows_the_gates_answer(random.Random(seed))
