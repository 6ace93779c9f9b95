"""Proofs about frames, against exhaustive search with the gate's own machine."""

import random
from datetime import UTC, datetime

import pytest

from endstop import tool
from endstop.policy import Attempt, Machine
from endstop.policy.frames import STACK
from endstop.proof import check, diff, graph
from tests.proof.random_policies import condition
from tests.support import policy

pytestmark = pytest.mark.heavy

NOW = datetime(2030, 1, 1, tzinfo=UTC)
DEEPEST = 4
FACTS = ["flag", "mine", "mine == flag", "phase == 'x'", "phase != 'z'", "held is None", "held == 'a'", "called(t0)"]
ABOUT_CALL = ["args.on", "args.on == mine", "args.on == flag"]
CHANGES = [
    "flag = not flag", "flag = mine", "flag = args.on", "mine = args.on", "mine = flag", "mine = not mine",
    "phase = 'y'", "if mine: phase = 'z'", "held = 'a'", "if held == 'a': phase = 'x'", "if flag: held = None",
]  # fmt: skip


# A variable of the run, one of each frame, and facts and changes about them.
EXTRAS = {
    "plain": ("", "", [], []),
    "sets": (
        "every: set[bool] = set()", "tags: 'set[bool] = set()'",
        ["len(tags) < 2", "tags == every", "mine in tags", "any(x for x in every)", "len(every) == len(tags)"],
        ["tags.add(args.on)", "tags.discard(flag)", "every = tags", "tags = every", "every.add(mine)"],
    ),
    "counters": (
        "n: int = 0", "k: int = 0",
        ["n < 2", "n == 3", "n % 2 == 0", "k == n", "k <= n"], ["n += 1", "n -= 1", "k = n", "n = k", "k += 1"],
    ),
    "texts": (
        "seen: str | None = None", "who: str | None = None",
        ["who == seen", "who is None", "called(t1, id=who)", "called(f, id=seen)", "count(t1, id=who) < 2"],
        ["who = args.id", "seen = who", "who = seen", "seen = args.id", "who = None"],
    ),
}  # fmt: skip


def random_policy(seed, extra="plain"):
    rng = random.Random(seed)
    outer, inner, more_facts, more_changes = EXTRAS[extra]
    facts, changes = FACTS + 3 * more_facts, CHANGES + 3 * more_changes
    args = "{on: bool, id: str}" if extra == "texts" else "{on: bool}"

    def entry():
        after = "\\n".join(rng.sample(changes, rng.choice([1, 2])))
        return f'{{args: {args}, require: {{r: "{condition(rng, facts + ABOUT_CALL)}"}}, after: "{after}"}}'

    local = f"{{mine: bool = False, held: \"Literal['a'] | None = None\", {inner}}}"
    lines = ["state:", "  flag: bool = False", "  phase: Literal['x', 'y', 'z'] = 'x'", f"  {outer}"]
    lines += ["tools:", *(f"  t{at}: {entry()}" for at in range(3))]
    lines += ["frames:", f"  main: {{state: {local}, tools: [t0, f]}}"]
    for name, tools in (("f", rng.choice(["t1, g", "t1, f, g"])), ("g", rng.choice(["t2", "t2, f", "t0, t2, g"]))):
        lines += [f"  {name}: {{state: {local}, tools: [{tools}], enter: {entry()}, leave: {entry()}}}"]
    lines += ["prove:"]
    for at, frame in enumerate(["main", "main", "f", "g"]):
        lines += [f"  p{at}: {{always: \"frame != '{frame}' or {condition(rng, facts)}\"}}"]
    lines += [f'  w: {{whenever: t2, always: "{condition(rng, facts + ABOUT_CALL)}"}}']
    lines += [f"  q: {{possible: \"frame == 'main' and called(leave_g) and ({condition(rng, facts)})\"}}"]
    return policy("\n".join(lines))


def counted(counts):
    """No rule above tells two calls from more."""
    return frozenset((key, min(count, 2)) for key, count in counts.items())


def search(rules, most_calls):
    """The fewest calls that settle each property, over every run of that length that nests no deeper than DEEPEST."""
    found, seen, level = {}, set(), [Machine(rules)]
    ids = "ab" if "id" in rules.tools["f"].args else "a"
    attempts = [Attempt(name, {"on": on, "id": id}, NOW) for name in rules.tools for on in (False, True) for id in ids]
    for calls in range(most_calls):
        following = []
        for machine in level:
            admitted = [each for each in attempts if not machine.check(each).breaches]
            for claim in (claim for claim in rules.properties if claim.name not in found):
                tried = [each for each in admitted if each.tool == claim.whenever]
                for each in tried if claim.whenever else [Attempt("", {}, NOW)]:
                    if machine.holds(claim.check, each) == (claim.kind == "possible"):
                        found[claim.name] = calls + bool(claim.whenever)
            for each in admitted:
                twin = machine.copy()
                if not twin.succeed(each, None) and len(twin.variables[STACK]) <= DEEPEST:
                    key = (repr(twin.snapshot(rules.state)), *map(counted, twin.history.values()))
                    following += [] if key in seen else [twin]
                    seen.add(key)
        level = following
    return found


