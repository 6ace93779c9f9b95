"""A policy's control states, as Mermaid or DOT."""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial

from endstop.core.errors import UsageError
from endstop.policy import Policy
from endstop.policy import types as t
from endstop.policy.ir import Expr
from endstop.proof.abstraction import Diagram, explore
from endstop.proof.ir_analysis import expressions, reads
from endstop.proof.normal_form import normal_form
from endstop.proof.predicates import control_atoms, keys_in, parts_of_state
from endstop.proof.prover import SECONDS, Prover, proving
from endstop.proof.slicing import is_heavy, relaxed
from endstop.proof.solver import until
from endstop.proof.summaries import explore_frames
from endstop.proof.transitions import Transition, transitions_of
from endstop.proof.verdicts import loaded
from endstop.runtime.setup import PolicySource

MOST_DRAWN = 64
_ENDINGS = {"ok": "", "failed": " fails", "pending": " starts"}


@dataclass(frozen=True)
class Graph:
    """A policy's control states and the calls between them.

    Each state is a list of what holds in it. `edges` maps two states' positions to the calls between them.
    """

    states: list[list[str]]
    starts: list[int]
    finishing: list[int]
    edges: dict[tuple[int, int], list[str]]

    def mermaid(self) -> str:
        def label(lines: list[str]) -> str:
            return "<br>".join("".join(c if c.isalnum() or c in " _=()." else f"#{ord(c)};" for c in x) for x in lines)

        lines = ["flowchart TD", "    start(( ))"]
        for at, state in enumerate(self.states):
            left, right = ("[[", "]]") if at in self.finishing else ("[", "]")
            lines.append(f'    s{at}{left}"{label(state)}"{right}')
        lines += [f"    start --> s{at}" for at in self.starts]
        lines += [f'    s{a} -->|"{label(calls)}"| s{b}' for (a, b), calls in self.edges.items()]
        return "\n".join(lines)

    def dot(self) -> str:
        def label(lines: list[str]) -> str:
            return "\\n".join(x.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for x in lines)

        lines = ["digraph policy {", "    node [shape=box, style=rounded];", "    start [shape=point];"]
        for at, state in enumerate(self.states):
            lines.append(f'    s{at} [label="{label(state)}"{", peripheries=2" if at in self.finishing else ""}];')
        lines += [f"    start -> s{at};" for at in self.starts]
        lines += [f'    s{a} -> s{b} [label="{label(calls)}"];' for (a, b), calls in self.edges.items()]
        return "\n".join([*lines, "}"])


def graph(policy: PolicySource, *, seconds: float = SECONDS) -> Graph:
    """Find a policy's control states.

    Every call that the gate can admit is an edge. An edge may be drawn that the rest of the state rules out.
    """
    policy = normal_form(loaded(policy))
    exprs = [*(expr for tool in policy.tools.values() for expr in expressions(tool)), *(r.check for r in policy.finish)]
    places = (reads(exprs) | {*policy.state, *policy.shared}) - policy.context.keys()
    parts = [part for part in parts_of_state(policy, places) if not keys_in(part) and _name(part)]
    transitions = list(dict.fromkeys([*map(Transition, policy.tools), *transitions_of(policy)]))
    with proving(seconds) as deadline, until(deadline):
        prover = Prover(policy)
        prover.learn(exprs, deadline.share(0.5).within(3.0), "light" if is_heavy(policy) else "rich")
        # If there are too many states to read, draw those of the variables alone, and then of the Literals alone.
        for keep in (_name, lambda part: part.op != "history", lambda part: isinstance(part.type, t.OneOf)):
            atoms = list(control_atoms(filter(keep, parts)))
            lean = relaxed(policy, exprs, near=False) if is_heavy(policy) else policy
            listing = explore_frames if policy.frames else partial(explore, relaxed=lean)
            if diagram := listing(prover.invariants, atoms, transitions, deadline, MOST_DRAWN):
                return _drawn(policy, diagram)
    raise UsageError(f"{policy.path} has over {MOST_DRAWN} control states, or they took over {seconds:g} s to list.")


def _name(part: Expr) -> str:
    if part.op == "history":
        return f"last({part.value.tool})" if part.value.kind == "last" else str(part.value.tool)
    return part.value if part.op == "var" else _name(part.args[0]) if part.op == "unwrap" else ""


def _says(atom: Expr, holds: bool) -> str:
    if atom.op == "is_none":
        return f"{_name(atom.args[0])} is {'' if holds else 'not '}None"
    if atom.op == "==":
        return f"{_name(atom.args[0])} = {atom.args[1].value}" if holds else ""
    if atom.op == "<":
        text = f"{'called' if atom.args[1].value.kind == 'count' else 'failed'}({_name(atom.args[1])})"
        return text if holds else ""
    return f"{'' if holds else 'not '}{_name(atom)}"


def _drawn(policy: Policy, diagram: Diagram) -> Graph:
    places = {node: at for at, node in enumerate(diagram.edges)}
    edges: dict[tuple[int, int], list[str]] = defaultdict(list)
    for node, out in diagram.edges.items():
        for transition, target in sorted(out, key=lambda edge: (edge[0].tool, _ENDINGS[edge[0].outcome], edge[1])):
            if (transition.tool and transition.outcome != "pending") or target != node:
                name = transition.tool + _ENDINGS[transition.outcome] if transition.tool else "(another run)"
                edges[places[node], places[target]].append(_printable(name))
    said = [[_says(atom, bool(node >> at & 1)) for at, atom in enumerate(diagram.atoms)] for node in places]
    states = [[_printable(line) for line in lines if line] or ["start"] for lines in said]
    finishing = sorted(places[node] for node in diagram.finishing) if policy.finish else []
    return Graph(states, [places[node] for node in diagram.starts], finishing, dict(edges))


def _printable(text: str) -> str:
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
