"""Systems x = P(x) whose coefficients are all positive, and arithmetic on them that rounds in a known direction."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from fractions import Fraction
from graphlib import TopologicalSorter
from typing import NamedTuple

import numpy as np

from endstop.risk.markov.graph import components

Unknown = Hashable
Values = dict[Unknown, Decimal]

DOWN, UP = (Context(prec=60, rounding=way, traps=[]) for way in (ROUND_FLOOR, ROUND_CEILING))
ZERO, ONE, INFINITY = Decimal(0), Decimal(1), Decimal("Infinity")


class Term(NamedTuple):
    coefficient: Fraction
    factors: tuple[Unknown, ...] = ()


Polynomial = list[Term]
System = Mapping[Unknown, Polynomial]


def evaluate(polynomial: Polynomial, values: Mapping[Unknown, Decimal], way: Context) -> Decimal:
    """A polynomial's value, rounded as `way` says."""
    total = ZERO
    for coefficient, factors in polynomial:
        product = way.divide(coefficient.numerator, coefficient.denominator)
        for factor in factors:
            product = way.multiply(product, values[factor]) if product and values[factor] else ZERO
        total = way.add(total, product)
    return total


def derivatives(polynomial: Polynomial, among: Iterable[Unknown]) -> Iterator[tuple[Unknown, Term]]:
    for coefficient, factors in polynomial:
        for at, factor in enumerate(factors):
            if factor in among:
                yield factor, Term(coefficient, factors[:at] + factors[at + 1 :])


def positive_part(system: System) -> dict[Unknown, Polynomial]:
    """The system without the unknowns whose least solution is 0."""
    positive: set[Unknown] = set()
    waiting: dict[Unknown, list[tuple[Unknown, Term]]] = {}
    ready = [(unknown, term) for unknown, polynomial in system.items() for term in polynomial]
    while ready:
        unknown, term = ready.pop()
        if missing := [factor for factor in term.factors if factor not in positive]:
            waiting.setdefault(missing[0], []).append((unknown, term))
        elif unknown not in positive:
            positive.add(unknown)
            ready += waiting.pop(unknown, [])
    return {
        unknown: [term for term in polynomial if positive.issuperset(term.factors)]
        for unknown, polynomial in system.items()
        if unknown in positive
    }


def cycles(system: System) -> Iterator[dict[Unknown, Polynomial]]:
    """The strongly connected parts, each after those that it depends on."""
    place = {unknown: at for at, unknown in enumerate(system)}
    edges = [sorted({place[factor] for term in each for factor in term.factors}) for each in system.values()]
    flat = np.array([target for targets in edges for target in targets], int)
    groups = components(np.cumsum([0, *map(len, edges)]), flat).tolist() if system else []
    parts: dict[int, dict[Unknown, Polynomial]] = {}
    order: TopologicalSorter[int] = TopologicalSorter()
    for unknown, group, targets in zip(system, groups, edges, strict=True):
        parts.setdefault(group, {})[unknown] = system[unknown]
        order.add(group, *(groups[target] for target in targets if groups[target] != group))
    return (parts[group] for group in order.static_order())
