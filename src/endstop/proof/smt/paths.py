"""`path`, `under` and `glob`.

Each is an unknown function. Facts say how folders nest, what the gate gives for the policy's own texts and, where the
policy looks into text in other ways too, how a resolved path is spelled. A model is exact where every argument is a
text for which the gate's answer has been stated.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import product
from typing import Any

from endstop.policy import paths
from endstop.policy.evaluate import FAILURES
from endstop.proof.smt.domain import Domain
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
    known,
    not_,
    or_,
    truth,
)  # fmt: skip

_NAME = r"(?:[^/.][^/]*|\.[^/.][^/]*|\.\.[^/]+)"
_RESOLVED = rf"/|\.|(?:/{_NAME})+|(?:\.\./)*(?:{_NAME}(?:/{_NAME})*|\.\.)"
_REAL: dict[str, Callable[[str, str], Any]] = {
    "path": paths.absolute,
    "under": paths.is_under,
    "glob": paths.matches_glob,
}
_MOST_RELATED = 24  # folders that are no constants
_MOST_FOLDERS, _MOST_TEXTS = 24, 400  # in a model


def _real(op: str, a: str, b: str) -> Any:
    """The gate's answer, or `None` if it has none."""
    with suppress(*FAILURES):
        return _REAL[op](a, b)
    return None


def _resolved(text: str) -> str | None:
    with suppress(*FAILURES):
        return paths.resolve(text)
    return None


def _is_like_a_path(text: str) -> bool:
    return "/" in text or "." in text


