"""Walks every path that two calls can take under two owners, through the real ledger, `admit` and `settle`."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cache
from itertools import product

import pytest

from endstop import Approve, JournalError, Reject, Resolve
from endstop.core import events as ev
from endstop.gate.admit import Ask, Deny, Start, Terms, admit
from endstop.gate.approvals import Rules
from endstop.gate.ledger import Ledger
from endstop.gate.run import RunState
from endstop.gate.settle import (
    Failure,
    after_failure,
    after_resolution,
    denial,
    result_of,
    settle_read,
    settle_write,
)
from endstop.gate.states import TRANSITIONS, UNSETTLED, Move, State
from tests.support import ROOT, policy

# The two calls are the same payment. Under the first policy both fit, so only the check for duplicates parts them.
ROOMY = policy("tools: {pay: {args: {n: int}, require: {cap: total(pay.n) + args.n <= 2}}}")
TIGHT = policy("tools: {pay: {args: {n: int}, require: {cap: total(pay.n) + args.n <= 1}, approve: {boss: 'True'}}}")
HOUR = 3_600_000_000


@dataclass(frozen=True)
class World:
    """A journal, and the truth outside it: which call is being tried, and how often each has taken effect."""

    rules: object
    effect: str
    entries: tuple = ()
    now: int = 1
    running: str = ""
    landed: tuple = (0, 0)

    def then(self, *events, **changes):
        added = (ev.Entry(len(self.entries) + at + 1, self.now, event) for at, event in enumerate(events))
        return replace(self, entries=(*self.entries, *added), **changes)

    def landing(self, id):
        """A read has no effect, and an idempotent call has one however often it lands."""
        count = {"read": 0, "idempotent": 1}.get(self.effect, self.landed[int(id)] + 1)
        return replace(self, landed=tuple(count if at == int(id) else old for at, old in enumerate(self.landed)))

    def folded(self):
        state = RunState("r", self.rules)
        for entry in self.entries:
            state.apply(entry)
        return state


def position(world, ledger):
    """All that the future depends on."""

    def of(call):
        asks = ledger.asks.get(call.id, {}).items()
        asked = tuple((role, ask.decision, ask.has_expired(world.now)) for role, ask in asks)
        if call.state is State.FINISHED:
            return call.result.happened and (call.owner, call.interrupted, ledger.finished[-1] is call)
        return call.state, asked, call.failures, call.repeated, call.cancelled, call.interrupted, call.duplicate

    resolution = ledger.write and ledger.write.resolution
    calls = tuple(map(of, ledger.calls.values()))
    return calls, resolution, ledger.owner, ledger.turn, world.now, world.running, world.landed


def successors(world, state):
    ledger = state.ledger
    terms = Terms(world.effect, approval_rules=Rules(1800))
    if len(ledger.calls) < 2:
        yield world.then(ev.Proposed(str(len(ledger.calls)), "pay", {"n": 1}))
    if world.now < HOUR and ledger.asks:
        yield replace(world, now=HOUR)
    if not ledger.turn and ledger.open:
        yield world.then(ev.Cancelled(0))
    for outcome in (world, world.landing(world.running)) if world.running else (world,):
        cut_off = [ev.Undelivered(world.running)] if world.running else []
        yield outcome.then(ev.Resumed(owner="b" if ledger.owner == "a" else "a"), *cut_off, running="")
    for pending in ledger.pending(live=bool(world.running)):
        truth = [Resolve(world.landed[int(ledger.write.call.id)] > 0)] if pending.kind == "doubt" else None
        for decision in truth or (Approve("ann"), Reject("ann")):
            yield world.then(ev.Decided(pending.id, decision))
    if world.running:
        yield from endings(replace(world, running=""), state, ledger.calls[world.running], terms)
        return
    if (write := ledger.write) and write.resolution:
        result = after_resolution(ledger, write)
        yield world.then(
            *settle_write(state, write.call, terms, result, None).events if result else [ev.Released(write.call.id)]
        )
    elif write and not write.doubt:
        yield world.then(ev.Doubted(write.call.id, "It was cut off."))
    for call in (call for call in ledger.calls.values() if call.state is not State.FINISHED):
        decision = admit(state, call, terms, world.now)
        if isinstance(decision, Start):
            check_start(world, ledger, call)
            yield world.then(*decision.events, running=call.id)
        elif isinstance(decision, Ask):
            yield world.then(*decision.events)
        elif isinstance(decision, Deny) and call.state not in UNSETTLED:
            yield world.then(*denial(ledger, call, decision))


def endings(world, state, call, terms):
    ledger = state.ledger

    def settled(result):
        if world.effect != "read":
            return settle_write(state, call, terms, result, None).events
        decision = settle_read(state, call, terms, world.now, result)
        return denial(ledger, call, decision) if isinstance(decision, Deny) else decision.events

    yield world.landing(call.id).then(*settled(result_of(ledger, call, "ok")))
    for declared, transient, lands in product((True, False), repeat=3):
        if not (declared and lands):
            retried, after = ev.Retried(call.id, "no", 0), world.landing(call.id) if lands else world
            match after_failure(call, Failure("no", declared, transient), 2):
                case "fail":
                    yield after.then(*settled(result_of(ledger, call, "failed")))
                case "retry":
                    yield after.then(retried, *([ev.Released(call.id)] if world.effect != "read" else []))
                case "repeat":
                    yield after.then(retried)
                case "doubt":
                    yield after.then(ev.Doubted(call.id, "no"))


def check_start(world, ledger, call):
    asks = ledger.asks.get(call.id, {})
    approved = {
        role for role, ask in asks.items() if isinstance(ask.decision, Approve) and not ask.has_expired(world.now)
    }
    assert not call.cancelled and (world.rules is ROOMY or "boss" in approved)
    twin = ledger.calls.get(str(1 - int(call.id)))
    if world.effect != "read" and twin and twin.wrote and call.state is not State.REPEATABLE:
        assert "operator" in approved or (twin.owner == ledger.owner and not twin.interrupted)


@cache
def walk(rules, effect):
    """Each position with its ledger and those that follow it."""
    first = World(rules, effect).then(ev.Opened("gate", "nonce", ev.Versions(), {}, "a"))
    ledgers, following, queue = {}, defaultdict(set), [(None, first)]
    for before, world in queue:
        state = world.folded()
        following[before].add(here := position(world, state.ledger))
        if here not in ledgers:
            ledgers[here] = world, state.ledger
            assert len(ledgers) < 50_000, "a call can take effect again and again"
            queue += [(here, each) for each in successors(world, state)]
    return ledgers, following


WALKS = [
    (ROOMY, "write"),
    *(
        pytest.param(*each, marks=pytest.mark.heavy)
        for each in [(TIGHT, "write"), *product((ROOMY, TIGHT), ["idempotent"])]
    ),
]


@pytest.mark.parametrize(("rules", "effect"), WALKS, ids=lambda it: it if isinstance(it, str) else "")
def test_no_path_passes_the_cap_pays_twice_or_misreports_a_payment(rules, effect):
    ledgers, _ = walk(rules, effect)
    for world, ledger in ledgers.values():
        assert max(world.landed) <= 1 and (rules is ROOMY or sum(world.landed) <= 1)
        assert sum(call.state in UNSETTLED for call in ledger.calls.values()) == bool(ledger.write)
        for call in (call for call in ledger.calls.values() if call.state not in UNSETTLED):
            assert world.landed[int(call.id)] == call.wrote
    running = State.WRITING if effect == "write" else State.REPEATABLE
    seen = {call.state for _, ledger in ledgers.values() for call in ledger.calls.values()}
    assert seen == {State.PROPOSED, State.ASKING, running, State.IN_DOUBT, State.RESOLVED, State.FINISHED}


@pytest.mark.parametrize(
    ("rules", "effect"), [*WALKS, (ROOMY, "read")], ids=lambda it: it if isinstance(it, str) else ""
)
def test_both_calls_can_finish_from_every_position(rules, effect):
    ledgers, following = walk(rules, effect)
    can_finish = {here for here, (_, ledger) in ledgers.items() if len(ledger.finished) == 2}
    while more := {here for here in ledgers.keys() - can_finish if following[here] & can_finish}:
        can_finish |= more
    assert can_finish == ledgers.keys()


def test_a_write_that_may_have_happened_can_only_be_settled():
    for state in UNSETTLED:
        assert not {Move.DROP, Move.ASK, Move.START_WRITE, Move.START_READ, Move.DETACH} & TRANSITIONS[state].keys()
    assert [state for state in UNSETTLED if Move.START_IDEMPOTENT in TRANSITIONS[state]] == [State.REPEATABLE]
    assert TRANSITIONS.keys() == set(State) and not TRANSITIONS[State.FINISHED]


def test_the_ledger_refuses_an_event_that_the_table_does_not_list():
    ledger, intent = Ledger("r"), ev.Admitted("1", "write")
    for seq, event in enumerate([ev.Opened("agent", "n", ev.Versions(), {}), ev.Proposed("1", "pay", {}), intent], 1):
        ledger.apply(ev.Entry(seq, 0, event))
    with pytest.raises(JournalError, match="a call of pay that is writing"):
        ledger.apply(ev.Entry(4, 0, intent))


def diagram():
    """The table in Mermaid. The states in which nothing has happened share their moves, and so one box."""
    harmless = [state for state, moves in TRANSITIONS.items() if moves is TRANSITIONS[State.PROPOSED]]
    box = {state: "harmless" if state in harmless else state for state in State}
    lines = ["stateDiagram-v2", f"    harmless: {', '.join(harmless)}", "    [*] --> harmless"]
    for state, moves in TRANSITIONS.items():
        shown = {move: to for move, to in moves.items() if box[to] != "harmless" or state not in harmless}
        lines += [f"    {box[state]} --> {box[to]}: {move}" for move, to in shown.items()]
    return "\n".join(dict.fromkeys(lines))


def test_the_manual_draws_the_table():
    assert f"```mermaid\n{diagram()}\n```" in (ROOT / "docs/architecture.md").read_text(), diagram()
