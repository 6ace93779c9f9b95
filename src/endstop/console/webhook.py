"""Announces what waits for a person, at least once, signed as Standard Webhooks (standardwebhooks.com) describes.

The outbox is filled from the journal, so there is no moment at which a crash can leave something pending but unqueued.
It holds ids only. A record stays, marked as sent, until its item no longer waits.
"""

import asyncio
import base64
import binascii
import hmac
import logging
import time
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import quote, urlsplit

import httpx2

from endstop.console.pending_items import Item
from endstop.console.tokens import decoded, encoded, records_under
from endstop.console.watcher import Watcher
from endstop.core.codec import Json, dumps, jsonable
from endstop.core.errors import UsageError
from endstop.journal import Store
from endstop.journal.store import SHARED_PREFIX

TIMEOUT, FIRST_PAUSE, LONGEST_PAUSE = 10.0, 1.0, 300.0

_OUTBOX = "console/outbox/"
_AT_ONCE = 16


def check_url(url: str, what: str) -> None:
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable():
            return
    raise UsageError(f"{what} must be an http:// or https:// address, such as https://example.com.")


@dataclass(frozen=True)
class Webhook:
    """Where announcements go. `secret` is 24 bytes or more in base64, with or without the prefix `whsec_`."""

    url: str
    secret: str = field(repr=False)

    def __post_init__(self) -> None:
        check_url(self.url, "The webhook")
        if len(self._key()) < 24:
            raise UsageError(
                "The webhook's secret must be 24 or more random bytes in base64. "
                'Set it with: export ENDSTOP_WEBHOOK_SECRET="whsec_$(openssl rand -base64 32)"'
            )

    def _key(self) -> bytes:
        try:
            return base64.b64decode(self.secret.strip().removeprefix("whsec_"), validate=True)
        except (binascii.Error, ValueError):
            return b""

    def headers(self, id: str, body: bytes) -> dict[str, str]:
        now = str(int(time.time()))
        signature = base64.b64encode(hmac.digest(self._key(), f"{id}.{now}.".encode() + body, "sha256")).decode()
        return {"webhook-id": id, "webhook-timestamp": now, "webhook-signature": f"v1,{signature}"}


class Outbox:
    """Sends the announcements. `backlog` counts what was still unannounced after the last round."""

    def __init__(self, webhook: Webhook, store: Store, watcher: Watcher, url: str) -> None:
        self._webhook, self._store, self._watcher, self._url = webhook, store, watcher, url
        self.backlog = 0

    async def deliver(self) -> None:
        """Make one round of announcements. Of several servers on one journal, one at a time does."""
        if (release := await asyncio.to_thread(self._store.try_lock, f"{SHARED_PREFIX}console outbox")) is None:
            return
        try:
            unsent = await asyncio.to_thread(self._unsent)
            self.backlog = len(unsent)
            due = sorted((pair for pair in unsent if pair[1]["due"] <= time.time()), key=lambda pair: pair[1]["due"])
            if due:
                async with httpx2.AsyncClient(timeout=TIMEOUT) as client:
                    await asyncio.gather(*(self._send(client, item, record) for item, record in due[:_AT_ONCE]))
        finally:
            release()

    def _unsent(self) -> list[tuple[Item, dict[str, Json]]]:
        items, records = {_OUTBOX + item.key: item for item in self._watcher.items()}, self._store.records
        held = {key: decoded(record) for key, record in records_under(self._store, _OUTBOX)}
        for key in held.keys() - items.keys():
            # Another server may have seen it before this one has.
            if all(_OUTBOX + item.key != key for item in self._watcher.look(held[key]["run"]).items):
                records.delete(key)
        for key in items.keys() - held.keys():
            held[key] = {"run": items[key].pending.run_id, "attempts": 0, "due": 0, "sent": False}
            records.put(key, encoded(**held[key]))
        return [(item, held[key]) for key, item in items.items() if not held[key]["sent"]]

    async def _send(self, client: httpx2.AsyncClient, item: Item, record: dict[str, Json]) -> None:
        body = self._body(item)
        headers = {"content-type": "application/json", **self._webhook.headers(f"msg_{item.key}", body)}
        try:
            async with (
                asyncio.timeout(TIMEOUT),
                client.stream("POST", self._webhook.url, content=body, headers=headers) as response,
            ):
                problem = "" if response.is_success else f"status {response.status_code}"
        except (httpx2.HTTPError, httpx2.InvalidURL, TimeoutError) as error:
            problem = type(error).__name__  # its text may hold the address, which is often a secret
        pause = min(FIRST_PAUSE * 2 ** min(record["attempts"], 20), LONGEST_PAUSE)
        if problem:
            text = "The webhook for run %r failed with %s. The next try is in %g s."
            logging.getLogger("endstop.console").warning(text, item.pending.run_id, problem, pause)
        self.backlog -= not problem
        after = record | {"attempts": record["attempts"] + 1, "due": time.time() + pause, "sent": not problem}
        await asyncio.to_thread(self._store.records.swap, _OUTBOX + item.key, encoded(**record), encoded(**after))

    def _body(self, item: Item) -> bytes:
        pending = item.pending
        data = {name: getattr(pending, name) for name in ("run_id", "id", "role", "tool", "expires")}
        data |= {"agent": item.agent, "url": f"{self._url}/runs/{quote(pending.run_id, safe='')}#ask-{item.key}"}
        event = {"type": f"{pending.kind}.pending", "timestamp": item.since, "data": data}
        return dumps(jsonable(event)).encode(errors="backslashreplace")
