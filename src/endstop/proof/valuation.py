"""Predicates as Z3 terms."""

from collections.abc import Mapping
from dataclasses import replace

from endstop.policy import types as t
from endstop.policy.ir import Expr
from endstop.proof.ir_analysis import reads
from endstop.proof.predicates import Predicates, keys_in
from endstop.proof.smt.terms import ONE, ZERO, Term, and_, eq, ite, not_
from endstop.proof.smt.values import Value
from endstop.proof.system import State, System


class Valuation:
    """The atoms and the measures in one state, at one value of each key.

    The keys are `variables` if they are `bound`, or else those given `at`, or else of the solver's choice. If `named`,
    each term is a symbol, to which a model gives a value even where it stands for a quantified formula.
    """

    def __init__(
        self,
        words: Predicates,
        system: System,
        state: State,
        *,
        bound: bool = False,
        named: bool = False,
        at: Mapping[str, Value] | None = None,
    ) -> None:
        encoder = system.encoder
        with encoder.binding():
            keys = {
                key.value: encoder.bind(key.type) if bound else encoder.instance(key.type, key.value)
                for key in words.keys
            }
            self.variables = list(encoder.bound)
        scope = replace(state.scope, locals={**keys, **(at or {})})

        def term(word: Expr, *, is_atom: bool) -> Term:
            with encoder.binding():  # a word without keys stays outside, and so is the term that the rules have
                encoder.bound += self.variables if keys_in(word) else []
                encoder.terse = not reads([word])  # a test of a key's text: Z3 drowns in the spelling of every key
                value, fails = encoder.encode(word, scope)
                encoder.terse = False
            if is_atom:
                found, kind = and_(not_(fails), value), t.BOOL
            else:
                found = ite(fails, ZERO, ite(value, ONE, ZERO) if word.type == t.BOOL else value)
                kind = t.INT if found.is_int() else t.DECIMAL
            if not named:
                return found
            encoder.assume(eq(name := encoder.fresh(kind, "word"), found))
            return name

        self.atoms = [term(atom, is_atom=True) for atom in words.atoms]
        self.measures = [term(measure, is_atom=False) for measure in words.measures]
