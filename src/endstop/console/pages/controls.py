"""The operator's page: halts, limits and shared state, and who changed what."""

from typing import Any

from fastapi import APIRouter, Request, Response

from endstop.console.pages.frame import Word, framed
from endstop.console.routing import Served, Who
from endstop.console.service import Service, require
from endstop.console.tokens import OPERATOR
from endstop.core.errors import PolicyError, suggestion
from endstop.journal.store import CHANGE_PREFIX
from endstop.runtime.operator.halts import Halt
from endstop.runtime.operator.state import StateValue
from endstop.runtime.stored_names import LIMIT, policy_of

KEYS_READ, VALUES_SHOWN, CHANGES_SHOWN = 1000, 50, 20

router = APIRouter()


def _share(value: StateValue) -> float | None:
    """How full a limit is, unless its size depends on the run."""
    if value.max is None:
        return None
    return float(value.value) / float(value.max) if value.max > 0 else 1.0


def _typo(service: Service, halt: Halt) -> str:
    """A warning if the halt has a name that no served or journalled policy has, since a mistyped one stops nothing."""
    if not (halt.policy or halt.tool):
        return ""
    rows, served = service.store.policies.all(), list(service.policies.values())
    if halt.policy and halt.policy not in (names := {it.name for it in rows} | {it.name for it in served}):
        return f"No known policy is named {halt.policy!r}. {suggestion(halt.policy, names)}"
    if not halt.tool:
        return ""
    try:
        versions = [*served, *(policy_of(service.store, it.digest) for it in rows if halt.policy in (None, it.name))]
    except PolicyError:  # the page that lifts halts must open even if a stored policy no longer loads
        return ""
    tools = {name for it in versions if it and halt.policy in (None, it.name) for name in it.tools}
    if halt.tool in tools:
        return ""
    return f"No known policy that it covers has the tool {halt.tool!r}. {suggestion(halt.tool, tools)}"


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
            "typos": {halt: _typo(service, halt) for halt in service.runs.halts()},
            "policies": sorted({policy.name for policy in served}),
            "tools": sorted({name for policy in served for name, it in policy.tools.items() if it.effect != "read"}),
            "changes": service.runs.changes()[: -CHANGES_SHOWN - 1 : -1],
        }

    return framed(request, "controls.html", "Controls", draw, live=len(service.store.streams(CHANGE_PREFIX)))
