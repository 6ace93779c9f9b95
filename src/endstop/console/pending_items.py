"""What waits for a person, with all that their decision could rest on."""

import time
from bisect import bisect_left
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from operator import attrgetter

from endstop.console.history import History
from endstop.core import events as ev
from endstop.core.codec import Json, as_text, digest
from endstop.core.decisions import Approve
from endstop.core.outcome import Pending, moment
from endstop.gate.approvals import pending_edit
from endstop.gate.ledger import Ledger
from endstop.journal.index import title_of


@dataclass(frozen=True)
class Item:
    """Something that waits for a person.

    `key` is unique across journals, and `effect` is the id of the call or question that it is about.

    `signed` holds each role and name that has approved, and `heard` what the user has written since the request.
    `editor` is a role whose edit the run has yet to take up, which will void this request. `schema` is the tool's.
    """

    pending: Pending
    key: str
    effect: str
    agent: str
    title: str
    context: dict[str, Json]
    since: datetime
    signed: tuple[tuple[str, str], ...]
    heard: tuple[str, ...]
    editor: str
    schema: dict[str, Json] | None

    @cached_property
    def subject(self) -> str:
        """A digest of what there is to decide."""
        return digest([self.key, self.pending.args, self.pending.prediction, self.heard, self.editor])

    @cached_property
    def shown(self) -> str:
        """A digest of that, and of who has approved."""
        return digest([self.subject, self.signed])

    @cached_property
    def words(self) -> str:
        """The text that a search of the inbox looks through."""
        pending = self.pending
        values = map(as_text, [*pending.args.values(), *self.context.values()])
        return " ".join([pending.run_id, pending.tool, pending.text, self.title, *values]).casefold()

    @property
    def has_expired(self) -> bool:
        return bool(self.pending.expires and self.pending.expires.timestamp() < time.time())


def key_of(ledger: Ledger, pending_id: str) -> str:
    return digest([ledger.nonce, ledger.run_id, pending_id])


def items_of(history: History) -> tuple[Item, ...]:
    return tuple(_item(history, pending) for pending in history.pending)


def _item(history: History, pending: Pending) -> Item:
    ledger, index = history.ledger, history.index
    origin = index.origin(pending.id)
    assert origin
    entry, effect = origin
    requests = {} if pending.kind == "doubt" else ledger.asks[effect]
    signed = tuple((role, it.decision.by) for role, it in requests.items() if isinstance(it.decision, Approve))
    since = bisect_left(index.heard, index.effects[effect][0].seq, key=attrgetter("seq"))
    heard = tuple(event.text for _, _, event in index.heard[since:] if isinstance(event, ev.Heard))
    edit, title = pending_edit(requests, pending.args), title_of(ledger.said[0].text) if ledger.said else ""
    about = effect, ledger.agent, title, ledger.context, moment(entry.at)
    schema = entry.event.schema if isinstance(entry.event, ev.Awaiting) else None
    return Item(pending, key_of(ledger, pending.id), *about, signed, heard, edit[0] if edit else "", schema)
