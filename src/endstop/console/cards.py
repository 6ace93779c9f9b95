"""Something that waits for a person, with all that they need to decide it, or with what became of it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime

from endstop.console.fields import Field, argument_fields, is_choice, result_fields
from endstop.console.history import History, read_history
from endstop.console.items import Item, items_of, key_of, origin_of
from endstop.console.service import NotFound, Service, refusal
from endstop.console.timeline import rows_of
from endstop.console.tokens import Caller
from endstop.core import events as ev
from endstop.core.codec import Json
from endstop.core.decisions import Approve
from endstop.core.errors import PolicyError, UsageError
from endstop.core.outcome import Pending, Why, moment
from endstop.gate.approvals import pending_edit
from endstop.journal import Store
from endstop.journal.chain import BrokenChain
from endstop.runtime.operator.explanation import RuleResult, explain
from endstop.runtime.stored_names import policy_of
from endstop.runtime.timeline import Row, Tone, describe_decision

RECENT_ROWS, RELATED_SHOWN = 30, 5

Place = tuple[str, str]  # a run's id, and the id of something that waits or waited in it

_COMMON = 10  # a value that more items share, such as a currency, relates none of them


@dataclass
class Edit:
    """`changes` holds each argument's old value and its new one. `refusal` is why the edit was taken back."""

    by: str
    role: str
    changes: dict[str, tuple[Json, Json]]
    refusal: str = ""


@dataclass
class Card:
    """`item` is set while it waits. After that, `fate` says how it ended and `sequel` what followed.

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
    conversation: list[Row]
    earlier: int
    item: Item | None = None
    refusal: str = ""
    halted: bool = False
    rules: list[RuleResult] = field(default_factory=list)
    fields: list[Field] = field(default_factory=list)
    related: list[Item] = field(default_factory=list)
    fate: tuple[str, Tone] = ("", "")
    sequel: list[Row] = field(default_factory=list)
    is_final: bool = False


def cards_at(service: Service, caller: Caller, places: Iterable[Place], known: History | None = None) -> list[Card]:
    """The cards that exist, in this order. `known` is a run that is read already."""
    places, found, relations = list(dict.fromkeys(places)), dict[Place, Card](), _Relations(service.watcher.items())
    for run_id in {run_id for run_id, _ in places}:
        with suppress(
            NotFound, UsageError, BrokenChain
        ):  # it has just been removed, or its own page says what is wrong
            service.summary(run_id, whole=True)
            history = known if known and known.ledger.run_id == run_id else read_history(service.store, run_id)
            rows, items = rows_of(history), {item.pending.id: item for item in items_of(history)}
            cards = [card for run, id in places if run == run_id and (card := _card(history, rows, id, items.get(id)))]
            found |= {(run_id, card.pending.id): card for card in cards}
            for card in cards:
                if card.item:
                    card.refusal, card.related = refusal(caller, card.item), relations.of(card.item)
            _add_fields_and_rules(service.store, history, [card for card in cards if card.item and card.pending.tool])
    return [found[place] for place in places if place in found]


def _card(history: History, rows: list[Row], id: str, item: Item | None) -> Card | None:
    if (origin := origin_of(history, id)) is None:
        return None
    ledger, (entry, effect) = history.ledger, origin
    head = next((row for row in rows if row.effect == effect), None)
    before = [row for row in rows if row is not head and (item or 0 < row.seq < entry.seq)]
    request = next((row.text for row in reversed(before) if row.kind == "user" and row.seq < (head or entry).seq), "")
    pending, earlier = item.pending if item else _as_asked(history, id, entry, effect), len(before[:-RECENT_ROWS])
    about = ledger.agent, moment(entry.at), ledger.context, request, _edits(history, effect)
    is_only_request = [row.text for row in before] == [request]
    card = Card(key_of(ledger, id), pending, effect, *about, [] if is_only_request else before[earlier:], earlier)
    if item and not item.has_expired:
        card.item, card.halted = item, bool(ledger.write and ledger.write.why is Why.HALTED)
        return card
    events = [*(each.event for each in history.entries[entry.seq :]), *history.unread]
    decision = next((it.decision for it in events if isinstance(it, ev.Decided) and it.pending == id), None)
    card.fate = describe_decision(decision)[::2] if decision else ("expired", "bad") if item else ("withdrawn", "calm")
    later = [row for row in (head.children if head else ()) if not 0 < row.seq <= entry.seq]
    card.sequel = [row for row in later if row.mark != "~"]
    card.is_final = effect not in ledger.open
    return card


def _as_asked(history: History, id: str, origin: ev.Entry, effect: str) -> Pending:
    """What was pending, with the arguments of that time."""
    ledger, asked = history.ledger, origin.event
    bound = (it for _, _, it in reversed(history.entries[: origin.seq]) if isinstance(it, ev.Proposed | ev.Bound))
    tool = ledger.calls[effect].tool if effect in ledger.calls else ""
    args = next((event.args for event in bound if event.id == effect), {})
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

    for event in (*(each.event for each in history.entries), *history.unread):
        match event:
            case ev.Awaiting() if event.id == effect:
                roles[event.pending] = event.role
            case ev.Decided(pending, Approve(by)) if pending in roles:
                names[roles[pending]] = by
            case ev.Proposed() | ev.Bound() if event.id == effect:
                if isinstance(event, ev.Bound) and event.editor:
                    add(event.editor, event.args)
                elif isinstance(event, ev.Bound) and event.refusal and edits:
                    edits[-1].refusal = event.refusal
                args = event.args
    if unread := pending_edit(history.ledger.asks.get(effect, {}), args):
        add(*unread)
    return edits


def _add_fields_and_rules(store: Store, history: History, cards: list[Card]) -> None:
    """For one run's calls that wait. The rules are those that ask."""
    ledger, policy, rules = history.ledger, None, dict[str, tuple[RuleResult, ...]]()
    with suppress(PolicyError):  # a stored text that this version cannot load
        if cards and (policy := policy_of(store, ledger.versions.policy)):
            explained = explain(store, ledger.run_id, history.entries, None if cards[1:] else cards[0].effect)
            rules = {each.call_id: each.rules for each in explained}
    for card in cards:
        if (pending := card.pending).kind == "doubt":
            card.fields = result_fields(policy.rules_for(pending.tool).returns if policy else None)
        else:
            card.fields = argument_fields(pending.args, card.item.schema if card.item else None)
            asking = (rule for rule in rules.get(card.effect, ()) if rule.verdict == "asks")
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
