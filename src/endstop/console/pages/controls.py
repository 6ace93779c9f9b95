"""The operator's page: halts, limits and shared state, and who changed what."""

from typing import Any

from fastapi import APIRouter, Request, Response

from endstop.console.pages.layout import Word, framed
from endstop.console.permissions import require
from endstop.console.routing import Served, Who
from endstop.console.tokens import OPERATOR
from endstop.journal.store import CHANGE_PREFIX
from endstop.runtime.operator.state import StateValue
from endstop.runtime.stored_names import LIMIT

KEYS_READ, VALUES_SHOWN, CHANGES_SHOWN = 1000, 50, 20

router = APIRouter()


def _share(value: StateValue) -> float | None:
    """How full a limit is, unless its size depends on the run."""
    if value.max is None:
        return None
    return float(value.value) / float(value.max) if value.max > 0 else 1.0


@router.get("/controls")
def controls(request: Request, service: Served, caller: Who, key: Word = "") -> Response:
    require(caller, OPERATOR, "use the controls")

    def draw() -> dict[str, Any]:
        values = service.runs.state.show(key=key.strip() or None, limit=KEYS_READ)
        limits = sorted(((it, _share(it)) for it in values if it.kind == LIMIT), key=lambda pair: -(pair[1] or 0))
        variables, served = [it for it in values if it.kind != LIMIT], service.policies.values()
        return {
            "limits": limits[:VALUES_SHOWN],
            "variables": variables[:VALUES_SHOWN],
            "counts": (len(limits), len(variables)),
            "keys_read": KEYS_READ if len(values) >= KEYS_READ else 0,
            "key": key,
            "policies": sorted({policy.name for policy in served}),
            "tools": sorted({name for policy in served for name, it in policy.tools.items() if it.effect != "read"}),
            "changes": service.runs.changes()[: -CHANGES_SHOWN - 1 : -1],
        }

    return framed(request, "controls.html", "Controls", draw, live=len(service.store.streams(CHANGE_PREFIX)))
