"""What every page has around it, and the parameters that several take."""

import time
from collections.abc import Callable
from datetime import datetime
from typing import Annotated, Any

from fastapi import Depends, Query, Request, Response
from pydantic import BeforeValidator

from endstop.console.cards import Place
from endstop.console.history import Version, version_of
from endstop.console.permissions import refusal
from endstop.console.rendering import page
from endstop.console.service import Service
from endstop.console.tokens import OPERATOR
from endstop.core.codec import digest
from endstop.core.errors import JournalError
from endstop.journal.index import storable

MAX_KEPT = 50

Word = Annotated[str, Query(max_length=300)]
Number = Annotated[int, Query(ge=0, le=2**62)]
Moment = Annotated[datetime | None, BeforeValidator(lambda text: text or None)]  # a form sends its empty fields too


def _kept(keep: Annotated[list[str] | None, Query()] = None) -> list[Place]:
    """The cards that a browser still shows although they have left its page, each given as `ID:RUN`."""
    return [(storable(run_id), id) for id, _, run_id in (each.partition(":") for each in (keep or [])[:MAX_KEPT])]


Kept = Annotated[list[Place], Depends(_kept)]


def versions_of(service: Service, places: list[Place]) -> list[tuple[Place, Version]]:
    return [(place, version_of(service.store, place[0])) for place in places]


def framed(
    request: Request, template: str, section: str, draw: Callable[[], dict[str, Any]], *, live: object = ()
) -> Response:
    """Render a page inside the common layout.

    `live` is what the page depends on, or `None` if it is never fetched again.

    While that, the halts, the inbox's count and the minute stay the same, the page is not drawn again.
    """
    caller, service = request.state.caller, request.app.state.service
    waiting = sum(not refusal(caller, item) for item in service.watcher.items())
    try:
        halts = service.runs.halts()
    except JournalError:
        if live is not None:
            raise
        halts = ()  # this page is the one that says so
    version = "" if live is None else f'"{digest([ascii(live), ascii(halts), waiting, int(time.time() / 60)])}"'
    if version and request.headers.get("if-none-match") == version:
        return Response(status_code=304)
    frame = {"caller": caller, "is_operator": OPERATOR in caller.roles, "section": section, "waiting": waiting}
    return page(template, halts=service.checked(halts), version=version, **frame, **draw())
