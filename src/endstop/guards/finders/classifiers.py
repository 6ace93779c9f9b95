"""Topics and moderation, judged a sentence at a time. What is shipped rests on one small English sentence encoder."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from importlib import resources
from typing import TYPE_CHECKING, Any

from endstop.core.errors import UsageError, suggestion
from endstop.guards.finders.text import Hit, Piece, plain
from endstop.models import encoder
from endstop.policy.guard_section import BUILT_IN

if TYPE_CHECKING:
    from numpy.typing import NDArray

# Gives, for each sentence, a score from 0 to 1 under each of its labels.
Classifier = Callable[[Sequence[str]], Iterable[Mapping[str, float]]]

PLUG_INS = "endstop.classifiers"
TOPIC_THRESHOLD = 0.4
HARM_THRESHOLD = 0.6

# Chosen, with the threshold, by leaving out one example at a time and by false alarms on tau-bench.
_SHARPNESS, _RIDGE = 2, 0.3
_FEATURE = "A guard on topics or moderation"
_SENTENCE = re.compile(r"\S(?:[^\n.!?]|[.!?](?!\s)){0,400}+[^\s]{0,40}+")
_LETTERS = re.compile(r"[^\W\d_]{2}")


def flagged(shown: Sequence[Piece], classifier: Classifier, labels: Sequence[str], threshold: float) -> list[list[Hit]]:
    """The sentences of each piece that score at least `threshold` under one of `labels`."""
    places = [[] if piece.is_key else list(_SENTENCE.finditer(piece.text)) for piece in shown]
    sentences = list(dict.fromkeys(match[0] for some in places for match in some if _LETTERS.search(match[0])))
    answers = list(classifier(sentences)) if sentences else []
    if len(answers) != len(sentences):
        raise UsageError(f"The classifier gave {len(answers)} answers for {len(sentences)} sentences.")
    worst = {}
    for sentence, scores in zip(sentences, answers, strict=True):
        for label in labels:
            if label not in scores:
                raise UsageError(f"The classifier gave no score for {label!r}. {suggestion(label, scores)}")
            if not 0 <= scores[label] <= 1:
                raise UsageError(f"The classifier's score for {label!r} is {scores[label]}, not from 0 to 1.")
        if scores[label := max(labels, key=scores.__getitem__)] >= threshold:
            worst[sentence] = label
    return [[Hit(*match.span(), worst[match[0]]) for match in some if match[0] in worst] for some in places]


def named_classifier(name: str) -> Classifier:
    """Load a classifier by its name.

    A policy is data, so it can name only what an installed package offers, and never a module to import.
    """
    from importlib.metadata import entry_points

    if name == BUILT_IN:
        encoder.check_installed("local", _FEATURE)
        return harms
    offered = entry_points(group=PLUG_INS)
    if name not in offered.names:
        raise UsageError(
            f"No installed package offers the classifier {name!r}. {suggestion(name, {BUILT_IN, *offered.names})}"
        )
    classifier: Classifier = offered[name].load()
    return classifier


def topics(examples: Mapping[str, Sequence[str]], allowed: Sequence[str]) -> Classifier:
    """Make a classifier of topics.

    A topic's score is the cosine to the mean of its examples, or 0 if an allowed sentence is nearer.
    """
    encoder.check_installed("local", _FEATURE)

    @cache
    def anchors() -> tuple[dict[str, NDArray[Any]], NDArray[Any] | None]:
        import numpy as np

        vectors = {name: embed(some) for name, some in examples.items()}
        # One example counts too, for less, so that an unusual one is not lost in the mean.
        sought = {name: np.vstack([encoder.unit(each.mean(0)), 0.75 * each]) for name, each in vectors.items()}
        return sought, embed(allowed) if allowed else None

    def classify(sentences: Sequence[str]) -> Iterable[Mapping[str, float]]:
        sought, fine = anchors()
        for vector in embed(sentences):
            floor = 0.0 if fine is None else max(0.0, float((fine @ vector).max()))
            nearest = {name: float((each @ vector).max()) for name, each in sought.items()}
            yield {name: min(score, 1.0) if score > floor else 0.0 for name, score in nearest.items()}

    return classify


def harms(sentences: Sequence[str]) -> Iterable[Mapping[str, float]]:
    """Score texts for each kind of harm.

    The harms overlap, so their scores are scaled until the highest is the sum of all.
    """
    labels, examples, weights = _harm_model()
    for scores in _likeness(embed(sentences), examples) @ weights:
        scaled = scores.clip(0) / max(scores.max(), 1e-9) * scores.sum().clip(0, 1)
        yield dict(zip(labels, scaled.tolist(), strict=True))


@cache
def _harm_model() -> tuple[list[str], NDArray[Any], NDArray[Any]]:
    """Kernel ridge regression on the examples. A sentence that is like none of them scores near 0."""
    import numpy as np

    examples = json.loads(resources.files(__package__).joinpath("harms.json").read_bytes())["examples"]
    labels = [label for label in examples if label != "harmless"]
    vectors = embed([sentence for some in examples.values() for sentence in some])
    truth = np.array([[label == each for each in labels] for label, some in examples.items() for _ in some], float)
    return labels, vectors, np.linalg.solve(_likeness(vectors, vectors) + _RIDGE * np.eye(len(vectors)), truth)


def _likeness(vectors: NDArray[Any], examples: NDArray[Any]) -> NDArray[Any]:
    import numpy as np

    return np.asarray(np.exp(_SHARPNESS * (vectors @ examples.T - 1)) - np.exp(-_SHARPNESS))


def embed(sentences: Sequence[str]) -> NDArray[Any]:
    return encoder.embed(list(map(plain, sentences)))
