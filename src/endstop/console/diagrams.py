"""The graphs that the pages show: a policy's states, a run's branches, and what its pattern noted."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from decimal import Decimal
from itertools import islice
from textwrap import wrap

from endstop.core import events as ev
from endstop.core.codec import Json
from endstop.core.note_graphs import Node
from endstop.gate.ledger import is_guard_effect
from endstop.runtime.timeline import signature
from endstop.traces.reports.layout import Box, Drawing, Link, lay_out

MAX_NODES = 150
MAX_PARENTS = 8

_GOOD = ("done", "ok", "passed", "solved", "chosen", "accepted", "achieved", "kept", "learnt", "answer", "answered")
_BAD = ("failed", "denied", "rejected", "refused", "error")
_FADED = ("pruned", "dropped", "skipped", "backtracked", "abandoned", "cancelled")


def policy_drawing(diagram: Mapping[str, Json]) -> Drawing:
    """Draw a policy's states. A call that leaves the state as it is stands inside its box."""
    staying = {source: calls for source, target, calls in diagram["edges"] if source == target}
    boxes = [
        Box([*lines, *(f"↻ {call}" for call in staying.get(at, ()))], _state_tone(at, diagram))
        for at, lines in enumerate(diagram["states"])
    ]
    links = [Link(boxes[source], boxes[target], tuple(calls)) for source, target, calls in diagram["edges"]]
    return lay_out(sorted(boxes, key=lambda box: "busy" not in box.tone), links)


def _state_tone(at: int, diagram: Mapping[str, Json]) -> str:
    return " ".join(["busy"] * (at in diagram["starts"]) + ["final"] * (at in diagram["ends"]))


def branches_of(entries: Iterable[ev.Entry]) -> dict[str, Node]:
    """A run's branches.

    An effect's id is its branch's path and a counter, and a branch's path extends that of its parent.
    """
    work: dict[str, Counter[str]] = defaultdict(Counter)
    statuses: dict[str, str] = {}
    calls: dict[str, str] = {}
    for _, _, event in entries:
        if not (path := getattr(event, "id", "").rpartition(".")[0]) or is_guard_effect(path):
            continue
        if isinstance(event, ev.Proposed | ev.Prompted):
            work.setdefault(path.partition(".")[0], Counter())
            who = "" if event.actor == ev.ROOT_ACTOR else f"{event.actor}: "
            work[path][who + (event.tool if isinstance(event, ev.Proposed) else "model call")] += 1
            if isinstance(event, ev.Proposed):
                calls[path] = who + signature(event.tool, event.args)
        elif isinstance(event, ev.Abandoned):
            statuses[path] = "abandoned"
        elif isinstance(event, ev.Returned) and not event.result.happened:
            statuses[path] = event.result.status
    nodes = {}
    for path, counts in work.items():
        parent = path.rpartition(".")[0]
        while parent and parent not in work:
            parent = parent.rpartition(".")[0]
        lines = [name if count == 1 else f"{name} ×{count}" for name, count in counts.items()]
        lines = [calls[path]] if counts.total() == 1 and path in calls else lines
        label = "\n".join(lines if parent else [f"Turn {path}", *lines])
        nodes[path] = Node(path, (parent,) if parent else (), label, None, statuses.get(path, ""), {})
    return nodes


def nodes_drawing(nodes: Mapping[str, Node]) -> Drawing:
    """Draw the first `MAX_NODES` nodes of a graph."""
    boxes = {id: _box(node) for id, node in islice(nodes.items(), MAX_NODES)}
    links = [
        Link(boxes[parent], box)
        for id, box in boxes.items()
        for parent in dict.fromkeys(nodes[id].parents[-MAX_PARENTS:])
        if parent in boxes
    ]
    return lay_out(list(boxes.values()), links)


def _box(node: Node) -> Box:
    label = (node.label.strip() or node.id)[:2000]
    lines = [part for line in label.splitlines() for part in wrap(line, 28)] or [node.id]
    facts = " · ".join(
        filter(None, [node.status, "" if node.score is None else f"score {Decimal(str(+node.score)):.4g}"])
    )
    tone = (
        "good" if node.status in _GOOD else "bad" if node.status in _BAD else "faded" if node.status in _FADED else ""
    )
    shown = lines if len(lines) <= 4 else [*lines[:3], f"{lines[3]}…"]
    return Box([*shown, *filter(None, [facts])], tone, f"{label}\n{facts}".strip())
