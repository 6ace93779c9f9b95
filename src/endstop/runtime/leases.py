"""A `Gate`'s hold on its runs: each is locked while it has calls in flight, and its folds are cached between them."""

import asyncio
import os
import secrets
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

from endstop.core import events as ev
from endstop.core.codec import jsonable
from endstop.core.errors import RunBusy, UsageError
from endstop.journal.store import Release
from endstop.runtime.cache import RunCache, is_worth_keeping
from endstop.runtime.driver import perform
from endstop.runtime.engine.locks import acquire
from endstop.runtime.engine.log import Log, check_run_id
from endstop.runtime.engine.session import Session
from endstop.runtime.setup import Setup, resumed_versions

BUSY_SECONDS = 300.0


@dataclass(eq=False)
class Lease:
    """One event loop's hold on a run, shared by its calls in flight. `calls` are the ids of those."""

    session: Session = field(init=False)
    calls: dict[str, asyncio.Lock] = field(default_factory=dict)
    users: int = 0
    is_open: bool = False
    opening: asyncio.Lock = field(default_factory=asyncio.Lock)
    release: Release | None = None


class Leases:
    def __init__(self, setup: Setup) -> None:
        self._setup, self._token = setup, secrets.token_hex(6)
        self._held: dict[tuple[str, asyncio.AbstractEventLoop], Lease] = {}
        self.cache = RunCache[Log]()

    @asynccontextmanager
    async def hold(self, run_id: str, context: Mapping[str, Any] | None) -> AsyncIterator[Lease]:
        """Own a run, which is opened with `context` if it is new."""
        place = check_run_id(run_id), asyncio.get_running_loop()
        while (lease := self._held.get(place)) and lease.release and self._setup.store.has_ended(lease.release):
            await asyncio.sleep(0)  # its last call is just leaving
        lease = self._held.get(place) or self._held.setdefault(place, Lease())
        lease.users += 1
        try:
            async with lease.opening:
                if not lease.is_open:
                    await self._open(lease, run_id, context)
            if context is not None and self._setup.scrub(jsonable(context)) != lease.session.ledger.context:
                raise UsageError(f"Run {run_id!r} began with another context, which cannot change. Use a new run.")
            yield lease
        finally:
            lease.users -= 1
            if not lease.users:
                del self._held[place]
                self._close(lease)

    async def _open(self, lease: Lease, run_id: str, context: Mapping[str, Any] | None) -> None:
        setup = self._setup
        lease.release = lease.release or await acquire(setup.store, run_id, seconds=BUSY_SECONDS)
        if lease.release is None:
            raise RunBusy(
                f"Run {run_id!r} has been busy elsewhere for {BUSY_SECONDS:g} seconds. Try the call again later."
            )
        log = self.cache.take(run_id) or Log(setup.store, run_id, setup.policy)
        if not (log.is_current(setup.store.tip(lease.release)) or log.load()):
            (log := Log(setup.store, run_id, setup.policy)).load()
        log.locks[:] = [lease.release]
        session, ledger = Session(setup, log, perform), log.ledger
        log.listener, log.is_last_call = session.listen, lambda id: lease.users == 1 and [*lease.calls] == [id]
        owner = f"{self._token}-{os.getpid()}"  # a gate that was made before a fork is another gate in each child
        guards = tuple(guard.name for guard in setup.own_guards)
        versions = ev.Versions(policy=setup.policy.digest if setup.policy else "", mode=setup.mode, guards=guards)
        if not ledger.seq:
            log.append(
                ev.Opened(setup.name, secrets.token_hex(12), versions, setup.checked_context(context), owner), lazy=True
            )
        elif not ledger.owner:
            raise UsageError(
                f"Run {run_id!r} belongs to the agent {ledger.agent!r}. Give the Gate a run id of its own."
            )
        elif ledger.owner != owner or ledger.versions.policy != versions.policy:
            versions = resumed_versions(run_id, ledger.versions, versions)
            log.append(ev.Resumed(versions if versions != ledger.versions else None, owner=owner), lazy=True)
        lease.session, lease.is_open = session, True

    def _close(self, lease: Lease) -> None:
        try:
            if lease.is_open:
                log = lease.session.log
                log.close()
                if not log.failure and is_worth_keeping(log):  # after a failure, the folds are ahead of the store
                    self.cache.put(log.ledger.run_id, log, log.ledger.seq)
        finally:
            if lease.release:
                lease.release()
