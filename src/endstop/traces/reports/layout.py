"""Places a directed graph in layers (Sugiyama, Tagawa and Toda, 1981), to be drawn as SVG.

Text is set in a monospaced font, so a box's size follows from its lines. A link's label is a box of its own.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from itertools import pairwise
from statistics import fmean

CHAR_WIDTH, LINE_HEIGHT = 7.3, 17
MAX_LINE_CHARS, MAX_LINES = 38, 8

_MARGIN, _GAP, _SWEEPS = 12, 18, 4


@dataclass(eq=False)
class Box:
    """A node of a drawing.

    `x` and `y` are its centre. One without lines is a bend in a link. `hint` is shown on hovering.
    """

    lines: list[str] = field(default_factory=list)
    tone: str = ""
    hint: str = ""
    x: float = 0
    y: float = 0

    def __post_init__(self) -> None:
        self.hint = self.hint or "\n".join(self.lines)
        if len(self.lines) > MAX_LINES:
            self.lines = [*self.lines[: MAX_LINES - 1], f"and {len(self.lines) - MAX_LINES + 1} more"]
        self.lines = [line if len(line) <= MAX_LINE_CHARS else f"{line[: MAX_LINE_CHARS - 1]}…" for line in self.lines]
        across, down = (8, 2) if self.tone == "label" else (26, 16)
        self.width = max(map(len, self.lines)) * CHAR_WIDTH + across if self.lines else 0
        self.height = len(self.lines) * LINE_HEIGHT + down if self.lines else 0


@dataclass(frozen=True)
class Link:
    source: Box
    target: Box
    label: tuple[str, ...] = ()


@dataclass(frozen=True)
class Drawing:
    """A graph that is laid out. `paths` are SVG path data, each from a link's source to its target."""

    boxes: list[Box]
    paths: list[str]
    width: int
    height: int


def lay_out(boxes: list[Box], links: list[Link]) -> Drawing:
    """Place a graph's boxes and links.

    Top to bottom, or left to right if the graph is broad and shallow. Earlier boxes come first in a cycle.
    """
    links = [link for link in links if link.source is not link.target]
    ranks = _ranks(boxes, links, step=2 if any(link.label for link in links) else 1)
    routes = [_route(link, ranks) for link in links]
    layers: list[list[Box]] = [[] for _ in range(max(ranks.values(), default=0) + 1)]
    for box, rank in ranks.items():
        layers[rank].append(box)
    neighbours = defaultdict(list)
    for one, other in (pair for route in routes for pair in pairwise(route)):
        neighbours[one].append(other)
        neighbours[other].append(one)
    sideways = max(map(len, layers)) > 4 >= len(layers) - 1
    breadth, depth = _place(layers, neighbours, ranks, sideways)
    paths = [_path(route, sideways) for route in routes]
    width, height = (depth, breadth) if sideways else (breadth, depth)
    return Drawing([box for box in ranks if box.lines], paths, round(width), round(height))


def _ranks(boxes: list[Box], links: list[Link], step: int) -> dict[Box, int]:
    """Each box's layer. Each box lies below all that link to it, but for the links that close a cycle."""
    targets = defaultdict(list)
    for link in links:
        targets[link.source].append(link.target)
    above: dict[Box, list[Box]] = {}
    for root in (box for box in boxes if box not in above):
        above[root], trail = [], {root: iter(targets[root])}
        while trail:
            box = next(reversed(trail))
            if (target := next(trail[box], None)) is None:
                del trail[box]
            elif target not in trail:
                if target not in above:
                    trail[target] = iter(targets[target])
                above.setdefault(target, []).append(box)
    ranks = dict.fromkeys(boxes, 0)
    for box in TopologicalSorter(above).static_order():
        ranks[box] = max((ranks[each] + step for each in above[box]), default=0)
    return ranks


