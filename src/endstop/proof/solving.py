"""Time limits, and a solver that keeps up with an encoder's facts."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import inf

import z3

from endstop.proof.smt.encoder import Encoder
from endstop.proof.smt.terms import FALSE, Term, and_


@dataclass(frozen=True)
class Deadline:
    """The whole has a limit on the wall clock. Parts have limits in CPU time, so a busy machine changes less."""

    wall: float
    cpu: float = inf

    @staticmethod
    def after(seconds: float) -> Deadline:
        return Deadline(time.monotonic() + seconds)

    def within(self, cpu_seconds: float) -> Deadline:
        return Deadline(self.wall, min(self.cpu, time.thread_time() + cpu_seconds))

    def share(self, fraction: float) -> Deadline:
        return Deadline(time.monotonic() + (self.wall - time.monotonic()) * fraction, self.cpu)

    @property
    def left(self) -> float:
        """Z3 only knows the wall clock, so one query is given some slack."""
        cpu = self.cpu - time.thread_time()
        return min(self.wall - time.monotonic(), 3 * cpu + 1 if cpu > 0 else 0)

    @property
    def passed(self) -> bool:
        return self.left <= 0


@contextmanager
def until(deadline: Deadline) -> Iterator[None]:
    """Work that Z3 is interrupted in, once time is up, just ends."""
    try:
        yield
    except z3.Z3Exception:
        if not deadline.passed:
            raise


@dataclass(frozen=True)
class Answer:
    """`model` may be a mere candidate, which satisfies the instances of quantifiers that were tried."""

    impossible: bool
    model: z3.ModelRef | None = None


class Solver:
    """`thorough` also instantiates quantifiers from models, which proves more, but may not end."""

    def __init__(self, encoder: Encoder, *, thorough: bool = False) -> None:
        self._encoder, self._told, self._timeout = encoder, 0, 0.0
        self._solver = z3.SimpleSolver()
        self._solver.set(auto_config=False, mbqi=thorough, ctrl_c=False)
        self._solver.set("qi.eager_threshold", 6.0, "qi.lazy_threshold", 8.0)

    def add(self, condition: Term) -> None:
        z3.Z3_solver_assert(self._solver.ctx.ref(), self._solver.solver, condition.ast)

    def ask(self, deadline: Deadline, *conditions: Term, assuming: Sequence[Term] = ()) -> Answer:
        """Conditions are forgotten afterwards, with all that was learnt. Literals that are only assumed keep it."""
        if (condition := and_(*conditions)) is FALSE:
            return Answer(True)
        if (left := deadline.left) <= 0:
            return Answer(False)
        if not 0.8 * self._timeout < left <= self._timeout:
            self._timeout = left
            self._solver.set(timeout=int(min(left, 1e6) * 1000) + 1)
        if not conditions:
            self._catch_up()
            return self._check(assuming)
        with self.supposing(condition):
            return self._check(assuming)

    @contextmanager
    def supposing(self, condition: Term) -> Iterator[None]:
        """All that is added inside is forgotten afterwards."""
        told = self._catch_up()
        self._solver.push()
        try:
            self.add(condition)
            yield
        finally:
            self._solver.pop()
            self._told = told

    def _catch_up(self) -> int:
        if facts := self._encoder.facts[self._told :]:
            self.add(and_(*facts))
            self._told += len(facts)
        return self._told

    def _check(self, assuming: Sequence[Term]) -> Answer:
        found = self._solver.check(*assuming)
        if found == z3.unsat or (found == z3.unknown and "incomplete" not in self._solver.reason_unknown()):
            return Answer(found == z3.unsat)
        try:
            return Answer(False, self._solver.model())
        except z3.Z3Exception:
            return Answer(False)
