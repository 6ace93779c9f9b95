"""What follows from a small model's edges alone. A set of states is an integer, with one bit for each."""

Choice = tuple[int, int, int]  # its state and its successors, both as sets, and its number


def owning(choices: list[Choice]) -> int:
    found = 0
    for own, _, _ in choices:
        found |= own
    return found


def can_reach(goal: int, usable: list[Choice]) -> int:
    found, before = goal, 0
    while found != before:
        before = found
        for own, successors, _ in reversed(usable):  # most edges lead to a later state
            if successors & found:
                found |= own
    return found


def possible(goal: int, usable: list[Choice], *, best: bool) -> int:
    """Where `goal` is reached with a probability above 0, under the best or the worst choices."""
    if best:
        return can_reach(goal, usable)
    found, before, free = goal, 0, owning(usable)
    while found != before:
        usable = [choice for choice in usable if not choice[1] & found]
        found, before = goal | free & ~owning(usable), found
    return found


def certain(goal: int, usable: list[Choice], hopeful: int, *, best: bool) -> int:
    """Where that probability is 1. `hopeful` is where it is above 0."""
    if not best:
        return ~can_reach(~hopeful, usable)
    while len(safe := [choice for choice in usable if not choice[1] & ~hopeful]) < len(usable):
        hopeful, usable = can_reach(goal, safe), safe
    return hopeful


def end_components(usable: list[Choice]) -> dict[int, int]:
    """The maximal end component of each state that is in one."""
    while True:
        outside = ~owning(usable)
        inside = [choice for choice in usable if not choice[1] & outside]
        if len(inside) == len(usable):
            groups = _components(usable)
            inside = [choice for choice in usable if not choice[1] & ~groups[choice[0]]]
            if len(inside) == len(usable):
                return groups
        usable = inside


def _components(usable: list[Choice]) -> dict[int, int]:
    """Two states are strongly connected if they reach the same states, themselves included."""
    reached: dict[int, int] = {}
    for own, successors, _ in usable:
        reached[own] = reached.get(own, own) | successors
    for through, beyond in reached.items():
        for own, found in reached.items():
            if found & through:
                reached[own] = found | beyond
    members: dict[int, int] = {}
    for own, found in reached.items():
        members[found] = members.get(found, 0) | own
    return {own: members[found] for own, found in reached.items()}
