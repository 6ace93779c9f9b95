"""Edits after which a policy would not find the totals that it has kept, and so would start a cap afresh."""

from collections.abc import Iterator

from endstop.policy.ir import Policy
from endstop.policy.types import Type, widened
from endstop.policy.versions import are_versions
from endstop.proof.normal_form import with_stand_ins


def resets(old: Policy, new: Policy) -> Iterator[str]:
    """Describe each difference by which the new policy could start a total afresh."""
    has_no_new_total = new.limits.keys() <= old.limits.keys() and new.shared.keys() <= old.shared.keys()
    is_same_policy = old.name == new.name or (are_versions(old.name, new.name) and has_no_new_total)
    if not is_same_policy and (old.shared or old.limits) and (new.shared or new.limits):
        yield f"the policy {old.name} is now {new.name}, and shared state and limits are kept under its name"
    if old.shared and new.shared and _shared_key(old) != _shared_key(new):
        yield f"the shared key was {_shared_key(old)}, and is now {_shared_key(new)}"
    for name in (name for name in old.shared if name in new.shared):
        if (before := old.shared[name].type) != (after := new.shared[name].type):
            yield f"the shared variable {name} was {before}, and is now {after}"
    heirs = {limit.was: limit for limit in new.limits.values()} | dict(new.limits)
    for name, limit in ((name, limit) for name, limit in old.limits.items() if name in heirs):
        heir = heirs[name]
        if limit.kind != heir.kind:
            yield f"the limit {name} was a {limit.kind}, and is now a {heir.kind}"
        if limit.per != heir.per:
            yield f"the limit {name} was {_per(limit.per)}, and is now {_per(heir.per)}"
        elif (kinds := _key_types(old, name)) and not kinds & _key_types(new, heir.name):
            yield f"the key of the limit {name} has another type"
    # To drop a cap shows in the calls that are admitted. To drop one and add another may be a new name for it.
    gone = [f"the shared variable {name}" for name in old.shared if name not in new.shared]
    gone += [f"the limit {name}" for name in old.limits if name not in heirs]
    added = [name for name in new.shared if name not in old.shared]
    added += [name for name, limit in new.limits.items() if not {name, limit.was} & old.limits.keys()]
    for each in gone if added else ():
        advice = ". If it was renamed, give its old name under `was`" if each.startswith("the limit") else ""
        yield f"{each} is gone, and {' and '.join(added)} may start afresh{advice}"


def _shared_key(policy: Policy) -> str:
    assert policy.shared_key
    return f"{policy.shared_key_text} ({widened(policy.shared_key.type)})"


def _per(text: str) -> str:
    return f"kept per {text}" if text else "one total"


def _key_types(policy: Policy, limit: str) -> set[Type]:
    tools = with_stand_ins(policy).tools.values()
    return {widened(use.key.type) for tool in tools for use in tool.charges if use.limit == limit}