class Paths:
    def __init__(self, domain: Domain) -> None:
        self._domain, self._texts = domain, domain.texts
        self.are_spelled = True
        self._folders: dict[int, Term] = {}
        self._calls: dict[tuple[str, int, int], tuple[str, Term, Term]] = {}
        self._stated: dict[tuple[str, str], set[str]] = {}  # by function and second argument, the first ones
        self._firsts: dict[str, None] = {}
        self._seconds: dict[str, None] = {}

    @property
    def are_used(self) -> bool:
        return bool(self._calls)

    def call(self, op: str, a: Term, b: Term, *, lenient: bool = False) -> tuple[Term, Term]:
        """The value, and whether it cannot be evaluated. `lenient` is as for `Texts.matches`."""
        x, y = self._texts.text_of(a), self._texts.text_of(b)
        if x is not None and y is not None:
            if (real := _real(op, x, y)) is None:
                return None, TRUE
            return self._texts.constant(real) if op == "path" else truth(real), FALSE
        if not self._domain.bound:
            self._calls[op, address(a), address(b)] = op, a, b
        if y is not None and (op, y) not in self._stated:
            self._state(op, y, filter(_is_like_a_path, self._texts.declared))
        value, fails = self._terms(op, a, b)
        {"path": self._describe_path, "under": self._describe_under, "glob": self._describe_glob}[op](
            a, b, value, fails
        )
        is_well_formed = op == "glob" and y is not None and _real(op, "x", y) is not None
        return value, self._is_invalid(a) if lenient and is_well_formed else fails

    def _terms(self, op: str, a: Term, b: Term) -> tuple[Term, Term]:
        invalid = or_(self._is_invalid(a), self._is_invalid(b))
        if op == "under":
            return self._is_under(a, b), or_(invalid, not_(eq(self._is_absolute(a), self._is_absolute(b))))
        other = apply(f"{op} fails", BOOLS, (a, b))  # a path can grow too long, and a glob be malformed
        if op == "path":
            return apply(op, INTS, (a, b)), or_(invalid, not_(self._is_absolute(b)), other)
        return apply(op, BOOLS, (a, b)), or_(invalid, other)

    def _is_invalid(self, path: Term) -> Term:
        text = self._texts.text_of(path)
        return apply("is no path", BOOLS, (path,)) if text is None else truth(_resolved(text) is None)

    def _is_absolute(self, path: Term) -> Term:
        text = self._texts.text_of(path)
        return apply("is absolute", BOOLS, (path,)) if text is None else truth(text.startswith("/"))

    def _is_under(self, path: Term, folder: Term) -> Term:
        """That it can be evaluated, and is true."""
        x, y = self._texts.text_of(path), self._texts.text_of(folder)
        return apply("under", BOOLS, (path, folder)) if x is None or y is None else truth(bool(_real("under", x, y)))

    def _describe_under(self, path: Term, folder: Term, value: Term, fails: Term) -> None:
        assume, under = self._domain.assume, self._is_under
        assume(and_(implies(value, not_(fails)), implies(and_(eq(path, folder), not_(fails)), value)))
        self._nest(path, folder)
        text = _resolved(self._texts.text_of(folder) or "")
        if text == "/":
            assume(or_(value, fails))
        elif text and self.are_spelled and not {".", ".."} & set(text.split("/")):
            self._spell(path, f"(?s){re.escape(text)}(?:/.*)?", under(path, folder))

    def _nest(self, path: Term, folder: Term) -> None:
        """Relate the calls of `under`.

        A path is under all that its folder is under, and of two folders that it is under, one is under the other.
        """
        under = self._is_under
        for other in list(self._folders.values()):
            if address(other) != address(folder):
                here, there, down, up = (
                    under(path, folder),
                    under(path, other),
                    under(folder, other),
                    under(other, folder),
                )
                nested = implies(and_(here, there), or_(down, up))
                self._domain.assume(and_(implies(and_(here, down), there), implies(and_(there, up), here), nested))
        is_few = (
            known(folder) is not None or sum(known(each) is None for each in self._folders.values()) < _MOST_RELATED
        )
        if is_few and (known(folder) is not None or not self._domain.bound):
            self._folders[address(folder)] = folder

    def _describe_path(self, path: Term, base: Term, value: Term, fails: Term) -> None:
        under, here = self._is_under, self._texts.constant(".")
        absolute = implies(self._is_absolute(path), and_(under(value, path), under(path, value)))
        valid = and_(not_(self._is_invalid(value)), self._is_absolute(value))
        self._domain.assume(or_(fails, and_(valid, absolute, implies(under(path, here), under(value, base)))))
        for inner, outer in ((value, base), (path, here)):
            self._nest(inner, outer)
        for folder in list(self._folders.values()):
            self._domain.assume(
                or_(fails, implies(self._is_absolute(path), eq(under(value, folder), under(path, folder))))
            )
        if self.are_spelled and not self._domain.terse:
            self._domain.assume(or_(fails, eq(self._resolved(value), value)))

    def _describe_glob(self, path: Term, pattern: Term, value: Term, fails: Term) -> None:
        with suppress(*FAILURES):
            if (text := self._texts.text_of(pattern)) is not None:
                regex = re.sub(r"\\x\{(\w+)\}", lambda code: re.escape(chr(int(code[1], 16))), paths.glob_regex(text))
                broken = self._spell(path, regex, value)
                self._domain.assume(eq(fails, or_(self._is_invalid(path), broken)))

    def _resolved(self, path: Term) -> Term:
        resolved = apply("resolved", INTS, (path,))
        self._domain.assume(self._texts.fits_pattern(resolved, _RESOLVED))
        starts = eq(self._is_absolute(path), self._texts.test("startswith", resolved, self._texts.constant("/")))
        self._domain.assume(or_(self._is_invalid(path), starts))
        return resolved

    def _spell(self, path: Term, pattern: str, matches: Term) -> Term:
        """Say that a test is whether the resolved path has a pattern. Gives whether that has a lone surrogate."""
        resolved = self._resolved(path)
        broken, fits = self._texts.is_broken(resolved), self._texts.fits_pattern(resolved, pattern)
        self._domain.assume(or_(self._is_invalid(path), eq(matches, fits)))
        return broken

    def _state(self, op: str, second: str, firsts: Iterable[str]) -> None:
        """Say what the gate gives for these arguments."""
        stated, constant = self._stated.setdefault((op, second), set()), self._texts.constant
        for first in [each for each in firsts if each not in stated]:
            stated.add(first)
            a, b, real = constant(first), constant(second), _real(op, first, second)
            facts = [self._about(first), self._about(second)]
            if op == "under":
                facts.append(eq(apply(op, BOOLS, (a, b)), truth(bool(real))))
            else:
                facts.append(eq(apply(f"{op} fails", BOOLS, (a, b)), truth(real is None)))
                if real is not None:
                    facts.append(eq(self._terms(op, a, b)[0], constant(real) if op == "path" else truth(real)))
            self._domain.assume(and_(*facts))

    def _about(self, text: str) -> Term:
        code = self._texts.constant(text)
        invalid = eq(apply("is no path", BOOLS, (code,)), self._is_invalid(code))
        resolved = self.are_spelled and _resolved(text)
        spelled = eq(apply("resolved", INTS, (code,)), self._texts.constant(resolved)) if resolved else TRUE
        return and_(invalid, eq(apply("is absolute", BOOLS, (code,)), self._is_absolute(code)), spelled)

    def exact(self) -> Term:
        """That each call has arguments for which the gate's answer is stated."""
        if not self._calls:
            return TRUE
        constant, found = self._texts.constant, []
        calls = [(op, a, b, self._texts.text_of(a), self._texts.text_of(b)) for op, a, b in self._calls.values()]
        for op, _, _, x, y in calls:  # what `path` gives may be the next call's argument
            pairs = product(list(self._firsts) if x is None else [x], list(self._seconds) if y is None else [y])
            for made in filter(None, (_real(op, *pair) for pair in pairs if op == "path")):
                self.propose(made)
                if x is not None and len(self._seconds) < 2 * _MOST_FOLDERS:
                    self._seconds[made] = None
        for op, a, b, x, y in calls:
            firsts, seconds = self._firsts if x is None else [x], self._seconds if y is None else [y]
            for second in seconds:
                self._state(op, second, firsts)
            found += [or_(*[eq(it, constant(each)) for each in texts]) for it, texts in ((a, firsts), (b, seconds))]
        return and_(*found)

    def take(self, words: Iterable[str]) -> None:
        """Be ready for `exact`, where any of these may be an argument."""
        if self._calls and not self._firsts:
            self._take_examples()
        self._firsts |= dict.fromkeys(words if self._calls else ())

    def propose(self, *texts: str) -> None:
        self._firsts |= dict.fromkeys(texts[: max(0, _MOST_TEXTS - len(self._firsts))])

    def _take_examples(self) -> None:
        """Paths in and beside each folder that the policy names, and some that leave it."""
        named = [text for _, *args in self._calls.values() for it in args if (text := self._texts.text_of(it))]
        named = [*dict.fromkeys([*named, *filter(_is_like_a_path, self._texts.declared)])]
        self._seconds = dict.fromkeys(["/work", "/", "/work/x", ".", "work", "*", *named][:_MOST_FOLDERS])
        self.propose("x", "/x", "../x", "", *(text for text in (*self._seconds, *named) if "*" not in text))
        for endings in (("/x", "/../x"), ("x", "../x")):
            self.propose(*(text + end for text in named for end in endings if "*" not in text))
        self.propose(*(f"/work/{text}/x" for text in named if not text.startswith("/") and "*" not in text))

    def refine(self, text_of: Callable[[Term], str], built: Callable[[Term, str], str]) -> None:
        """Propose paths that are like those of a model which could not be made exact."""
        for _, path, _ in list(self._calls.values()):
            if known(path) is None:
                self.propose(*_variants(text_of(path), text_of(apply("resolved", INTS, (path,))), self._seconds))
                fillers = "x", "/x", "/../x", "/../../../x"
                self.propose(*(built(path, filler).replace("//", "/") for filler in fillers))


def _variants(written: str, resolved: str, folders: Iterable[str]) -> Iterator[str]:
    yield from (written, resolved)
    for folder in (each for each in folders if "*" not in each):
        yield f"{folder.rstrip('/')}/{resolved.lstrip('/')}"
