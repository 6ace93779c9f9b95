"""One run's spans, woven into one trace in which each call appears once.

The same call may show in a model's reply, in a tool's span, in the spans that wrap those, and in every later prompt.
A reply or a tool's span is evidence of a new call. A prompt is history, and adds only what nothing else has shown.
"""

import re
from collections import Counter, deque
from collections.abc import Callable, Iterator
from datetime import UTC, datetime

from endstop.core.codec import Json, jsonable
from endstop.traces.building import Builder, arguments
from endstop.traces.formats.chats import outcome_label
from endstop.traces.formats.messages import add_message
from endstop.traces.formats.spans import Span
from endstop.traces.trace import RecordedCall, Result, Step, Trace

_MAX_ANCESTORS = 200  # parents can form a cycle


def as_trace(messages: list[Json]) -> Trace:
    builder = Builder(Trace(""))
    for message in messages:
        add_message(builder, message)
    return builder.trace


def weave(spans: list[Span], source: str) -> Trace:
    opening = min(spans, key=lambda span: span.start)
    trace = Trace(opening.trace or source, source, opening.format, time=_time(opening.start))
    for span in spans:
        trace.metadata.update(span.metadata)
        trace.tools.update(span.offered)
        trace.instructions = trace.instructions or span.instructions
        trace.model = trace.model or span.model
    trace.succeeded = outcome_label(trace.metadata)
    tree, loom = _Tree(spans), _Loom(trace)
    moments: list[tuple[float, int, Callable[[Span, str], None], Span]] = []
    for span in tree.speaking():
        moments.append((span.start, 2, loom.add_exchange, span))
    for span in tree.tools():
        moments += [(span.start, 0, loom.start_tool, span), (span.end, 1, loom.end_tool, span)]
    # The sort is stable, so spans without times stay in the file's order.
    for _, _, add, span in sorted(moments, key=lambda moment: moment[:2] if moment[0] else (0, 0)):
        add(span, tree.agent(span))
    if len({step.agent for step in trace.steps} - {""}) == 1:  # outside a team, the actor has no name
        for step in trace.steps:
            step.agent = ""
    return loom.builder.done()


def _time(seconds: float) -> datetime | None:
    return datetime.fromtimestamp(seconds, UTC) if seconds else None


def _words(name: str) -> str:
    return f" {re.sub('[^a-z0-9]+', ' ', name.lower()).strip()} "


def _wraps(outer: Span, inner: Span) -> bool:
    """Whether two nested spans are one call, as `weather.run` round `weather` is."""
    one, other = _words(outer.tool), _words(inner.tool)
    respelled = one in (other, f"{other}run ") or other == f"{one}run "
    return outer.kind == "tool" and (outer.tool == inner.tool or (respelled and outer.args == inner.args))


def _is_alias(span: Span, args: Json, made: RecordedCall) -> bool:
    """Whether a span ran this unanswered call under another name, such as `get_weather.run` or `Get Weather`."""
    name, tool = _words(span.tool), _words(made.tool)
    if made.result or (span.call_id and made.id):
        return not made.result and span.call_id == made.id
    return name == tool or (tool in name and made.args == args)


class _Tree:
    def __init__(self, spans: list[Span]) -> None:
        self._spans = {(span.trace, span.id): span for span in spans}  # an exporter that retries repeats spans

    def _ancestors(self, span: Span) -> Iterator[Span]:
        for _ in range(min(len(self._spans), _MAX_ANCESTORS)):
            if (parent := self._spans.get((span.trace, span.parent))) is None or parent is span:
                return
            yield (span := parent)

    def agent(self, span: Span) -> str:
        return span.agent or next((above.agent for above in self._ancestors(span) if above.agent), "")

    def speaking(self) -> list[Span]:
        """The innermost spans of model calls or, if none holds messages, any that do."""
        having = [span for span in self._spans.values() if span.kind != "tool" and (span.inputs or span.outputs)]
        models = [span for span in having if span.kind == "model"]
        wrappers = set()
        for span in models:
            for above in self._ancestors(span) if span.outputs else ():
                if above.kind in ("tool", "agent"):
                    break
                wrappers.add(id(above))
        return [span for span in models if id(span) not in wrappers] or having

    def tools(self) -> Iterator[Span]:
        """The spans of tools, less those that a second tracer opened inside or beside the first one's."""
        latest: dict[tuple[str, str, str], Span] = {}
        for span in self._spans.values():
            if span.kind == "tool":
                above = next((above for above in self._ancestors(span) if above.kind != "other"), None)
                key = span.trace, span.tool, span.call_id
                twin = latest.get(key) if span.call_id else None
                overlaps = twin and twin.start < span.end and span.start < twin.end and twin.args == span.args
                if not overlaps and not (above and _wraps(above, span)):
                    latest[key] = span
                    yield span


