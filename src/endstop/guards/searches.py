"""From an entry of a policy's `guards` to the search that it asks for."""

from collections.abc import Iterator, Sequence

from endstop.core.codec import Json
from endstop.guards.finders import classifiers, grounding, personal_data, tokens, words
from endstop.guards.finders.text import Finder, Hit, Piece, in_plain
from endstop.guards.screen import Search
from endstop.kernel.run import Run
from endstop.policy.ir import Filter, covers


def search_for(entry: Filter, untrusted: Sequence[str] = ()) -> Search:
    """The search that an entry asks for. The results of the `untrusted` tools ground nothing."""
    match entry.kind:
        case "topics":
            return classifying(entry, classifiers.topics(entry.examples, entry.allow), classifiers.TOPIC_THRESHOLD)
        case "moderate":
            return classifying(entry, classifiers.named_classifier(entry.classifier), classifiers.HARM_THRESHOLD)
        case "grounded":
            return lambda run, shown: grounding.ungrounded(shown, _sources(run, entry, untrusted), entry.items)
        case "words":
            finders = [words.phrases(entry.items)]
        case "patterns":
            finders = list(map(words.pattern, entry.items))
        case "untrusted":
            finders = [tokens.control_tokens]
        case "find":
            own: dict[str, Finder] = {"secret": tokens.secrets, "control_token": tokens.control_tokens}
            finders = [own.get(kind) or in_plain(personal_data.personal(kind, entry.region)) for kind in entry.items]
    allowed = words.phrases(entry.allow) if entry.allow else None
    return lambda run, shown: [_hits(piece, finders, allowed) for piece in shown]


def classifying(entry: Filter, classifier: classifiers.Classifier, default: float) -> Search:
    return lambda run, shown: classifiers.flagged(shown, classifier, entry.items, entry.threshold or default)


def _hits(piece: Piece, finders: Sequence[Finder], allowed: Finder | None) -> list[Hit]:
    """The hits in a text, less any that lies wholly within an allowed phrase."""
    hits = [hit for find in finders for hit in find(piece)]
    if not (hits and allowed):
        return hits
    reach: dict[int, int] = {}
    for phrase in allowed(piece):
        reach.update((at, max(phrase.end, reach.get(at, 0))) for at in range(phrase.start, phrase.end))
    return [hit for hit in hits if reach.get(hit.start, 0) < hit.end]


def _sources(run: Run, entry: Filter, untrusted: Sequence[str]) -> Iterator[Json]:
    """The texts that can ground a value, none of which the model wrote.

    An error is no source either, since it often repeats an invented argument.
    """
    yield [list(entry.allow), dict(run.context), [message.text for message in run.said]]
    yield from (message.text for message in run.messages[:1] if message.role == "system")
    for call in reversed(run.calls):
        if call.result and call.result.ok and not any(covers(pattern, call.tool) for pattern in untrusted):
            yield call.result.value
