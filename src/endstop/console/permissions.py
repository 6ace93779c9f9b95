"""What the holder of a token may do."""

from endstop.console.errors import Forbidden
from endstop.console.pending_items import Item
from endstop.console.tokens import Caller


def require(caller: Caller, role: str, action: str) -> None:
    """Raise `Forbidden` unless the caller has the role."""
    if role not in caller.roles:
        raise Forbidden(f"It takes the role {role!r} to {action}, and the token of {caller.name} lacks it.")


def refusal(caller: Caller, item: Item, *, approving: bool = True) -> str:
    """Why this caller may not decide this, or ""."""
    if item.pending.role not in caller.roles:
        return f"Only the role {item.pending.role!r} can decide this, and your token lacks it."
    for role, name in item.signed if approving else ():
        if name.strip().casefold() == caller.name.casefold():
            return f"You have approved this call as {role}, so the {item.pending.role} must be another person."
    return ""
