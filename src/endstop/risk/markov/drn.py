"""Storm's explicit format, DRN, for chains and decision processes."""

import io
import math
import os
import re
from array import array
from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache
from typing import IO

import numpy as np
from scipy.sparse import csr_array

from endstop.core.compression import DAMAGED, decompressed
from endstop.core.errors import UsageError
from endstop.core.files import open_to_read
from endstop.risk.markov.model import Markov, identifier

MAX_CHARS = 500_000_000
MAX_LINE = 100_000
MAX_LABELS = 1000

_STATE = re.compile(r"state\s+(\d{1,10})\s*(?:\[([^\]]*)\])?(.*)")
_ACTION = re.compile(r"action\s+[^\[]*(?:\[([^\]]*)\])?\s*")
_LABEL = re.compile(r'"([^"]*)"|(\S+)')


def read_drn(path: str | os.PathLike[str]) -> Markov:
    """Read a model from a DRN file, which may be compressed with gzip."""
    try:
        with open_to_read(path) as raw:
            binary = decompressed(raw)
            is_wide = binary.peek(2)[:2] in (b"\xff\xfe", b"\xfe\xff")
            return parse_drn(io.TextIOWrapper(binary, "utf-16" if is_wide else "utf-8-sig"), str(path))
    except (OSError, *DAMAGED) as error:
        raise UsageError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None
    except UnicodeError:
        raise UsageError(f"{path} is not text. Save it as UTF-8.") from None


def parse_drn(text: IO[str], name: str) -> Markov:
    """Read a model from DRN text."""
    reader = _Reader(text)
    try:
        reader.header()
        reader.body()
    except UsageError as error:
        raise UsageError(f"{name}:{reader.line}: {error}") from None
    try:
        return reader.model()
    except UsageError as error:
        raise UsageError(f"{name}: {error}") from None


@lru_cache(maxsize=4096)
def _number(text: str) -> float:
    top, slash, bottom = text.partition("/")
    try:
        value = float(Fraction(int(top), int(bottom))) if slash else float(top)
    except (ValueError, ArithmeticError):
        value = math.nan
    if not math.isfinite(value) or (value == 0 and re.match(r"[^eE/]*[1-9]", text)):
        raise UsageError(f"Expected a number that a float can hold, such as 0.7 or 7/10, found {text.strip()[:40]!r}.")
    return value