class _Loom:
    def __init__(self, trace: Trace) -> None:
        self.builder = Builder(trace)
        self._texts: Counter[tuple[str, str]] = Counter()
        self._by_tool: dict[str, list[RecordedCall]] = {}
        self._by_id: dict[str, list[RecordedCall]] = {}
        self._replies: dict[int, Span] = {}  # the span whose reply held each call, by the call's identity
        self._run: set[int] = set()  # the calls that a tool's span accounts for
        self._unquoted: dict[int, RecordedCall] = {}  # the calls that nothing but a tool's span has shown
        self._latest: deque[RecordedCall] = deque(maxlen=100)
        self._running: dict[int, RecordedCall] = {}

    def _find(self, tool: str, args: Json, call_id: str, free: Callable[[RecordedCall], bool]) -> RecordedCall | None:
        """A known call with this id or, failing that, with these arguments."""
        same_id = [made for made in self._by_id.get(call_id, ()) if made.tool == tool and free(made)]
        if same_id:
            return next((made for made in same_id if made.args == args), same_id[0])
        return next((made for made in self._by_tool.get(tool, ()) if made.args == args and free(made)), None)

    def _add_call(self, tool: str, args: Json, call_id: str) -> RecordedCall:
        made = self.builder.call(tool, args, call_id)
        self._by_tool.setdefault(tool, []).append(made)
        if call_id:
            self._by_id.setdefault(call_id, []).append(made)
        return made

    def add_exchange(self, span: Span, agent: str) -> None:
        is_model = span.kind == "model"
        self._add_history(as_trace(span.inputs), span, agent)
        if not is_model:
            return self._add_history(as_trace(span.outputs), span, agent)
        reply = as_trace(span.outputs)
        for step in reply.steps:
            new = [made for made in step.calls if not self._is_echo(made, span)]
            if new or not (step.calls or step.results):
                self._add_step(step, agent, span.end)
                for made in new:
                    added = self._add_call(made.tool, made.malformed or made.args, made.id)
                    self._replies[id(added)] = span
                    self._latest.append(added)
                    if made.result:
                        self.builder.answer(added, made.result.value, made.result.error)
        return None

    def _is_echo(self, made: RecordedCall, span: Span) -> bool:
        """Whether another tracer has shown this reply, or the span of its tool began in the same tick."""
        for known in self._by_id.get(made.id, ()):
            other = self._replies.get(id(known))
            if (known.tool, known.args) == (made.tool, made.args) and other is not span:
                if other is None and id(known) in self._run and known.time == _time(span.start):
                    self._replies[id(known)] = span
                    return True
                if other and span.start < other.end:
                    return True
        return False

    def _add_step(self, step: Step, agent: str, seconds: float) -> None:
        self._texts[step.role, step.text] += 1
        speaker = step.agent or (agent if step.role == "assistant" else "")
        self.builder.step(step.role, step.text, speaker, step.time or _time(seconds))

    def _add_history(self, prompt: Trace, span: Span, agent: str) -> None:
        self.builder.trace.instructions = self.builder.trace.instructions or prompt.instructions
        seen: Counter[tuple[str, str]] = Counter()
        used: set[int] = set()
        owners: dict[int, RecordedCall] = {}
        for step in prompt.steps:
            added = False
            if not step.calls and not step.results:
                seen[key := (step.role, step.text)] += 1
                if seen[key] > self._texts[key]:
                    self._add_step(step, agent, span.start)
            for made in step.calls:
                known = self._find(made.tool, made.args, made.id, lambda known: id(known) not in used)
                if known is None and made.malformed:  # a tracer may cut long arguments short
                    known = next((each for each in self._by_tool.get(made.tool, ()) if id(each) not in used), None)
                if (known := known or self._first_quoted(made)) is None:
                    if not added:
                        self._add_step(step, agent, span.start)
                    known, added = self._add_call(made.tool, made.malformed or made.args, made.id), True
                used.add(id(known))
                self._unquoted.pop(id(known), None)
                owners[id(made.result)] = known
            for result in step.results:
                owner = owners.get(id(result)) or self._awaiting(result)
                if owner and owner.result is None:
                    if not added:
                        self.builder.step("tool", step.text, "", _time(span.start))
                    self.builder.answer(owner, result.value, result.error)
                    added = True
                elif owner and owner.result and owner.result.value is None:  # its span did not capture the result
                    owner.result.value = result.value
                    self.builder.trace.steps[owner.result.step].text = result.text

    def _first_quoted(self, made: RecordedCall) -> RecordedCall | None:
        """The call that a prompt repeats, if its span left out the arguments or filled in their defaults."""
        for known in self._unquoted.values():
            fits = known.args.keys() <= {"input"} or all(known.args.get(k) == v for k, v in made.args.items())
            if known.tool == made.tool and fits and not (known.id and made.id):
                known.args = made.args
                return known
        return None

    def _awaiting(self, result: Result) -> RecordedCall | None:
        """The call for a result whose prompt does not repeat it, as when the provider keeps the history."""
        same = self._by_id.get(result.call_id, ())
        return next((made for made in same if made.result is None or made.result.value is None), None)

    def start_tool(self, span: Span, agent: str) -> None:
        def free(made: RecordedCall) -> bool:
            return id(made) not in self._run

        def same(made: RecordedCall) -> bool:
            return free(made) and (made.id == span.call_id or not (made.id and span.call_id))

        args, malformed = arguments(span.args)
        waiting = [made for made in self._by_tool.get(span.tool, ()) if free(made) and made.result is None]
        # A span may record the arguments with defaults filled in, or not at all.
        made = self._find(span.tool, args, span.call_id, lambda made: free(made) and made.result is None)
        made = made or (waiting[0] if waiting else self._find(span.tool, args, span.call_id, same))
        made = made or next((made for made in self._latest if free(made) and _is_alias(span, args, made)), None)
        if made is None:
            self.builder.step("assistant", "", agent, _time(span.start))
            made = self._add_call(span.tool, {"input": span.args} if malformed else args, span.call_id)
            self._unquoted[id(made)] = made
        made.time = _time(span.start) or made.time
        self._run.add(id(made))
        self._running[id(span)] = made

    def end_tool(self, span: Span, agent: str) -> None:
        made = self._running.pop(id(span))
        if made.result:
            made.result.error |= span.error
        else:
            step = self.builder.step("tool", "", "", _time(span.end))
            step.text = self.builder.answer(made, jsonable(span.result), span.error).text