def compare(rules, *, finite):
    found, report = search(rules, 10 if finite else 7), check(rules, findings=False, seconds=60 if finite else 3)
    for claim in rules.properties:
        result = report.properties[claim.name]
        assert not (finite and result.verdict == "unknown"), (claim.name, rules.source)
        if claim.name in found and result.verdict != "unknown":
            assert result.story, (claim.name, rules.source)
            assert len(result.story.steps) <= found[claim.name] or not result.story.shortest
        if result.story:
            assert result.story.settles(rules, claim.name)
            assert claim.name in found or len(result.story.steps) > DEEPEST or not finite
    return [result.verdict for result in report.properties.values()]


@pytest.mark.parametrize("seed", range(2))
def test_finite_policies_are_decided_as_exhaustive_search_decides_them(seed):
    compare(random_policy(seed), finite=True)


@pytest.mark.parametrize("extra", ["plain", "sets"])
@pytest.mark.slow
def test_many_finite_policies_are_decided_as_exhaustive_search_decides_them(extra):
    verdicts = [verdict for seed in range(2, 22) for verdict in compare(random_policy(seed, extra), finite=True)]
    assert min(verdicts.count("proved"), verdicts.count("refuted")) > 20


@pytest.mark.parametrize("unbounded", ["counters", "texts"])
@pytest.mark.parametrize("seed", range(5))
def test_no_proof_about_unbounded_state_is_unsound(seed, unbounded):
    compare(random_policy(seed, unbounded), finite=False)


LOCKS = """
    state: {busy: bool = False}
    tools:
      lock: {require: {free: not busy}, after: busy = True; mine = True}
      unlock: {require: {own: mine}, after: busy = False; mine = False}
    frames:
      main: {tools: [work]}
      work:
        state: {mine: bool = False}
        tools: [lock, unlock, work]
        leave: {require: {released: not mine}}
    prove:
      released: {always: frame != "main" or not busy}
"""


def test_a_property_that_needs_matched_returns_is_proved_at_any_depth():
    report = check(policy(LOCKS), tools=[tool(lambda: None, name=name) for name in ("lock", "unlock")])
    assert report.ok and not report.findings
    story = check(policy(LOCKS.replace("not mine}", "True}")), findings=False).properties["released"].story
    assert [step.tool for step in story.steps] == ["work", "lock", "leave_work"]
    assert "frame = main > work" in story.steps[0].changes


def test_a_counterexample_that_is_exponentially_long_is_found_and_replays():
    rules = policy("""
        tools:
          tick: {require: {bottom: level == 0 and done == 0}, after: done = 2}
          ship: {require: {ready: done == 1}}
        frames:
          main: {state: {level: int = 0, done: int = 0}, tools: [work, ship]}
          work:
            state: {level: int = 0, done: int = 0}
            tools: [tick, work]
            enter:
              args: {level: int}
              require: {down: 'done < 2 and 0 <= args.level == (4 if frame == "main" else level - 1)'}
              after: level = args.level
            leave: {require: {both-halves: done == 2}, after: done += 1}
        prove:
          never-ships: {always: not called(ship)}
    """)
    story = check(rules, findings=False).properties["never-ships"].story
    assert len(story.steps) == 2 * 31 + 16 + 1 and story.shortest
    assert story.settles(rules, "never-ships")


def test_another_run_may_change_shared_state_while_a_frame_is_open():
    rules = policy("""
        context: {team: str}
        shared: {key: team, state: {taken: bool = False}}
        tools: {take: {after: taken = True}}
        frames:
          main: {tools: [take, look]}
          look: {enter: {require: {free: not taken}}}
        prove:
          still-free: {whenever: leave_look, always: not taken}
    """)
    story = check(rules, findings=False).properties["still-free"].story
    assert [(step.tool, step.run) for step in story.steps] == [("look", 0), ("take", 1), ("leave_look", 0)]


def test_a_frame_that_cannot_be_left_is_a_dead_end_and_its_leave_is_dead():
    report = check(policy(LOCKS.replace("not mine}", "mine and not busy}")))
    assert report.dead_tools == ["leave_work"]
    (stuck,) = [finding for finding in report.findings if finding.kind == "dead-end"]
    assert [step.tool for step in stuck.story.steps] == ["work"]


def test_the_graph_and_the_diff_know_frames():
    assert len(graph(policy(LOCKS)).states) == 4
    wider = policy(LOCKS.replace("{released: not mine}", "{}"))
    (story,) = [each.story for each in diff(policy(LOCKS), wider, seconds=20).answers.values() if each.story]
    assert [step.tool for step in story.steps] == ["work", "lock", "leave_work"]
