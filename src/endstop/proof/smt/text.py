"""Text. A value is an integer that stands for it, since most text is only ever compared.

Z3's theory of strings, which is slow, sees only the values that a rule looks into, through the one-to-one `spelling`.
Each operation is an unknown function and a separate fact that defines it, so a solver can first try without those.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import lru_cache

import z3

from endstop.policy.regex import compile_pattern
from endstop.proof.smt.regex import LAST_CHARACTER, literal, one_of, translate
from endstop.proof.smt.symbols import Symbols
from endstop.proof.smt.terms import (
    BOOLS,
    FALSE,
    INTS,
    TRUE,
    Term,
    address,
    and_,
    apply,
    eq,
    implies,
    is_true,
    known,
    le,
    not_,
    number,
    number_in,
    or_,
    truth,
)

_SPELLING = z3.Function("spelling", INTS, z3.StringSort())
_CODE = z3.Function("code", z3.StringSort(), INTS)
_PRINTABLE = z3.Star(one_of([(32, 126)]))
_LOWER_CASE = z3.Star(one_of([(32, 64), (91, 126)]))
_MOST_PROPOSED, _LONGEST_PROPOSED = 40, 20_000


class Texts:
    def __init__(self, space: Symbols) -> None:
        self._space = space
        self.constants: list[str] = []
        self.declared: list[str] = []  # the constants that the policy itself has
        self.spelled: dict[int, tuple[Term, Term]] = {}
        self.well_formed: list[Term] = []  # that no function of text fails, as some do on purpose for odd text
        self._affixes: dict[str, dict[str, Term]] = {"startswith": {}, "endswith": {}}
        self._tabled = True  # whether the laws say what every operation gives for every constant
        self._lowered: dict[int, tuple[Term, Term]] = {}  # by address: a text in lower case, and as it was
        self._tests: dict[int, list[tuple[str, str, Term]]] = defaultdict(list)  # of each text, against constants
        self._proposed = 0
        self._codes: dict[str, int] = {}
        self._laws: dict[str, Callable[[Term, str], Term]] = {}

    def constant(self, text: str) -> Term:
        if text not in self._codes:
            self._codes[text] = len(self.constants)
            self.constants.append(text)
            for name, law in list(self._laws.items()):
                self._space.assume(law(self.constant(text), text), spelling=name == "spelling")
        return number(self._codes[text])

    def declare(self, texts: Iterable[str]) -> None:
        self.declared = list(dict.fromkeys([*self.declared, *texts]))
        for text in self.declared:
            self.constant(text)

    def _tabulate(self, name: str, law: Callable[[Term, str], Term]) -> None:
        """Say what a function gives for every constant, those yet to come included."""
        if name not in self._laws:
            self._laws[name] = law
            for text in list(self.constants):
                self._space.assume(law(self.constant(text), text), spelling=name == "spelling")

    def text_of(self, term: Term) -> str | None:
        return None if known(term) is None else self.constants[term.known]

    def spelling(self, term: Term) -> Term:
        def law(code: Term, text: str) -> Term:
            if not _fits(text):
                return truth(True)
            return and_(eq(_SPELLING(code), literal(text)), eq(_CODE(literal(text)), code))

        if (text := self.text_of(term)) is not None and _fits(text):
            return literal(text)
        if self._space.terse:
            return _SPELLING(term)
        self._tabulate("spelling", law)
        if address(term) in self.spelled:
            return self.spelled[address(term)][1]
        spelled = _SPELLING(term)
        self._space.assume(eq(_CODE(spelled), term), spelling=True)
        if not self._space.bound:
            self.spelled[address(term)] = term, spelled
        self._tabled &= not self._space.bound
        return spelled

    def _defined(self, name: str, sort: Term, args: tuple[Term, ...], meaning: Term) -> Term:
        term = apply(name, sort, args)
        if not self._space.terse:
            self._space.assume(eq(term, meaning), spelling=True)
        return term

    def length(self, term: Term) -> Term:
        if (text := self.text_of(term)) is not None:
            return number(len(text))
        self._tabulate("length", lambda code, text: eq(apply("length", INTS, (code,)), number(len(text))))
        size = self._defined("length", INTS, (term,), z3.Length(self.spelling(term)))
        self._space.assume(le(number(0), size))
        return size

    def joined(self, a: Term, b: Term) -> Term:
        return self._spelled_as(apply("joined", INTS, (a, b)), z3.Concat(self.spelling(a), self.spelling(b)))

    def part(self, term: Term, start: Term, size: Term) -> Term:
        return self._spelled_as(
            apply("part", INTS, (term, start, size)), z3.SubString(self.spelling(term), start, size)
        )

    def _spelled_as(self, code: Term, string: Term) -> Term:
        self._tabled = False
        self._space.assume(eq(self.spelling(code), string), spelling=True)
        return code

    def test(self, op: str, a: Term, b: Term) -> Term:
        """`a.startswith(b)`, `a.endswith(b)`, `b in a` or `a < b`."""
        exact, encoded = _TESTS[op]
        if (y := self.text_of(b)) is not None:
            if (x := self.text_of(a)) is not None:
                return truth(exact(x, y))
            self._tabulate(f"{op} {y}", lambda code, text: eq(apply(op, BOOLS, (code, b)), truth(exact(text, y))))
            if op in self._affixes:
                self._relate(op, a, y)
            if op in _AS_PATTERN:
                if not self._space.bound:
                    self._tests[address(a)].append((op, y, apply(op, BOOLS, (a, b))))
                self._before_lowering(a, _AS_PATTERN[op].format(re.escape(y)), apply(op, BOOLS, (a, b)))
        self._tabled &= y is not None
        # Z3 decides a constant's place in text as a pattern, where it gives up on the same as a suffix.
        pattern = translate(_AS_PATTERN[op].format(re.escape(y))) if y is not None and op in _AS_PATTERN else None
        if pattern is not None:
            return self._defined(op, BOOLS, (a, b), z3.InRe(self.spelling(a), pattern))
        return self._defined(op, BOOLS, (a, b), encoded(self.spelling(a), self.spelling(b)))

    def _relate(self, op: str, term: Term, affix: str) -> None:
        """Relate two tests of one text.

        Of two prefixes of one text, one begins the other. Saying so spares the theory of strings.
        """
        extends, mine = _TESTS[op][0], apply(op, BOOLS, (term, self.constant(affix)))
        for other, code in self._affixes[op].items():
            theirs = apply(op, BOOLS, (term, code))
            if extends(affix, other):
                self._space.assume(implies(mine, theirs))
            else:
                self._space.assume(implies(theirs, mine if extends(other, affix) else not_(mine)))
        self._affixes[op][affix] = self.constant(affix)

    def lower(self, term: Term) -> Term:
        """A text in lower case.

        Z3 has no such function, so it is known for constants, for plain lower case, and by the tests made of it.
        """

        def lowered(code: Term) -> Term:
            return apply("lower", INTS, (code,))

        if (text := self.text_of(term)) is not None:
            return self.constant(text.lower())
        for text in [*self.constants, "a"]:
            self.constant(text.upper())
        self._tabulate("lower", lambda code, text: eq(lowered(code), self.constant(text.lower())))
        plain = self._defined("in lower case", BOOLS, (term,), z3.InRe(self.spelling(term), _LOWER_CASE))
        self._space.assume(and_(eq(lowered(lowered(term)), lowered(term)), implies(plain, eq(lowered(term), term))))
        self._space.prefer_exact(or_(plain, self._is_constant(term)))
        self._space.assume(eq(*[apply("broken", BOOLS, (each,)) for each in (term, lowered(term))]))
        self._lowered[address(lowered(term))] = lowered(term), term
        if not self._space.terse:
            old, new = self.spelling(term), self.spelling(lowered(term))
            same_size = or_(eq(z3.Length(old), z3.Length(new)), z3.Contains(new, literal("İ".lower())))
            self._space.assume(and_(le(z3.Length(old), z3.Length(new)), same_size), spelling=True)
        return lowered(term)

    def _before_lowering(self, term: Term, pattern: str, matches: Term) -> None:
        """If `term` is `x.lower()`, say what its matching the pattern means for `x`."""
        if address(term) in self._lowered and not self._space.terse and translate(pattern) is not None:
            spelled = self.spelling(self._lowered[address(term)][1])
            must, may = (z3.InRe(spelled, translate(pattern, each)) for each in ("only", "all"))
            self._space.assume(and_(implies(must, matches), implies(matches, may)), spelling=True)

    def matches(self, term: Term, pattern: str, *, lenient: bool = False) -> tuple[Term, Term]:
        """Whether it matches, and whether that fails: for a lone surrogate, or a line break that a `.` leaves open.

        If `lenient`, a lone surrogate is a character like any other.
        """
        narrow, fails = self.fits_pattern(term, pattern), self.is_broken(term)
        fails = FALSE if lenient and known(term) is None else fails
        if "." in pattern and not pattern.startswith(("(?s)", "(?-s)")):
            wide = self.fits_pattern(term, f"(?s){pattern}")
            self._space.assume(implies(narrow, wide))
            if translate(pattern) is None:
                self._space.assume(or_(narrow, implies(wide, self.test("contains", term, self.constant("\n")))))
            fails = or_(fails, and_(wide, not_(narrow)))
        return narrow, fails

    def is_broken(self, term: Term) -> Term:
        """Whether it has a lone surrogate."""
        if (text := self.text_of(term)) is not None:
            return truth(_is_broken(text))
        self._tabulate("broken", lambda code, text: eq(apply("broken", BOOLS, (code,)), truth(_is_broken(text))))
        self._space.prefer_exact(not_(broken := apply("broken", BOOLS, (term,))))
        return broken

    def fits_pattern(self, term: Term, pattern: str) -> Term:
        """Whether RE2 matches all of it. A lone surrogate, which RE2 cannot take, counts as a character."""
        match, name = _compiled(pattern), f"matches {pattern}"
        if (text := self.text_of(term)) is not None:
            return truth(not _is_broken(text) and match(text))

        def law(code: Term, text: str) -> Term:
            return TRUE if _is_broken(text) else eq(apply(name, BOOLS, (code,)), truth(match(text)))

        if (expression := translate(pattern)) is None:
            self._tabulate(name, law)
            self._space.prefer_exact(or_(self._is_constant(term), not_(apply(name, BOOLS, (term,)))))
            return apply(name, BOOLS, (term,))
        for example in _examples(pattern):
            self.constant(example)
        self._tabulate(name, law)
        self._before_lowering(term, pattern, apply(name, BOOLS, (term,)))
        return self._defined(name, BOOLS, (term,), z3.InRe(self.spelling(term), expression))

    def propose(self, rough: z3.ModelRef) -> None:
        """Make constants of texts that may pass the tests as they do in a model that knows no spelling."""
        for code, _ in list(self.spelled.values()):
            if self._proposed < _MOST_PROPOSED and not is_true(rough, self._is_constant(code)):
                text, is_lowered = self.built(rough, code), address(apply("lower", INTS, (code,))) in self._lowered
                for each in sorted({text, text.title() if is_lowered else text} - self._codes.keys()):
                    self._proposed += 1
                    self.constant(each)

    def built(self, rough: z3.ModelRef, code: Term, filler: str = "") -> str:
        """Text with the beginning, the parts, the end and the length that the model gives it, around `filler`."""
        tests = (*self._tests[address(code)], *self._tests.get(address(apply("lower", INTS, (code,))), ()))
        passed = [(op, y) for op, y, it in tests if is_true(rough, it)]
        start, end = (
            max((y for op, y in passed if op == at), key=len, default="") for at in ("startswith", "endswith")
        )
        start += filler + "".join(dict.fromkeys(y for op, y in passed if op == "contains" and y not in start + end))
        size = number_in(rough, apply("length", INTS, (code,))) if "length" in self._laws else 0
        return start + "x" * (min(int(size or 0), _LONGEST_PROPOSED) - len(start + end)) + end

    def _is_constant(self, term: Term) -> Term:
        return or_(*[eq(term, number(code)) for code in range(len(self.constants))])

    def all_constant(self) -> Term:
        """That all text which rules look into is constant. A model of this needs no facts about spelling."""
        return and_(truth(self._tabled), *[self._is_constant(code) for code, _ in self.spelled.values()])

    def printable(self) -> Term:
        """That all text which rules look into is easy to read."""
        return and_(*[z3.InRe(spelled, _PRINTABLE) for _, spelled in self.spelled.values()])


_AS_PATTERN = {"startswith": "(?s){}.*", "endswith": "(?s).*{}", "contains": "(?s).*{}.*"}
_TESTS: dict[str, tuple[Callable[[str, str], bool], Callable[[Term, Term], Term]]] = {
    "startswith": (str.startswith, lambda a, b: z3.PrefixOf(b, a)),
    "endswith": (str.endswith, lambda a, b: z3.SuffixOf(b, a)),
    "contains": (str.__contains__, z3.Contains),
    "<": (str.__lt__, lambda a, b: a < b),
}


_compiled = lru_cache(maxsize=256)(compile_pattern)


@lru_cache(maxsize=256)
def _examples(pattern: str) -> tuple[str, ...]:
    """A text that matches, if one is quick to find."""
    solver, text = z3.SimpleSolver(), z3.String("example")
    solver.set(rlimit=200_000, timeout=1000, ctrl_c=False)
    solver.add(z3.InRe(text, z3.Intersect(translate(pattern), _PRINTABLE)))
    return (solver.model().eval(text, model_completion=True).as_string(),) if solver.check() == z3.sat else ()


def _fits(text: str) -> bool:
    return all(ord(character) <= LAST_CHARACTER for character in text)


def _is_broken(text: str) -> bool:
    return any(0xD800 <= ord(character) <= 0xDFFF for character in text)
