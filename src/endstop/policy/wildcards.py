"""Tool patterns: names in which `*` stands for any text."""

from collections.abc import Collection, Iterable

from endstop.core.errors import PolicyError

MAX_CLASSES = 256
_MAX_STATES = 20_000


def is_pattern(name: str) -> bool:
    return "*" in name


def covers(pattern: str, name: str) -> bool:
    """Whether `pattern`, which may be a plain name, matches `name`. A pattern covers itself and narrower ones."""
    if not is_pattern(pattern):
        return pattern == name
    first, *middle, last = pattern.split("*")
    at, end = len(first), len(name) - len(last)
    if at > end or not name.startswith(first) or not name.endswith(last):
        return False
    for part in middle:
        if (at := name.find(part, at, end)) < 0:
            return False
        at += len(part)
    return True


def overlap(a: str, b: str) -> bool:
    """Whether some name is covered by both."""
    if not (is_pattern(a) and is_pattern(b)):
        return covers(a, b) or covers(b, a)
    (head_a, *_, tail_a), (head_b, *_, tail_b) = a.split("*"), b.split("*")
    return all(x == y for x, y in (*zip(head_a, head_b, strict=False), *zip(tail_a[::-1], tail_b[::-1], strict=False)))


def representatives(patterns: Collection[str]) -> list[str]:
    """One name for each set of the patterns that can match together, the empty set included.

    It runs all the patterns as one automaton. Each name holds a `*`, so none is the name of a tool.
    """

    def closed(places: Iterable[tuple[str, int]]) -> frozenset[tuple[str, int]]:
        found = list(places)
        for pattern, at in found:
            found += [(pattern, at + 1)] if pattern[at : at + 1] == "*" else []
        return frozenset(found)

    def matching(name: str) -> frozenset[str]:
        return frozenset(pattern for pattern in patterns if covers(pattern, name))

    classes = {matching(pattern): pattern for pattern in patterns}
    queue = [(closed((pattern, 0) for pattern in patterns), "")]
    seen = {(queue[0][0], False)}
    for state, name in queue:
        if is_pattern(name):
            classes.setdefault(matching(name), name)
        if len(classes) > MAX_CLASSES or len(queue) > _MAX_STATES:
            raise PolicyError(f"Its tool patterns overlap in over {MAX_CLASSES} ways. Use fewer that begin with `*`.")
        ahead = [(pattern, at, pattern[at]) for pattern, at in state if at < len(pattern)]
        for letter in sorted({"*", *(wanted for _, _, wanted in ahead)}):
            moved = closed((pattern, at + (wanted != "*")) for pattern, at, wanted in ahead if wanted in ("*", letter))
            if (mark := (moved, is_pattern(name + letter))) not in seen:
                seen.add(mark)
                queue.append((moved, name + letter))
    return list(dict.fromkeys([*patterns, *classes.values()]))
