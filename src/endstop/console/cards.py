"""Something that waits for a person, with all that they need to decide it, or with what became of it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime

from endstop.console.errors import NotFound
from endstop.console.form_fields import Field, argument_fields, is_choice, result_fields
from endstop.console.history import History
from endstop.console.pending_items import Item, items_of, key_of
from endstop.console.permissions import refusal
from endstop.console.service import Service
from endstop.console.tokens import Caller
from endstop.core import events as ev
from endstop.core.codec import Json
from endstop.core.decisions import Approve
from endstop.core.errors import UsageError
from endstop.core.outcome import Pending, Why, moment
from endstop.gate.approvals import pending_edit
from endstop.journal.chain import BrokenChain
from endstop.runtime.operator.explanation import RuleResult
from endstop.runtime.timeline import Row, Tone, describe_decision

RECENT_ROWS, RELATED_SHOWN = 30, 5

Place = tuple[str, str]  # a run's id, and the id of something that waits or waited in it

_COMMON = 10  # a value that more items share, such as a currency, relates none of them


@dataclass
class Edit:
    """An approver's change of a call.

    `changes` holds each argument's old value and its new one. `refusal` is why the edit was taken back.
    """

    by: str
    role: str
    changes: dict[str, tuple[Json, Json]]
    refusal: str = ""


@dataclass
class Card:
    """One pending or decided matter, as a page shows it.

    `item` is set while it waits. After that, `fate` says how it ended and `sequel` what followed.

    `earlier` counts the rows before `conversation`, and `refusal` is why the reader cannot decide.
    """

    key: str
    pending: Pending
    effect: str
    agent: str
    since: datetime
    context: dict[str, Json]
    request: str
    edits: list[Edit]
    conversation: list[Row] = field(default_factory=list)
    earlier: int = 0
    item: Item | None = None
    refusal: str = ""
    halted: bool = False
    rules: list[RuleResult] = field(default_factory=list)
    fields: list[Field] = field(default_factory=list)
    related: list[Item] = field(default_factory=list)
    fate: tuple[str, Tone] = ("", "")
    sequel: list[Row] = field(default_factory=list)
    is_final: bool = False
    is_held: bool = False  # by a halt


def cards_at(service: Service, caller: Caller, places: Iterable[Place]) -> list[Card]:
    """The cards that exist, in this order."""
    places, found = list(dict.fromkeys(places)), dict[Place, Card]()
    for run_id in {run_id for run_id, _ in places}:
        # It may just have been removed. If it is damaged, its own page says so.
        with suppress(NotFound, UsageError, BrokenChain):
            service.summary(run_id, whole=True)
            with service.runs.history(run_id) as history:
                items = {item.pending.id: item for item in items_of(history)}
                cards = (_card(history, id, items.get(id)) for run, id in places if run == run_id)
                found |= {(run_id, card.pending.id): card for card in cards if card}
            service.watcher.look(run_id)  # or a call decided since the last sweep is said to be waiting too
    relations = _Relations(service.watcher.items())
    for card in found.values():
        if card.item:
            card.refusal, card.related = refusal(caller, card.item), relations.of(card.item)
    return [found[place] for place in places if place in found]


def _card(history: History, id: str, item: Item | None) -> Card | None:
    if (origin := history.index.origin(id)) is None:
        return None
    ledger, timeline, (entry, effect) = history.ledger, history.timeline(), origin
    head, pending = timeline.row_of(effect, history.unread), item.pending if item else _as_asked(history, id, *origin)
    about = ledger.agent, moment(entry.at), ledger.context, timeline.request_before((head or entry).seq)
    card = Card(key_of(ledger, id), pending, effect, *about, _edits(history, effect))
    if item and not item.has_expired:
        card.item, card.halted = item, bool(ledger.write and ledger.write.why is Why.HALTED)
        recent = timeline.window(RECENT_ROWS, history.unread, {})
        if [row.text for row in recent.rows if row.effect != effect] != [card.request]:
            card.conversation, card.earlier = [row for row in recent.rows if row.effect != effect], recent.earlier
        _add_fields_and_rules(history, card, item)
        return card
    decided = (it for it in _events_of(history, effect) if isinstance(it, ev.Decided) and it.pending == id)
    decision = next((it.decision for it in decided), None)
    card.fate = describe_decision(decision)[::2] if decision else ("expired", "bad") if item else ("withdrawn", "calm")
    later = [row for row in (head.children if head else ()) if not 0 < row.seq <= entry.seq]
    card.sequel = [row for row in later if row.mark != "~"]
    card.is_final, card.is_held = effect not in ledger.open, history.standing(effect) == "held"
    return card


def _events_of(history: History, effect: str) -> list[ev.Event]:
    """The events that began, changed, asked about and decided an effect, and then all the run's unread notes."""
    return [*(each.event for each in history.index.effects[effect]), *history.unread]


