"""Finds an invariant that excludes one goal with Spacer, Z3's solver of Horn clauses (Komuravelli et al., 2014).

Where Houdini tries only the policy's own numbers, this derives new ones, such as how far a value that doubles has come
after each count of calls. Spacer takes linear arithmetic alone, so every other term becomes a variable. It only
proposes: `Invariants.admit` checks what it finds.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import z3

from endstop.policy import types as t
from endstop.policy.ir import Expr, Policy
from endstop.proof.goal import Goal
from endstop.proof.induction import obligations
from endstop.proof.predicates import Predicates, key, keys_in
from endstop.proof.smt.terms import BOOLS, FALSE, Term, address, and_, eq, for_all, implies
from endstop.proof.solver import Deadline
from endstop.proof.step import Step
from endstop.proof.system import State, System
from endstop.proof.transitions import cone_of_influence
from endstop.proof.valuation import Valuation

_KEY = key(t.STR)
_MOST_WORDS, _MOST_KEYS, _MOST_CONGRUENT = 40, 3, 8
_LINEAR = {
    z3.Z3_OP_TRUE, z3.Z3_OP_FALSE, z3.Z3_OP_EQ, z3.Z3_OP_ITE, z3.Z3_OP_AND, z3.Z3_OP_OR, z3.Z3_OP_NOT,
    z3.Z3_OP_IMPLIES, z3.Z3_OP_ANUM, z3.Z3_OP_LE, z3.Z3_OP_GE, z3.Z3_OP_LT, z3.Z3_OP_GT, z3.Z3_OP_ADD, z3.Z3_OP_SUB,
    z3.Z3_OP_UMINUS, z3.Z3_OP_TO_REAL, z3.Z3_OP_IDIV,
}  # fmt: skip


@dataclass(frozen=True)
class Formula:
    """An invariant that Spacer found. `body` has a numbered variable for each atom and then each measure."""

    predicates: Predicates
    body: Term
    sums_at_keys = False

    @property
    def words(self) -> Sequence[Expr]:
        return self.predicates.words

    def _at(self, terms: Valuation) -> Term:
        return for_all(terms.variables, z3.substitute_vars(self.body, *_vector(self.predicates, terms)))

    def everywhere(self, system: System, state: State) -> Term:
        return self._at(Valuation(self.predicates, system, state, bound=True))

    def somewhere(self, system: System, state: State) -> Term:
        return self._at(Valuation(self.predicates, system, state))


def _vector(words: Predicates, terms: Valuation) -> list[Term]:
    pairs = zip(words.measures, terms.measures, strict=True)
    return [*terms.atoms, *(z3.ToReal(it) if word.type == t.DECIMAL and it.is_int() else it for word, it in pairs)]


class _Linear:
    """Terms with a variable in place of each part that Spacer cannot take. `applied` holds unknown functions' uses."""

    def __init__(self) -> None:
        self.variables: list[Term] = []
        self.applied: dict[int, list[tuple[list[Term], Term]]] = defaultdict(list)
        self._seen: dict[int, tuple[Term, Term]] = {}

    def __call__(self, term: Term) -> Term:
        if address(term) not in self._seen:
            self._seen[address(term)] = term, self._rewritten(term)
        return self._seen[address(term)][1]

    def _rewritten(self, term: Term) -> Term:
        parts = term.children() if z3.is_app(term) else []
        kind = term.decl().kind() if z3.is_app(term) and not any(map(z3.is_seq, parts)) else None
        if kind in _LINEAR or (kind == z3.Z3_OP_MUL and any(_is_numeral(part) for part in parts)):
            return term.decl()(*map(self, parts)) if parts else term
        self.variables.append(variable := z3.FreshConst(term.sort()))
        if kind == z3.Z3_OP_UNINTERPRETED:
            self.applied[term.decl().get_id()].append((list(map(self, parts)), variable))
        return variable

    def congruence(self) -> Term:
        """That equal arguments give equal values (Ackermann's reduction)."""
        pairs = (pair for uses in self.applied.values() for pair in combinations(uses[:_MOST_CONGRUENT], 2))
        return and_(*[implies(and_(*map(eq, xs, ys)), eq(x, y)) for (xs, x), (ys, y) in pairs])


def _is_numeral(term: Term) -> bool:
    return bool(z3.is_app_of(term.arg(0) if z3.is_to_real(term) else term, z3.Z3_OP_ANUM))


def _clause(relation: Term, facts: Sequence[Term], premises: list[list[Term]], given: Term, head: list[Term]) -> Term:
    """Build a Horn clause.

    With no `head`, that the premises never meet `given`. Only facts about the clause's own symbols are kept.
    """
    linear = _Linear()
    body = [*(relation(*map(linear, vector)) for vector in premises), linear(given)]
    conclusion = relation(*map(linear, head)) if head else FALSE
    symbols = set(linear.applied)
    for fact in facts:
        (probe := _Linear())(fact)
        if probe.applied and probe.applied.keys() <= symbols:
            body.append(linear(fact))
    clause = z3.Implies(and_(*body, linear.congruence()), conclusion)
    return z3.ForAll(linear.variables, clause) if linear.variables else clause


def _keys_read(term: Term) -> list[Term]:
    """The arguments, outside quantifiers, of unknown functions of one integer."""
    found, seen, left = {}, set(), [term]
    while left:
        if z3.is_app(each := left.pop()) and address(each) not in seen:
            seen.add(address(each))
            left += (parts := each.children())
            if each.decl().kind() == z3.Z3_OP_UNINTERPRETED and len(parts) == 1 and z3.is_int(parts[0]):
                found[address(parts[0])] = parts[0]
    return list(found.values())[:_MOST_KEYS]


def find_horn_invariant(policy: Policy, goal: Goal, offered: Predicates, deadline: Deadline) -> Formula | None:
    """Look for an invariant that excludes a goal. It is about the state at one key at a time."""
    atoms, measures = ([w for w in group if keys_in(w) in ((), (_KEY,))] for group in (offered.atoms, offered.measures))
    words = Predicates(tuple(atoms), tuple(measures))
    if not measures or len(words.words) > _MOST_WORDS:
        return None
    system = System(policy)

    def vector(state: State, **at: Term) -> list[Term]:
        return _vector(words, Valuation(words, system, state, at=at))

    steps = obligations(system, sorted(cone_of_influence(policy, words.words)[1]))
    rules = [(list(map(vector, before)), given, vector(after)) for before, given, after, _ in steps]
    last = Step(system, system.any_state())
    arrives = z3.Tactic("snf")(goal.condition(last)).as_expr()  # names the item that breaks an `all`
    keys = [{_KEY.value: each} for each in _keys_read(arrives) if words.keys] or [{}]
    rules.append(([vector(last.state, **at) for at in keys], arrives, []))

    encoder, sorts = system.encoder, [term.sort() for term in rules[0][2]]
    facts = [fact for fact in encoder.facts if address(fact) not in encoder.about_spelling]
    relation, solver = z3.Function("invariant", *sorts, BOOLS), z3.SolverFor("HORN")
    solver.add(*[_clause(relation, facts, *rule) for rule in rules])
    solver.set("xform.slice", False, "xform.inline_linear", False, "xform.inline_eager", False)
    solver.set(timeout=max(1, int(min(deadline.left, 1e6) * 1000)), ctrl_c=False)
    try:
        if solver.check() != z3.sat:
            return None
    except z3.Z3Exception:  # Spacer gives up in this way too
        return None
    return Formula(words, solver.model().eval(relation(*[z3.Var(at, sort) for at, sort in enumerate(sorts)])))
