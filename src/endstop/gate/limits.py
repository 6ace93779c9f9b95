"""Reservations: the totals for which a decision holds, and the events that give a reservation back."""

from decimal import Decimal

from endstop.core import events as ev
from endstop.core.codec import digest
from endstop.gate.ledger import Ledger
from endstop.gate.states import State
from endstop.policy.evaluate import subtract
from endstop.policy.totals import Amount, Charge

RELEASING = (ev.Released, ev.Returned, ev.Retried)


def reservation_id(ledger: Ledger, call_id: str) -> str:
    """What a call's reservations are stored under. Each try takes the place of the last."""
    return digest([ledger.run_id, ledger.nonce, call_id])


def bounds(charge: Charge, seen: Amount, *, enforced: bool) -> tuple[Amount | None, Amount | None]:
    """The least and the greatest total at which a call that was admitted at the total `seen` would be admitted too."""
    if enforced and charge.exact:
        return seen, seen
    if not enforced or charge.amount is None or charge.most is None:
        return None, None
    room = subtract(charge.most, charge.amount)
    return None, room if seen <= room else None  # past the limit, a person has approved it


def releases(ledger: Ledger, event: ev.Released | ev.Returned | ev.Retried) -> bool:
    """Whether an event, which is yet to be folded, says that a call with reservations did not happen."""
    if not ((call := ledger.calls.get(event.id)) and call.admitted and call.admitted.reserved):
        return False
    if isinstance(event, ev.Retried):  # a write's failed try may have happened, until it is released
        return call.state is State.READING
    return isinstance(event, ev.Released) or (event.result.status == "failed" and not event.result.counted)


def amount_of(text: str) -> Amount:
    """A total as the policy takes it, from its text in the journal."""
    return int(total) if (total := Decimal(text)) == total.to_integral_value() else total