def _as_asked(history: History, id: str, origin: ev.Entry, effect: str) -> Pending:
    """What was pending, with the arguments of that time."""
    ledger, asked = history.ledger, origin.event
    earlier = (event for seq, _, event in reversed(history.index.effects[effect]) if seq < origin.seq)
    tool = ledger.calls[effect].tool if effect in ledger.calls else ""
    args = next((event.args for event in earlier if isinstance(event, ev.Proposed | ev.Bound)), {})
    if not isinstance(asked, ev.Awaiting):
        return Pending(ledger.run_id, id, "doubt", "operator", "", tool, args)
    return Pending(ledger.run_id, id, "question" if asked.question else "approval", asked.role, asked.text, tool, args)


def _edits(history: History, effect: str) -> list[Edit]:
    """Each approver's change of a call, with one that the run has yet to take up."""
    edits, args = list[Edit](), dict[str, Json]()
    roles, names = dict[str, str](), dict[str, str]()

    def add(role: str, new: dict[str, Json]) -> None:
        changes = {name: (args.get(name), value) for name, value in new.items() if args.get(name) != value}
        edits.append(Edit(names.get(role, ""), role, changes))

    for event in _events_of(history, effect):
        match event:
            case ev.Awaiting():
                roles[event.pending] = event.role
            case ev.Decided(pending, Approve(by)) if pending in roles:
                names[roles[pending]] = by
            case ev.Proposed() | ev.Bound():
                if isinstance(event, ev.Bound) and event.editor:
                    add(event.editor, event.args)
                elif isinstance(event, ev.Bound) and event.refusal and edits:
                    edits[-1].refusal = event.refusal
                args = event.args
    if unread := pending_edit(history.ledger.asks.get(effect, {}), args):
        add(*unread)
    return edits


def _add_fields_and_rules(history: History, card: Card, item: Item) -> None:
    """Add the form's fields for a call that waits, and the rules that ask about it."""
    if (pending := card.pending).kind == "doubt":
        state = history.policy_state()
        card.fields = result_fields(state.policy.rules_for(pending.tool).returns if state else None)
    elif pending.tool:
        card.fields = argument_fields(pending.args, item.schema)
        state = history.policy_state(history.index.asked_under[card.effect])
        asking = (rule for rule in (state.rules.get(card.effect, ()) if state else ()) if rule.verdict == "asks")
        card.rules = [rule for rule in asking if rule.kind == "limit" or rule.name == pending.role]


class _Relations:
    """Finds other waiting calls of the same run, or with a rare value in common, such as an order's number."""

    def __init__(self, items: Sequence[Item]) -> None:
        self._by_value = defaultdict[tuple[str, object], list[Item]](list)
        for item in items:
            for value in _values(item):
                self._by_value[value].append(item)

    def of(self, item: Item) -> list[Item]:
        groups = (group for value in _values(item) if len(group := self._by_value[value]) <= _COMMON or not value[0])
        found = {(other.pending.run_id, other.effect): other for group in groups for other in group}
        return [it for place, it in found.items() if place != (item.pending.run_id, item.effect)][:RELATED_SHOWN]


def _values(item: Item) -> Iterator[tuple[str, object]]:
    yield "", item.pending.run_id
    for name, value in (*item.pending.args.items(), *item.context.items()):
        is_id = type(value) is int and (name.endswith("id") or value > 999)
        if is_id or (isinstance(value, str) and len(value) > 1 and not is_choice(item.schema, name)):
            yield name, value
