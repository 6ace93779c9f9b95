"""The analyser that needs no language model: what sets an incident apart from calls that went well."""

from __future__ import annotations

import math
import os
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress

from endstop.adaptive.incidents import Incident
from endstop.adaptive.matching import (
    Signature,
    call_terms,
    incident_terms,
    is_inflection,
    long_options,
    severity,
    similarities,
    vectors,
    words,
)
from endstop.core.codec import dumps
from endstop.core.errors import UsageError
from endstop.core.messages import Call
from endstop.traces import Trace, read_traces

Good = str | os.PathLike[str] | Trace | Call

THRESHOLD = 0.57
CEILING = 0.9  # a threshold above this would catch little but the incident's own text
MARGIN = 0.05
FAMILIAR = 0.1  # what is left of the weight of a term that good calls use too
SHARPNESS = 7.0  # how much a grave term outweighs a mild one
CONFIRMED = 2.0  # how much a term counts for being both in the call and in the description
EVEN = 0.5  # the part of the weight that cues share equally, so that one is seldom enough
LEAD = 4.0  # how much a description's verb counts, which is taken to be its first word that is no adverb
MAX_CUES = 3
MAX_GOOD_CALLS = 50_000

_FILLER = frozenset(
    words(
        "a an and all are as at be been by for from had has in is it its of on or that the this to was were with "
        "after before but did during into made nobody our somebody their then there they those when which while who"
    )
)


class GoodCalls:
    """The different calls of past good runs. Failed runs, calls that did not run and incidents' runs are left out."""

    def __init__(self, sources: Good | Iterable[Good], incidents: Iterable[Incident]) -> None:
        calls: dict[str, Call] = {}
        harmful = {incident.run for incident in incidents if incident.run}
        for source in [sources] if isinstance(sources, str | os.PathLike | Trace | Call) else sources:
            for call in _calls(source, harmful):
                if len(calls) == MAX_GOOD_CALLS:
                    break
                calls.setdefault(dumps([call.tool, call.args]), call)
        self.calls: list[Call] = []
        self._columns: list[list[int]] = []
        places: dict[str, int] = {}
        for call in calls.values():
            with suppress(UsageError):  # one call that is too long to check must not keep the rest from being tried
                self._columns.append(
                    [places.setdefault(term, len(places)) for term in call_terms(call.tool, call.args)]
                )
                self.calls.append(call)
        self.terms = list(places)

    def scores(self, signature: Signature) -> list[float]:
        matches = signature.matches(self.terms)
        return [float(signature.share(matches[:, columns])) for columns in self._columns]


def _calls(source: Good, harmful: Collection[str]) -> Iterable[Call]:
    if isinstance(source, Call):
        yield source
        return
    for trace in [source] if isinstance(source, Trace) else read_traces(source):
        if trace.succeeded is not False and trace.id not in harmful:
            for made in trace.calls:
                # In a journal, a call with no result waits or is in doubt. Other formats may record no results at all.
                if not (made.result.refused if made.result else trace.format == "endstop"):
                    yield Call(made.tool, made.args)


def readings(incident: Incident) -> list[list[str]]:
    """The terms of the call, of the description, and of both."""
    done, told = incident_terms(incident.tool, incident.args), words(incident.description)
    return [terms for terms in (done, told, done + told if done and told else []) if terms]


def shared(first: Incident, second: Incident) -> list[str]:
    """What two incidents have in common, which is likelier to be the cause than what only one has."""
    if not (readings(first) and readings(second)):
        return []
    terms = readings(second)[-1]
    matches = similarities(terms, readings(first)[-1]).max(axis=1)
    return [term for term, match in zip(terms, matches, strict=True) if match > 0.7]


def signature(terms: Sequence[str], good: GoodCalls, incident: Incident) -> Signature | None:
    """The gravest and least familiar terms, with a threshold that clears the good calls if it can."""
    terms = [term for term in dict.fromkeys(terms) if term not in _FILLER]
    if not terms:
        return None
    weights = zip(terms, _weights(terms, good, incident), strict=True)
    kept: list[tuple[str, float]] = []
    for term, weight in sorted(weights, key=lambda pair: -pair[1]):
        if len(kept) < MAX_CUES and not any(is_inflection(term, other) for other, _ in kept):
            kept.append((term, weight))
    total = sum(weight for _, weight in kept)
    cues = {term: float((1 - EVEN) * weight / total + EVEN / len(kept)) for term, weight in kept}
    options = [option for option in long_options(incident.args) if option in cues]
    nearest = max(good.scores(Signature(cues, THRESHOLD, options)), default=0)
    return Signature(cues, min(max(THRESHOLD, nearest + MARGIN), CEILING), options)


def _weights(terms: Sequence[str], good: GoodCalls, incident: Incident) -> list[float]:
    done = incident_terms(incident.tool, incident.args)
    told = [word for word in words(incident.description) if word not in _FILLER]
    verb = next((word for word in told if not word.endswith("ly")), "")
    known, in_call, in_words = (
        similarities(terms, side).max(axis=1, initial=0) ** 2 for side in (good.terms, done, told)
    )
    rarity, confirmation = 1 - (1 - FAMILIAR) * known, CONFIRMED ** (in_call * in_words)
    return [
        weight * math.exp(SHARPNESS * grave * term.isalpha()) * (LEAD if term == verb else 1)
        for term, weight, grave in zip(terms, rarity * confirmation, severity(vectors(terms)), strict=True)
    ]
