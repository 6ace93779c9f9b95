"""`url` and `commands`.

Each is an unknown function of its text, but for texts for which the gate's answer has been stated. To make a model
exact, texts are written that may parse as the model has it, and the gate's answers for them are stated too.
"""

import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import combinations, islice, product
from typing import Any

from endstop.core.codec import Json
from endstop.policy import types as t
from endstop.policy.evaluate import FAILURES, constant
from endstop.policy.ir import Expr
from endstop.proof.smt.domain import Domain
from endstop.proof.smt.terms import BOOLS, FALSE, TRUE, ZERO, Term, address, and_, apply, eq, implies, not_, or_
from endstop.proof.smt.values import Value, equal

_MOST_TEXTS, _MOST_VARIANTS = 200, 24
_FIRST = {"url": ("https://example.org/", "http://example.org/", "x"), "commands": ("ls", "", "ls $x")}
_MARK = {"url": "://", "commands": " "}  # of the policy's own texts, those with this may be such arguments


@lru_cache(maxsize=4096)
def _real(op: str, kind: t.Type, text: str) -> Any:
    """The gate's answer, or `None` if it has none."""
    with suppress(*FAILURES):
        return constant(Expr(op, kind, (Expr("const", t.STR, value=text),)))
    return None


class UrlsAndCommands:
    def __init__(self, domain: Domain) -> None:
        self._domain, self._texts = domain, domain.texts
        self._calls: dict[tuple[str, int], tuple[str, t.Type, Term, set[str]]] = {}  # with the texts stated for it
        self._proposed: dict[str, dict[str, None]] = {op: dict.fromkeys(texts) for op, texts in _FIRST.items()}

    @property
    def are_used(self) -> bool:
        return bool(self._calls)

    def call(self, op: str, kind: t.Type, text: Term) -> tuple[Value, Term]:
        """The value, and whether it cannot be evaluated."""
        if (written := self._texts.text_of(text)) is not None:
            real = _real(op, kind, written)
            return (None, TRUE) if real is None else (self._domain.constant(real, kind), FALSE)
        if not self._domain.bound and (op, address(text)) not in self._calls:
            self._calls[op, address(text)] = call = op, kind, text, set[str]()
            self._state(*call, self._own(op))
        return self._terms(op, kind, text)

    def _own(self, op: str) -> list[str]:
        return [text for text in self._texts.declared if _MARK[op] in text]

    def _terms(self, op: str, kind: t.Type, text: Term) -> tuple[Value, Term]:
        return self._domain.unknown(kind, op, (text,)), apply(f"{op} fails", BOOLS, (text,))

    def _state(self, op: str, kind: t.Type, term: Term, stated: set[str], texts: Iterable[str]) -> None:
        """Say what the gate gives for a text.

        Each is said of the call, and not of the function: a bounded list could not hold every answer.
        """
        value, fails = self._terms(op, kind, term)
        for text in [each for each in texts if each not in stated]:
            stated.add(text)
            real = _real(op, kind, text)
            same = fails if real is None else and_(not_(fails), equal(value, self._domain.constant(real, kind)))
            self._domain.assume(implies(eq(term, self._texts.constant(text)), same))

    def exact(self) -> Term:
        """That each call has a text for which the gate's answer is stated."""
        found = []
        for op, kind, term, stated in self._calls.values():
            self._state(op, kind, term, stated, self._proposed[op])
            found.append(or_(*[eq(term, self._texts.constant(text)) for text in sorted(stated)]))
        return and_(*found)

    def words(self) -> Iterator[str]:
        """The texts inside the answers for proposed texts. Any may be the argument of another function."""
        for op, kind in {op: kind for op, kind, _, _ in self._calls.values()}.items():
            left = [_real(op, kind, text) for text in self._proposed[op]]
            for each in left:
                left += each if isinstance(each, tuple) else ()
                yield from [each] if isinstance(each, str) else ()

    def shown(self) -> list[tuple[Value, t.Type]]:
        return [(self._terms(op, kind, term)[0], kind) for op, kind, term, _ in self._calls.values()]

    def simplest(self) -> Iterator[Term]:
        """That no command has each of the things that it may have."""
        for commands, kind in self.shown():
            fields = kind.item.fields if isinstance(kind, t.ListOf) and isinstance(kind.item, t.Record) else ()
            for at, (_, of) in enumerate(fields):
                if isinstance(of, t.ListOf) or of == t.BOOL:
                    yield and_(*[it[at] if of == t.BOOL else eq(it[at].size, ZERO) for _, _, it in commands.entries])

    def refine(self, read: Callable[[Value, t.Type], Json], built: Callable[[Term, str], str]) -> None:
        """Propose texts that may parse as in a model which could not be made exact."""
        for op, kind, term, _ in self._calls.values():
            value = self._terms(op, kind, term)[0]
            if isinstance(kind, t.Record):
                host, path = (value[kind.names.index(name)] for name in ("host", "path"))
                texts = [*islice(_urls(read(value, kind), built(host, "x"), built(path, "")), _MOST_VARIANTS)]
                around = (built(term, filler) for filler in ("", "x", "/", ".example.org/", *texts[:2]))
                texts += [text for text in around if text.count("://") == 1]
            else:
                texts = [*islice(_scripts(read(value, kind)), _MOST_VARIANTS)]
                texts += [built(term, filler) for each in texts[:4] for filler in ("", each, f"; {each}")]
            texts = [text.removeprefix("; ") for text in texts]
            self._proposed[op] |= dict.fromkeys(texts[: max(0, _MOST_TEXTS - len(self._proposed[op]))])


def _urls(url: Json, host: str, path: str) -> Iterator[str]:
    """Propose URLs like that of a model. `host` and `path` pass the same tests of their text as those of `url`."""
    names = [f"[{each}]" if ":" in each else each for each in (url["host"], host) if re.fullmatch(r"[\w.:-]+", each)]
    paths = ["/" + each.removeprefix("/") for each in (path, url["path"])]
    ports = ["", ":1" if url["port"] is None else f":{url['port']}"]
    schemes = [url["scheme"]] if url["scheme"].isalpha() else ["https", "ftp"]
    parts = product([*names, "example.org"], schemes, ports, paths)
    return (f"{scheme}://{name}{port}{rest}" for name, scheme, port, rest in parts)


def _scripts(commands: Json) -> Iterator[str]:
    """Propose shell texts like that of a model.

    All the commands, and then each alone with fewer and fewer of its words.
    """

    def words(command: Json) -> list[str]:
        found = [shlex.quote(word) for word in dict.fromkeys([*command["args"], *command["flags"]])]
        found += [
            f"{sign} {shlex.quote(it)}" for sign, field in ((">", "writes"), ("<", "reads")) for it in command[field]
        ]
        return found + ([] if command["literal"] else ["$x"])

    def script(command: Json, chosen: Iterable[str]) -> str:
        return " ".join([shlex.quote(command["program"]), *chosen])

    yield "; ".join(script(each, words(each)) for each in commands)
    yield from ("; ".join(script(each, ()) for each in commands), "(")
    yield from (f"{shlex.quote(up)} | {script(each, words(each))}" for each in commands for up in each["upstream"][:2])
    for spared in range(6):
        for each in commands:
            found = words(each)
            yield from (script(each, chosen) for chosen in combinations(found, max(0, len(found) - spared)))
