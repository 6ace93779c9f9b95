"""Lists the states that a policy can reach, told apart only by some atoms, and the calls that lead between them.

Every real call is an edge, so a state or a path that is not listed does not exist. If the atoms decide all that the
rules read, as they do in a finite policy, then everything listed is real too.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

from endstop.policy import types as t
from endstop.policy.ir import Expr, Policy
from endstop.proof.induction import Invariants, Obligation, obligations
from endstop.proof.ir_analysis import all_nodes, constant, has_op, numbers, rewrite, test
from endstop.proof.predicates import control_atoms, keys_in, parts_of_state, predicates_for
from endstop.proof.smt.symbols import OutOfTime
from endstop.proof.smt.terms import TRUE, ZERO, Term, add, and_, eq, is_true, ite, not_, number, number_in, or_
from endstop.proof.solver import Deadline, Solver
from endstop.proof.step import Step
from endstop.proof.system import State, System
from endstop.proof.transitions import Transition, cone_of_influence

MOST_STATES = 5000
MOST_VALUES = 64

Node = int  # bit `n` is atom `n`
Successors = Callable[[Term], Iterator[tuple[Transition, Node]]]
ELSEWHERE, WAIT = Transition(""), Transition("", "pending")  # a call of another run, and no call at all


@dataclass(frozen=True)
class Region:
    """The states in which the atoms are as in one of the nodes."""

    atoms: Sequence[Expr]
    nodes: Collection[Node]
    sums_at_keys = False

    @property
    def words(self) -> Sequence[Expr]:
        return self.atoms

    def everywhere(self, system: System, state: State) -> Term:
        literals = _literals([system.encoder.holds(atom, state.scope) for atom in self.atoms])
        return or_(*[_is(literals, node) for node in self.nodes])

    somewhere = everywhere


@dataclass(frozen=True)
class Diagram:
    """A graph of abstract states and the calls between them.

    `finishing` holds the nodes in which the `finish` rules may hold.
    """

    atoms: Sequence[Expr]
    starts: list[Node]
    edges: dict[Node, list[tuple[Transition, Node]]]
    finishing: set[Node]

    def stuck(self) -> set[Node]:
        """The nodes with no path to one that may finish."""
        hopeful = set(self.finishing)
        while more := {a for a, out in self.edges.items() if a not in hopeful and any(b in hopeful for _, b in out)}:
            hopeful |= more
        return self.edges.keys() - hopeful


class TooManyStates(OutOfTime):
    """There are too many states to list."""


def _literals(terms: Iterable[Term]) -> list[tuple[Term, Term]]:
    return [(not_(term), term) for term in terms]


def _is(literals: Sequence[tuple[Term, Term]], node: Node) -> Term:
    return and_(*[pair[node >> at & 1] for at, pair in enumerate(literals)])


class View:
    """The truth of some atoms in one symbolic state."""

    def __init__(self, system: System, atoms: Sequence[Expr], state: State) -> None:
        encoder = system.encoder
        names = [encoder.fresh(t.BOOL, "atom") for _ in atoms]
        encoder.assume(and_(*[eq(x, encoder.holds(atom, state.scope)) for x, atom in zip(names, atoms, strict=True)]))
        self.literals = _literals(names)
        self.node = add(*[ite(name, number(1 << at), ZERO) for at, name in enumerate(names)])

    def at(self, node: Node) -> Term:
        return _is(self.literals, node)


def node_lister(
    system: System,
    atoms: Sequence[Expr],
    given: Term,
    after: State,
    labels: Mapping[Transition, Term],
    deadline: Deadline,
) -> Successors:
    """Lists the nodes that `after` can be in under a condition, with each of the `labels` that leads there."""
    solver, there = Solver(system.encoder, spells=False), View(system, atoms, after)
    solver.add(given)

    def successors(source: Term) -> Iterator[tuple[Transition, Node]]:
        with solver.scoped(source, deadline):
            while not (answer := solver.ask(deadline)).impossible:
                if answer.model is None or (node := number_in(answer.model, there.node)) is None:
                    raise TooManyStates
                transition = next(
                    (transition for transition, taken in labels.items() if is_true(answer.model, taken)), ELSEWHERE
                )
                solver.add(not_(and_(there.at(int(node)), *([labels[transition]] if labels else []))))
                yield transition, int(node)

    return successors


def successors_of(
    invariants: Invariants, system: System, atoms: Sequence[Expr], obligation: Obligation, own: bool, deadline: Deadline
) -> Successors:
    """Build the function that lists an abstract state's successors. Only the run's `own` calls are named."""
    labels = {WAIT: TRUE} if obligation.step is None else obligation.step.taken if own else {}
    given = and_(obligation.given, invariants.of(system, *obligation.before))
    return node_lister(system, atoms, given, obligation.after, labels, deadline)


def finishes(step: Step) -> Term:
    return and_(*[step.system.encoder.holds(rule.check, step.scope) for rule in step.system.policy.finish])


def explore(
    invariants: Invariants,
    atoms: Sequence[Expr],
    transitions: Sequence[Transition],
    deadline: Deadline,
    most: int = MOST_STATES,
    relaxed: Policy | None = None,
) -> Diagram | None:
    """List the reachable abstract states. `None` if there are too many states, or too little time."""
    system = System(relaxed or invariants.policy)
    start, *steps = obligations(system, transitions)
    here, own = View(system, atoms, steps[0].before[0]), steps[0].step
    assert own

    listers = [
        successors_of(invariants, system, atoms, obligation, obligation is steps[0], deadline) for obligation in steps
    ]
    ending = Solver(system.encoder, spells=False)
    ending.add(and_(invariants.of(system, own.state), finishes(own)))
    try:
        starts = [node for _, node in node_lister(system, atoms, start.given, start.after, {}, deadline)(and_())]
        diagram, queue = Diagram(atoms, starts, {}, set()), list(starts)
        for node in queue:
            if node not in diagram.edges:
                source = here.at(node)
                diagram.edges[node] = [edge for successors in listers for edge in successors(source)]
                queue += [target for _, target in diagram.edges[node]]
                if not invariants.policy.finish or not ending.ask(deadline, source).impossible:
                    diagram.finishing.add(node)
                if len(diagram.edges) > most:
                    raise TooManyStates
    except OutOfTime:
        return None
    return diagram


def _key_values(policy: Policy) -> dict[t.Type, list[Expr]]:
    """The values at which a finite policy can look into a set, a dict or its history."""
    texts: set[str] = set()
    for node in all_nodes(policy):
        for used in node.args if node.op in ("history", "in", "lookup") else ():
            if isinstance(kind := t.present(used.type), t.OneOf):
                texts |= kind.values
    for each in (*policy.state.values(), *policy.shared.values()):
        if isinstance(each.type, t.SetOf) and isinstance(each.type.item, t.OneOf):
            texts |= each.type.item.values
    return {t.STR: [constant(text) for text in sorted(texts)], t.BOOL: [constant(False), constant(True)]}


def abstractions(policy: Policy, about: Sequence[Expr]) -> Iterator[tuple[list[Expr], list[Transition]]]:
    """Atoms that tell states apart, with the transitions that matter: by the rules' conditions, then by value."""
    places, transitions = cone_of_influence(policy, about)
    values, parts = _key_values(policy), parts_of_state(policy, places)

    def grounded(words: Iterable[Expr]) -> list[Expr]:
        found = [
            rewrite(word, dict(zip(keys_in(word), chosen, strict=True)).get)
            for word in words
            for chosen in product(*[values.get(key.type, []) for key in keys_in(word)])
        ]
        return [word for word in dict.fromkeys(found) if not has_op(word, "now", "used", "kept")]

    words = predicates_for(policy, about, (), rich=False)
    coarse = grounded([*control_atoms(parts), *words.atoms])
    yield coarse, sorted(transitions)
    reach = max([0, *[int(each) for each in numbers(policy) if each < MOST_VALUES]]) + 1
    counters = [each for each in grounded(words.measures) if each.type == t.INT and each.value not in policy.context]
    if counters:
        steps = [test("<=", each, constant(at)) for each in counters for at in range(-reach - 1, reach + 1)]
        yield list(dict.fromkeys([*coarse, *steps])), sorted(transitions)