def _route(link: Link, ranks: dict[Box, int]) -> list[Box]:
    """The link's ends, with a bend or its label in each layer between them. These are added to `ranks`."""
    first, last = ranks[link.source], ranks[link.target]
    way = 1 if last > first else -1
    route = [link.source]
    for rank in range(first + way, last, way):
        route.append(Box(list(link.label), "label") if len(route) == 1 else Box())
        ranks[route[-1]] = rank
    return [*route, link.target]


def _place(
    layers: list[list[Box]], neighbours: dict[Box, list[Box]], ranks: dict[Box, int], sideways: bool
) -> tuple[float, float]:
    """Sweeps down and up, moving each box towards its neighbours in the layer just done. Gives the size in all."""
    size = {box: box.height if sideways else box.width for box in ranks}
    gap = _GAP / 2 if sideways else _GAP
    at = dict.fromkeys(ranks, 0.0)
    for sweep in range(_SWEEPS):
        way = -1 if sweep % 2 else 1
        for layer in layers[::way]:
            for box in layer:
                near = [at[each] for each in neighbours[box] if ranks[each] == ranks[box] - way]
                at[box] = fmean(near) if near else at[box]
            layer.sort(key=at.__getitem__)
            at.update(_spread(layer, at, size, gap))
    low = min((at[box] - size[box] / 2 for box in at), default=0) - _MARGIN
    high = max((at[box] + size[box] / 2 for box in at), default=0) + _MARGIN
    space = 56 if sideways else 24 if any(box.tone == "label" for box in ranks) else 38
    depth: float = _MARGIN
    for layer in layers:
        thickness = max((box.width if sideways else box.height for box in layer), default=0)
        for box in layer:
            middle, across = depth + thickness / 2, at[box] - low
            box.x, box.y = (middle, across) if sideways else (across, middle)
        depth += thickness + space
    return high - low, depth - space + _MARGIN


def _spread(layer: list[Box], wanted: dict[Box, float], size: dict[Box, float], gap: float) -> dict[Box, float]:
    """The nearest places that keep the order and do not overlap: boxes that collide move as one block."""
    offsets, edge = [], 0.0
    for box in layer:
        offsets.append(edge + size[box] / 2)
        edge += size[box] + gap
    blocks: list[list[float]] = []
    for box, offset in zip(layer, offsets, strict=True):
        blocks.append([wanted[box] - offset])
        while len(blocks) > 1 and fmean(blocks[-2]) > fmean(blocks[-1]):
            blocks[-2:] = [blocks[-2] + blocks[-1]]
    shifts = [shift for block in blocks for shift in [fmean(block)] * len(block)]
    return {box: offset + shift for box, offset, shift in zip(layer, offsets, shifts, strict=True)}


def _path(route: list[Box], sideways: bool) -> str:
    def point(across: float, along: float) -> str:
        return f"{along:.0f},{across:.0f}" if sideways else f"{across:.0f},{along:.0f}"

    def port(box: Box, other: Box) -> tuple[float, float]:
        """Where the link meets `box`: on the side that faces `other`, and a little towards it."""
        across, along, breadth, depth = _frame(box, sideways)
        towards, beyond, _, _ = _frame(other, sideways)
        reach = 0 if box.tone == "label" else breadth * 0.35
        lean = max(-reach, min(reach, (towards - across) / 4))
        return across + lean, along + (depth / 2 if beyond > along else -depth / 2)

    data: list[str] = []
    for one, other in pairwise(route):
        (start, top), (end, bottom) = port(one, other), port(other, one)
        middle = (top + bottom) / 2
        data.append(f"{'L' if data else 'M'}{point(start, top)}")
        data.append(f"C{point(start, middle)} {point(end, middle)} {point(end, bottom)}")
    return "".join(data)


def _frame(box: Box, sideways: bool) -> tuple[float, float, float, float]:
    return (box.y, box.x, box.height, box.width) if sideways else (box.x, box.y, box.width, box.height)
