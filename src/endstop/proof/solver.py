"""Time limits, and a solver that keeps up with an encoder's facts."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from math import inf

import z3

from endstop.proof.smt.encoder import Encoder
from endstop.proof.smt.symbols import OutOfTime
from endstop.proof.smt.terms import BOOLS, FALSE, Term, address, and_, apply, eq, is_true, not_, number, number_in

_ABSURD = apply("absurd", BOOLS)


@dataclass(frozen=True)
class Deadline:
    """A time limit.

    The whole has a limit on the wall clock. Parts have limits in CPU time, so a busy machine changes less.
    """

    wall: float
    cpu: float = inf
    began: tuple[float, float] = field(default_factory=lambda: (time.monotonic(), time.thread_time()))

    @staticmethod
    def after(seconds: float) -> Deadline:
        return Deadline(time.monotonic() + seconds)

    def within(self, cpu_seconds: float) -> Deadline:
        return replace(self, cpu=min(self.cpu, time.thread_time() + cpu_seconds))

    def share(self, fraction: float) -> Deadline:
        return replace(self, wall=time.monotonic() + (self.wall - time.monotonic()) * fraction)

    def without_cpu_limit(self) -> Deadline:
        """The same deadline, with no limit on CPU time."""
        return replace(self, cpu=inf)

    @property
    def left(self) -> float:
        """Wall-clock seconds, the only ones that Z3 knows. CPU time is scaled by how busy the machine has been."""
        wall, cpu = time.monotonic(), time.thread_time()
        load = (wall - self.began[0] + 0.4) / (cpu - self.began[1] + 0.2)
        return min(self.wall - wall, 1.5 * load * (self.cpu - cpu + 0.05) if self.cpu > cpu else 0)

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
    """The solver's answer to a query.

    `model` may be a mere candidate, which satisfies the instances of quantifiers that were tried.
    """

    impossible: bool
    model: z3.ModelRef | None = None


def is_contradiction(condition: Term, deadline: Deadline) -> bool:
    """Whether it cannot hold, on no facts at all. A property that restates a rule needs none, and they may be many."""
    return Solver(Encoder()).ask(deadline, condition).impossible


class Solver:
    """A Z3 solver that is given an encoder's facts as they arise.

    `thorough` also instantiates quantifiers from models, which proves more, but may not end. The facts about spelling
    are brought in only if there is a model without them, and only if `spells` is true.
    """

    def __init__(self, encoder: Encoder, *, thorough: bool = False, spells: bool = True) -> None:
        self._encoder, self._spells = encoder, spells
        self._told, self._timeout, self._unread = 0, 0.0, False
        self._solver = z3.SimpleSolver()
        self._solver.set(auto_config=False, mbqi=thorough, ctrl_c=False)
        self._solver.set("qi.eager_threshold", 6.0, "qi.lazy_threshold", 8.0)

    def add(self, condition: Term) -> None:
        z3.Z3_solver_assert(self._solver.ctx.ref(), self._solver.solver, condition.ast)
        self._unread = True

    def ask(self, deadline: Deadline, *conditions: Term, assuming: Sequence[Term] = (), spells: bool = True) -> Answer:
        """Check whether some conditions can hold.

        Conditions are forgotten afterwards, with all that was learnt. Literals that are only assumed keep it.
        """
        if (condition := and_(*conditions)) is FALSE:
            return Answer(True)
        with suppress(OutOfTime), self.scoped(condition, deadline) if conditions else nullcontext():
            self._add_facts()
            answer = self._check(deadline, assuming)
            if answer.model is None or not (spells and self._spells and self._encoder.about_spelling):
                return answer
            return self._spelled(answer.model, deadline, assuming)
        return Answer(False)

    def _spelled(self, rough: z3.ModelRef, deadline: Deadline, assuming: Sequence[Term]) -> Answer:
        encoder = self._encoder
        if (constant := encoder.texts.all_constant()) is not FALSE:
            if is_true(rough, constant):
                return Answer(False, rough)
            if encoder.limit is not None:  # a model is wanted, and not only a proof
                encoder.texts.propose(rough)
            with self.scoped(encoder.texts.all_constant(), deadline):
                if (answer := self._check(deadline.share(0.5), assuming)).model is not None:
                    return answer
        codes = [code for code, _ in encoder.texts.spelled.values()]
        # Most often the texts can be spelled as they are, and then the theory of strings has little to search.
        as_they_are = and_(*[eq(code, number(number_in(rough, code) or 0)) for code in codes])
        with self.scoped(and_(*[it for it in encoder.facts if address(it) in encoder.about_spelling]), deadline):
            with self.scoped(as_they_are, deadline):
                if (answer := self._check(deadline.share(0.5), assuming)).model is not None:
                    return answer
            return self._check(deadline, assuming)

    def _add_facts(self) -> None:
        if facts := self._encoder.facts[self._told :]:
            self.add(and_(*[fact for fact in facts if address(fact) not in self._encoder.about_spelling]))
            self._told += len(facts)

    @contextmanager
    def scoped(self, condition: Term, deadline: Deadline) -> Iterator[None]:
        """Open a scope. All that is added inside is forgotten afterwards. Raises `OutOfTime` if it cannot begin.

        Z3's `push` first draws the consequences of what was added, and nothing can stop it. A check does so in time.
        """
        self._add_facts()
        if deadline.passed or (self._unread and not self._check(deadline, (_ABSURD, not_(_ABSURD))).impossible):
            raise OutOfTime
        told = self._told
        self._solver.push()
        try:
            self.add(condition)
            yield
        finally:
            self._solver.pop()
            self._told, self._unread = told, False

    def _check(self, deadline: Deadline, assuming: Sequence[Term]) -> Answer:
        if (left := deadline.left) <= 0:
            return Answer(False)
        if not 0.8 * self._timeout < left <= self._timeout:
            self._timeout = left
            self._solver.set(timeout=int(min(left, 1e6) * 1000) + 1)
        found = self._solver.check(*assuming)
        if found == z3.unsat or (found == z3.unknown and "incomplete" not in self._solver.reason_unknown()):
            return Answer(found == z3.unsat)
        try:
            return Answer(False, self._solver.model())
        except z3.Z3Exception:
            return Answer(False)
