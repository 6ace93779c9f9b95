"""The symbols of one problem: their names, what is known of them, and the quantifiers over them."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from math import inf
from time import thread_time
from typing import Any

import z3

from endstop.proof.smt.terms import TRUE, Term, address, apply, for_all, mentions


class OutOfTime(Exception):
    """Work has passed its deadline. What it leaves half done is of no harm, and may be taken up again."""


class Symbols:
    """The symbols of one problem. `facts` define and constrain symbols, and exclude no real value.

    `exactness` does exclude some. It keeps a model to cases that are encoded exactly, and has no place in a proof.
    """

    def __init__(self) -> None:
        self.facts: list[Term] = []
        self.about_spelling: set[int] = set()  # the addresses of the facts that need the theory of strings
        self.exactness: list[Term] = []
        self.bound: list[Term] = []
        self.terse = False  # leaves out spelling and facts about bound variables, which can only cost a proof
        self._assumed: set[int] = set()
        self._names = 0
        self._until, self._lookups = inf, 0
        self._shapes: dict[Hashable, tuple[str, Sequence[Term]]] = {}

    def assume(self, fact: Term, *, spelling: bool = False) -> None:
        """Add a fact. Under a quantifier, the fact must hold whatever its variables are."""
        if self.terse and any(mentions(fact, variable) for variable in self.bound):
            return
        if self.bound:
            fact = for_all(self.bound, fact)
        if fact is not TRUE and address(fact) not in self._assumed:
            self._assumed.add(address(fact))
            self.facts.append(fact)
            if spelling:
                self.about_spelling.add(address(fact))

    def prefer_exact(self, condition: Term) -> None:
        if not self.bound and condition is not TRUE:
            self.exactness.append(condition)

    @contextmanager
    def building(self, cpu_seconds: float) -> Iterator[None]:
        """Limit the time for building terms.

        Raises `OutOfTime` if building terms takes longer, as it can for large collections in a long run.
        """
        self._until = thread_time() + cpu_seconds
        try:
            yield
        finally:
            self._until = inf

    def count_lookup(self) -> None:
        self._lookups += 1
        if self._lookups % 512 == 0 and thread_time() > self._until:
            raise OutOfTime

    def unique(self, name: str) -> str:
        self._names += 1
        return f"{name}#{self._names}"

    @contextmanager
    def binding(self) -> Iterator[int]:
        """The life of the variables that are made inside. Gives how many were bound before."""
        depth = len(self.bound)
        try:
            yield depth
        finally:
            del self.bound[depth:]

    def variable(self, sort: Any) -> Term:
        """A new bound variable. Bound variables are named by depth, so that equal formulas are the same term."""
        self.bound.append(apply(f"bound {len(self.bound)}", sort))
        return self.bound[-1]

    def function_of(self, purpose: str, bodies: Sequence[Term], depth: int) -> tuple[str, tuple[Term, ...]]:
        """A name and arguments for a value, such as a sum, that depends on `bodies` at every value of their variables.

        The variables are those bound past `depth`. The parts of the bodies without them become the arguments, and the
        rest decides the name, so the solver knows that equal collections have equal sums.
        """
        variables, args = self.bound[depth:], []
        positions = {address(variable): at for at, variable in enumerate(variables)}
        seen: dict[int, int] = {}
        shape: list[Hashable] = [purpose]

        def visit(term: Term) -> int:
            if address(term) not in seen:
                if not any(mentions(term, variable) for variable in variables):
                    args.append(term)
                    part: Hashable = term.sort().name()
                elif address(term) in positions:
                    part = positions[address(term)], term.sort().name()
                elif z3.is_quantifier(term):
                    args.extend(outer for outer in self.bound[:depth] if mentions(term, outer))
                    part = address(term)
                else:
                    part = ("apply", term.decl().get_id(), *map(visit, term.children()))
                seen[address(term)] = len(shape)
                shape.append(part)
            return seen[address(term)]

        roots = tuple(map(visit, bodies))
        name, _ = self._shapes.setdefault((roots, *shape), (self.unique(purpose), bodies))
        return name, tuple(args)