class _Reader:
    def __init__(self, text: IO[str]) -> None:
        self.line, self._lines = 0, self._read(text)
        self._header: dict[str, list[str]] = {}
        self._first, self._offsets, self._targets, self._weights = array("q"), array("q"), array("q"), array("d")
        self._labels: dict[str, list[int]] = {}
        self._rewards, self._names = array("d"), list[str]()
        self._state_rewards: list[float] = []
        self._spaced_names = [""]

    def _read(self, text: IO[str]) -> Iterator[str]:
        size, before = 0, ""
        while line := text.readline(MAX_LINE):
            self.line, size = self.line + 1, size + len(line)
            if len(line) == MAX_LINE or size > MAX_CHARS:
                raise UsageError(f"A line has at most {MAX_LINE} characters, and a file {MAX_CHARS}.")
            if before == "@reward_models":
                self._spaced_names = line.split(" ")[:-1]
            if (before := line.strip()) and not before.startswith("//"):
                yield before

    def header(self) -> None:
        words: list[str] | None = None
        for line in self._lines:
            if line == "@model":
                break
            if line.startswith("@"):
                key, _, line = line.partition(":")
                words = self._header[key.strip()] = []
            if words is None:
                raise UsageError(f"Expected '@type: DTMC' or '@type: MDP', found {line[:40]!r}. Is this a DRN file?")
            words += line.split()
        else:
            raise UsageError("There is no '@model' line. Is this a whole DRN file?")
        if (kind := " ".join(self._header.get("@type", ()))) not in ("DTMC", "MDP"):
            raise UsageError(f"The @type is {kind[:40]!r}. Only DTMC and MDP can be solved.")
        if self._header.get("@parameters") or self._header.get("@placeholders"):
            raise UsageError("The model has parameters. Give them values, and export it again.")
        self._names = self._header.get("@reward_models", [])
        if len(self._names) > MAX_LABELS:
            raise UsageError(f"A model has at most {MAX_LABELS} kinds of reward.")

    def body(self) -> None:
        first, offsets = self._first, self._offsets
        for line in self._lines:
            target, colon, weight = line.partition(":")
            if colon and (target := target.rstrip()).isdecimal() and len(target) < 11 and first:
                if first[-1] == len(offsets):
                    self._action(None)
                if probability := _number(weight):
                    self._targets.append(int(target))
                    self._weights.append(probability)
            elif found := _STATE.fullmatch(line):
                self._state(int(found[1]), found[2], found[3])
            elif first and (found := _ACTION.fullmatch(line)):
                self._action(found[1])
            else:
                raise UsageError(f"Expected 'state N', 'action A' or 'N : probability', found {line[:40]!r}.")

    def _state(self, state: int, rewards: str | None, labels: str) -> None:
        if state != len(self._first):
            raise UsageError(f"Expected state {len(self._first)}, found state {state}. List the states in order.")
        self._first.append(len(self._offsets))
        self._state_rewards = self._vector(rewards)
        for quoted, bare in _LABEL.findall(labels):
            self._labels.setdefault(quoted or bare, []).append(state)
        if len(self._labels) > MAX_LABELS:
            raise UsageError(f"A model has at most {MAX_LABELS} labels.")

    def _action(self, rewards: str | None) -> None:
        self._offsets.append(len(self._targets))
        if self._names or rewards:
            self._rewards.extend(map(sum, zip(self._state_rewards, self._vector(rewards), strict=True)))

    def _vector(self, text: str | None) -> list[float]:
        values = list(map(_number, text.split(","))) if text and text.strip() else [0.0] * len(self._names)
        if len(values) == len(self._names) + 1 and not self._offsets:
            # Storm writes a space after each name, and only that shows where the rewards with no name stand.
            spaced = self._spaced_names if self._names else [""]
            self._names = spaced if sorted(spaced) == ["", *sorted(self._names)] else self._names
        if len(values) != len(self._names):
            raise UsageError(f"Expected {len(self._names)} rewards, as under @reward_models, found {len(values)}.")
        if min(values, default=0) < 0:
            raise UsageError("A reward is negative. Only rewards from 0 up can be solved.")
        return values

    def model(self) -> Markov:
        size, count = len(self._first), len(self._offsets)
        for key, found in (("@nr_states", size), ("@nr_choices", count)):
            if (declared := self._header.get(key, [str(found)])) != [str(found)]:
                raise UsageError(f"{key} is {' '.join(declared)[:40]}, but there are {found}. Is the file cut short?")
        if len(initial := set(self._labels.get("init", ()))) != 1:
            raise UsageError(f"One state must have the label init, and {len(initial)} do.")
        first = np.append(self._first, count)
        if len(empty := np.flatnonzero(np.diff(first) == 0)):
            raise UsageError(f"State {empty[0]} has no action. Give it one that leads to itself.")
        if self._header["@type"] == ["DTMC"] and count != size:
            raise UsageError("A DTMC has one action in each state, and this one has more. Make its @type MDP.")
        if (highest := max(self._targets, default=0)) >= size:
            raise UsageError(f"An edge leads to state {highest}, but the states are 0 to {size - 1}.")
        arrays = np.array(self._weights), np.array(self._targets), np.append(self._offsets, len(self._targets))
        rewards = np.array(self._rewards).reshape(count, len(self._names))
        return Markov(
            first,
            csr_array(arrays, shape=(count, size)),
            labels={label: np.bincount(states, minlength=size) > 0 for label, states in self._labels.items()},
            rewards={name: rewards[:, at].copy() for at, name in enumerate(self._names)},
            initial=initial.pop(),
        )


def to_drn(model: Markov) -> str:
    """Write a model as DRN. DRN has no way to name a label that holds in no state, so such a one is left out."""
    names = [identifier(name) for name in model.rewards]
    lines = [f"@type: {'DTMC' if model.is_chain else 'MDP'}", "@parameters", "", "@reward_models", " ".join(names)]
    lines += ["@nr_states", str(model.size), "@nr_choices", str(model.first[-1]), "@model"]
    labels = {identifier(name): mask for name, mask in model.labels.items() if name != "init"}
    for state in range(model.size):
        marks = ["init"] * (state == model.initial) + [name for name, mask in labels.items() if mask[state]]
        lines.append(" ".join([f"state {state}", *([f"[{', '.join('0' * len(names))}]"] if names else []), *marks]))
        for choice in range(model.first[state], model.first[state + 1]):
            earned = ", ".join(repr(float(each[choice])) for each in model.rewards.values())
            lines.append(f"\taction {choice - model.first[state]}" + (f" [{earned}]" if names else ""))
            lines += [f"\t\t{target} : {weight!r}" for target, weight in model.successors(choice).items()]
    return "\n".join(lines) + "\n"
