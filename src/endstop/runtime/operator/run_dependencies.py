"""Which policies, shared streams and limits' accounts a run uses, for moving and erasing it with just those."""

from collections.abc import Iterable
from contextlib import suppress

from endstop.core import events as ev
from endstop.core.codec import dumps
from endstop.core.errors import EndstopError
from endstop.core.outcome import moment
from endstop.journal.chain import unseal
from endstop.journal.store import Store
from endstop.journal.transfer import Used
from endstop.policy import Attempt, Machine, Policy
from endstop.runtime.engine.limits import account_of
from endstop.runtime.shared_streams import scopes_in, stream_name
from endstop.runtime.stored_names import NameBook, StoredNames, policy_of

_KINDS = ("Opened", "Resumed", "Proposed", "Bound", "Admitted", "Synced")


class UsageFinder:
    def __init__(self, store: Store) -> None:
        self._store, self._book = store, NameBook(store)
        self._policies: dict[str, tuple[Policy, StoredNames] | None] = {}
        self._scopes: list[str] | None = None

    def of(self, run_ids: Iterable[str]) -> Used:
        used = Used()
        for run_id in run_ids:
            self._add(run_id, used)
        return used

    def _add(self, run_id: str, used: Used) -> None:
        context, tools, has_synced = dict[str, object](), dict[str, str](), False
        judge: tuple[Machine, StoredNames] | None = None
        rows = (row for row in self._store.read(run_id) if row.kind in _KINDS and row.body is not None)
        for _, at, event in map(unseal, rows):
            if isinstance(event, ev.Opened | ev.Resumed) and event.versions:
                context = event.context if isinstance(event, ev.Opened) else context
                judge = self._judge(event.versions.policy, context, used)
            elif isinstance(event, ev.Proposed | ev.Bound) and judge:
                tool = tools.setdefault(event.id, getattr(event, "tool", ""))
                charges = judge[0].charges(Attempt(tool, event.args, moment(at)))
                used.accounts.update(account_of(judge[1], charge) for charge in charges)
            elif isinstance(event, ev.Admitted) and event.shared:
                used.streams.add(event.shared)
            has_synced = has_synced or (isinstance(event, ev.Synced) and not judge)
        if has_synced:  # format 1 has no policy's text, so the key is looked for among the context's values
            names = (
                stream_name(self._store, scope, dumps(it)) for scope in self._every_scope() for it in context.values()
            )
            used.streams.update(name for name in names if self._store.first(name))

    def _judge(self, digest: str, context: dict[str, object], used: Used) -> tuple[Machine, StoredNames] | None:
        if digest not in self._policies:
            self._policies[digest] = None
            with suppress(EndstopError):
                if policy := policy_of(self._store, digest):
                    self._policies[digest] = policy, self._book.resolve(policy)[0]
        if (found := self._policies[digest]) is None:
            return None
        machine, names = Machine(found[0], context), found[1]
        used.policies.add(digest)
        used.scopes.add(names.policy)
        if (key := machine.shared_key()) is not None:
            used.streams.add(stream_name(self._store, names.policy, key))
        return machine, names

    def _every_scope(self) -> list[str]:
        if self._scopes is None:
            self._scopes = scopes_in(self._store)
        return self._scopes
