"""How far one call can move each number. Knowing it, the solver need not try every order of forty calls."""

from fractions import Fraction

from endstop.policy.ir import Expr, Policy
from endstop.proof.ir_analysis import is_number, numbers, tracked_type
from endstop.proof.slicing import relaxed
from endstop.proof.smt.terms import Term, and_, le, mul, not_, number, number_in, sub
from endstop.proof.solver import Deadline, Solver
from endstop.proof.step import Step
from endstop.proof.system import System
from endstop.proof.transitions import transitions_of


class StepBounds:
    """The most that one call can change each number in the state."""

    def __init__(self, policy: Policy, deadline: Deadline) -> None:
        measures = [Expr("var", it.type, value=name) for name, it in {**policy.state, **policy.shared}.items()]
        measures += [Expr("history", tracked_type(policy, it), value=it) for it in policy.trackers if not it.keys]
        measures = [each for each in measures if is_number(each.type)]
        system = System(relaxed(policy, measures, near=False))
        step, solver = Step(system, system.any_state(), transitions_of(policy)), Solver(system.encoder, spells=False)
        solver.add(step.happens)
        self._limits: list[tuple[Expr, int, Fraction]] = []
        for measure in measures:
            for sign in (1, -1):
                change, seen = _change(step, measure, sign), Fraction(0)
                for most in map(Fraction, sorted({0, 1, *numbers(policy)})):
                    if most < seen:
                        continue
                    answer = solver.ask(deadline, not_(le(change, number(most))))
                    if answer.impossible:
                        self._limits.append((measure, sign, most))
                    if answer.model is None:
                        break
                    seen = number_in(answer.model, change) or seen

    def of(self, step: Step) -> Term:
        return and_(*[le(_change(step, measure, sign), number(most)) for measure, sign, most in self._limits])


def _change(step: Step, measure: Expr, sign: int) -> Term:
    before, after = (step.system.encoder.encode(measure, state.scope).value for state in (step.state, step.after))
    return mul(number(sign), sub(after, before))
