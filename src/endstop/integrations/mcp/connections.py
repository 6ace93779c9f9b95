"""A run for each client connection: which run a request belongs to, and ending that run once its client has gone.

A connection holds a lock while it lasts, and its run is listed in the journal's records until it is ended. So any proxy
can tell which runs were left behind by one that was killed.
"""

import asyncio
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager

from mcp.client.streamable_http import MCP_SESSION_ID
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from endstop.core.codec import digest
from endstop.core.errors import EndstopError, RunBusy
from endstop.gate.ledger import Ledger
from endstop.integrations.mcp.approvals import Context, roles_of
from endstop.integrations.mcp.call_state import Connection
from endstop.integrations.mcp.callers import Caller
from endstop.integrations.mcp.settings import Settings
from endstop.integrations.mcp.upstream import log
from endstop.journal.store import Release
from endstop.runtime.gate import Gate, Waiting

IDLE_SECONDS = 30 * 60.0
KEEP_SECONDS = 7 * 86_400  # how long a run with a waiting call outlasts its connection

_SWEEP_SECONDS = 60.0
_RETRY_SECONDS = 3_600  # before the next try to end a run that has a write in doubt


class Connections:
    def __init__(self, settings: Settings, gate: Gate) -> None:
        self._settings, self._gate, self._store = settings, gate, gate.runs.store
        self._prefix = f"mcp-run:{digest(settings.policy.name)}:"
        self._anyone = self._owner = Caller(settings.context or {}, roles=settings.roles)
        # Whoever starts a proxy on stdio owns its journal, and so is the approver of a policy that knows only one.
        if not settings.roles and len(roles := roles_of(settings.policy)) == 1:
            self._owner = Caller(self._anyone.context, roles=frozenset(roles))
        self._open: dict[tuple[str, str], Connection] = {}
        self._closing: set[asyncio.Task[None]] = set()

    def caller(self, context: Context) -> Caller:
        if context.request is None:
            return self._owner
        return user.access_token.caller if (user := context.request.scope.get("user")) else self._anyone

    @contextmanager
    def using(self, context: Context) -> Iterator[Connection]:
        """The connection of a request. Since revision 2026-07-28 HTTP has no sessions, so each application has one."""
        caller, session_id = self.caller(context), ""
        if context.request is not None and context.protocol_version not in MODERN_PROTOCOL_VERSIONS:
            session_id = context.request.headers.get(MCP_SESSION_ID, "")
        who = digest([caller.subject, caller.context]) if caller.subject else ""
        client = context.session.client_params if context.request is not None else None
        application = caller.client_id or (client.client_info.name if client else "")
        key = who, "" if self._settings.run_id else session_id or application
        connection = self._open.get(key) or self._open.setdefault(key, self._connect(caller, who, session_id))
        connection.requests += 1
        try:
            yield connection
        finally:
            connection.requests, connection.used = connection.requests - 1, time.monotonic()

    def _connect(self, caller: Caller, who: str, session_id: str) -> Connection:
        name = self._settings.name
        if self._settings.run_id:
            return Connection(f"{name[:170]}-{who}" if who else name, caller)
        # A session that wakes after its run was ended for being idle goes on in that same run.
        run_id = f"{name}-{digest([who, session_id])[:16] if session_id else secrets.token_hex(8)}"
        if (release := self._lock(run_id)) is None:
            raise RunBusy(f"Run {run_id!r} is being put away. Make the call again.")
        try:
            self._store.records.put(self._prefix + run_id, b"0", durable=False)
        except BaseException:
            release()
            raise
        return Connection(run_id, caller, session_id, release)

    def _lock(self, run_id: str) -> Release | None:
        return self._store.try_lock(f"{run_id} connection")

    def is_over(self, run_id: str) -> bool:
        """Whether no process has the run's connection."""
        return not self._store.is_locked(f"{run_id} connection")

    @contextmanager
    def ledger(self, run_id: str) -> Iterator[Ledger | None]:
        """The run as it stands, with the decisions in its inbox. `None` if it never began, or was pruned or erased."""
        if (first := self._store.first(run_id)) and first.body is not None:
            with self._gate.runs._reader.open(run_id) as run:
                yield run.ledger
        else:
            yield None

    def keep(self, connection: Connection) -> bool:
        """Note that a call waits, so that the run is not ended with its connection. False for a run that never is."""
        if connection.release:
            connection.has_waited = True
            self.postpone_end(connection.run_id, KEEP_SECONDS)
        return connection.has_waited

    def postpone_end(self, run_id: str, seconds: int) -> None:
        """Have the run ended in that many seconds, if its connection is over by then."""
        if (old := self._store.records.get(key := self._prefix + run_id)) is not None:
            self._store.records.swap(key, old, b"%d" % (time.time() + seconds))

    async def close_session(self, session_id: str) -> None:
        """Close a session's connection. Unless a call is in flight, its run is free once this returns."""
        for key, connection in list(self._open.items()):
            if connection.session_id == session_id and self._open.get(key) is connection:
                closing = self._start_closing(key)
                if not connection.tasks:
                    await asyncio.shield(closing)

    async def close_all(self) -> None:
        """See the calls in flight through, so that a client that leaves puts no write in doubt."""
        for key in list(self._open):
            self._start_closing(key)
        if self._closing:
            await asyncio.wait(self._closing)

    def _start_closing(self, key: tuple[str, str]) -> asyncio.Task[None]:
        self._closing.add(task := asyncio.create_task(self._close(self._open.pop(key))))
        task.add_done_callback(self._closing.discard)
        return task

    async def _close(self, connection: Connection) -> None:
        if connection.tasks:
            await asyncio.wait(connection.tasks)
        if connection.release:
            try:
                await self._end(connection.run_id, unless_waiting=connection.has_waited)
            finally:
                connection.release()

    async def _end_abandoned(self, run_id: str) -> None:
        """End a run, if its connection is over."""
        if release := self._lock(run_id):
            try:
                await self._end(run_id, unless_waiting=False)
            finally:
                release()

    async def _end(self, run_id: str, *, unless_waiting: bool) -> None:
        try:
            if unless_waiting:
                with self.ledger(run_id) as ledger:
                    if ledger and ledger.asks:
                        return
            if (first := self._store.first(run_id)) and first.body is not None:
                await self._gate.end(run_id)
            self._store.records.delete(self._prefix + run_id, durable=False)
        except EndstopError as error:
            if not isinstance(error, Waiting):
                log.warning("Run %r could not be ended: %s", run_id, error)
            with _logged():
                self.postpone_end(run_id, _RETRY_SECONDS)

    async def sweep(self, *, idle_seconds: float | None) -> None:
        """For as long as the proxy lasts: close idle connections, and end the runs that other proxies left behind."""
        while True:
            for key, connection in list(self._open.items()):
                idle = 0 if connection.requests or connection.tasks else time.monotonic() - connection.used
                # A session can wake, so its approvals must not pass to another connection meanwhile.
                is_kept = connection.session_id and connection.has_waited
                if idle_seconds is not None and idle > (KEEP_SECONDS if is_kept else idle_seconds):
                    self._start_closing(key)
            with _logged():
                await self._end_all_abandoned()
            await asyncio.sleep(_SWEEP_SECONDS)

    async def _end_all_abandoned(self) -> None:
        after, own = "", {each.run_id for each in self._open.values()}
        while self._store.exists() and (page := self._store.records.list(self._prefix, after=after)):
            for after, until in page:
                if int(until) <= time.time() and (run_id := after.removeprefix(self._prefix)) not in own:
                    await self._end_abandoned(run_id)


@contextmanager
def _logged() -> Iterator[None]:
    try:
        yield
    except EndstopError as error:
        log.warning("%s", error)
