"""Reads the queries of PCTL (Hansson and Jonsson, 1994) that the solver answers, in PRISM's notation."""

import re
from dataclasses import dataclass

import numpy as np

from endstop.core.errors import UsageError, suggestion
from endstop.risk.markov.model import LARGEST, SMALLEST, Floats, Markov, Mask

MAX_CHARS = 10_000
MAX_DEPTH = 50

_TOKEN = re.compile(r'"[^"]*"|\w+|<=|=>|\S')
_HEAD = re.compile(r'\s*([PR])\s*(?:\{\s*"([^"]*)"\s*\}\s*)?(min|max)?\s*=\s*\?\s*\[(.*)\]\s*;?\s*', re.DOTALL)
_FORMS = 'Write it as P=? [F "bad"], Pmax=? [!"a" U<=10 "b"], Pmin=? [G "ok"] or R{"cost"}min=? [F "done"].'


@dataclass(frozen=True, eq=False)
class Query:
    """Reach `goal` through `through`, within `steps`. With `rewards`, what is earned until then.

    If `negated`, the answer is 1 less that probability.
    """

    goal: Mask
    through: Mask
    maximise: bool
    steps: int | None = None
    rewards: Floats | None = None
    negated: bool = False


def parse(text: str, model: Markov) -> Query:
    """Parse a query against a model's labels and rewards."""
    if len(text) > MAX_CHARS:
        raise UsageError(f"A query has at most {MAX_CHARS} characters, and this one has {len(text)}.")
    if not (head := _HEAD.fullmatch(text)) or (head[1] == "P" and head[2] is not None):
        raise UsageError(f"Cannot read the query {text!r}. {_FORMS}")
    kind, name, direction, path = head.groups()
    if not direction and not model.is_chain:
        raise UsageError(f"The model has choices, so {text!r} has no one answer. Ask for {kind}min or {kind}max.")
    parser, maximise, everywhere = _Parser(text, path, model), direction == "max", np.ones(model.size, bool)
    if kind == "R":
        rewards = _rewards(model, name)
        if parser.takes("C"):
            if (steps := parser.bound()) is None:
                raise parser.expected("<= and a number of steps")
            query = Query(~everywhere, everywhere, maximise, steps, rewards)
        else:
            parser.needs("F")
            query = Query(parser.states(), everywhere, maximise, rewards=rewards)
    elif parser.takes("F"):
        query = Query(steps=parser.bound(), goal=parser.states(), through=everywhere, maximise=maximise)
    elif parser.takes("G"):
        steps = parser.bound()
        query = Query(~parser.states(), everywhere, not maximise, steps, negated=True)
    else:
        through = parser.states()
        parser.needs("U")
        query = Query(steps=parser.bound(), goal=parser.states(), through=through, maximise=maximise)
    parser.needs("")
    return query


def _rewards(model: Markov, name: str | None) -> Floats:
    if name is None and len(model.rewards) == 1:
        [name] = model.rewards
    if name is None or name not in model.rewards:
        what = 'Name the rewards, as in R{"cost"}.' if name is None else f"The model has no rewards {name!r}."
        raise UsageError(f"{what} {suggestion(name or '', model.rewards)}")
    rewards = model.rewards[name]
    if not (((rewards >= SMALLEST) & (rewards <= LARGEST)) | (rewards == 0)).all():
        raise UsageError(
            f"Each reward in {name!r} must be 0, or from {SMALLEST:g} to {LARGEST:g}. None can be negative."
        )
    return rewards


class _Parser:
    def __init__(self, text: str, path: str, model: Markov) -> None:
        self._text, self._model, self._depth = text, model, 0
        self._tokens = ["", *reversed(_TOKEN.findall(path))]

    def expected(self, what: str) -> UsageError:
        return UsageError(f"In {self._text!r}, expected {what}, found {self._tokens[-1] or 'the end'}. {_FORMS}")

    def takes(self, token: str) -> bool:
        if found := self._tokens[-1] == token:
            self._tokens.pop()
        return found

    def needs(self, token: str) -> None:
        if not self.takes(token):
            raise self.expected(token or "the end")

    def bound(self) -> int | None:
        if not ((strict := self.takes("<")) or self.takes("<=")):
            return None
        if not re.fullmatch("[0-9]{1,12}", self._tokens[-1]) or int(self._tokens[-1]) < strict:
            raise self.expected("a number of steps")
        return int(self._tokens.pop()) - strict

    def states(self) -> Mask:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise UsageError(f"A query nests at most {MAX_DEPTH} deep.")
        found = self._conjunction()
        while self.takes("|"):
            found = found | self._conjunction()
        if self.takes("=>"):
            found = ~found | self.states()
        self._depth -= 1
        return found

    def _conjunction(self) -> Mask:
        found = self._atom()
        while self.takes("&"):
            found = found & self._atom()
        return found

    def _atom(self) -> Mask:
        negated, token, model = False, self._tokens[-1], self._model
        while self.takes("!"):
            negated, token = not negated, self._tokens[-1]
        if self.takes("("):
            found = self.states()
            self.needs(")")
        elif token in ("true", "false"):
            found = np.full(model.size, self._tokens.pop() == "true")
        elif len(token) < 2 or token[0] != '"':
            raise self.expected("a label in double quotes")
        elif (name := self._tokens.pop()[1:-1]) in model.labels:
            found = model.labels[name]
        elif name == "init":
            found = np.arange(model.size) == model.initial
        else:
            raise UsageError(f"The model has no label {name!r}. {suggestion(name, model.labels)}")
        return ~found if negated else found
