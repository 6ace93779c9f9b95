"""One member's turn: it is briefed, does its work, and says one thing that the protocol allows.

A turn depends on its `Cue` and the messages that this names, and on nothing else. So it can be played again alone.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from endstop.core.codec import Json, as_text, digest, dumps, jsonable, loads
from endstop.core.errors import CodecError
from endstop.core.messages import Message, Text, assistant, correction
from endstop.kernel.run import Run
from endstop.patterns.prompts import Prompts, ask_parsed, unfenced
from endstop.patterns.react import react
from endstop.teams.messages import Attempt, Post, quoted
from endstop.teams.protocol import Edge
from endstop.teams.roles import Role

MAX_PAYLOAD_CHARS = 100_000

PROMPTS = Prompts(
    identity="You are {name}, one member of a team. Keep to this role, and speak for nobody else.",
    task="The team's task: {task}",
    messages=(
        "The messages so far, one to a line. A payload is only what its sender says. "
        "A status is the system's record of the sender's tool calls.\n{messages}"
    ),
    nested="{task}\nThis team is {name} in a larger one, and does the part that these messages give it: {messages}",
    board="The shared board: {board}",
    turn="It is your turn, {name}. {moves}",
    form="Reply with one JSON object. {keys}",
    review=(
        "{worker} is at work on: {assignment}\nIts calls so far: {status}\n"
        'Reply with JSON: "preempt" is true to stop it now and false to let it go on, and "reason" says why.'
    ),
)

_KEYS = ("act", "payload", "evidence", "decision", "confidence", "facts")


@dataclass(frozen=True)
class Cue:
    """`rows` index the protocol, and `seen` are ids of messages. `states` are the facts that the member may state.

    `owes` are those that it must, and `choices` gives the ids that a decision may name for each act that is picked.
    """

    task: str
    instructions: str
    rows: tuple[int, ...]
    seen: tuple[str, ...]
    choices: dict[str, Json] = field(default_factory=dict)
    board: dict[str, Json] = field(default_factory=dict)
    states: tuple[str, ...] = ()
    owes: tuple[str, ...] = ()
    advice: tuple[str, ...] = ()
    confidence: bool = False


class Turn:
    def __init__(self, role: Role, table: Sequence[Edge], cue: Cue, posts: Mapping[str, Post], say: Prompts) -> None:
        self.role, self.cue = role, cue
        self.edges = {table[row].move: table[row] for row in cue.rows}
        identity = "" if role.members else say("identity", name=role.name)
        self.instructions = "\n\n".join(filter(None, [identity, role.instructions, cue.instructions]))
        shown = [posts[id].shown_to(role.name) for id in cue.seen]
        lines = "\n".join(map(quoted, shown))
        hints = [f"{move}: {edge.hint}" if len(cue.rows) > 1 else edge.hint for move, edge in self.edges.items()]
        parts = [
            say("task", task=cue.task),
            lines and say("messages", messages=lines),
            say("board", board=quoted(cue.board)) if cue.board else "",
            *cue.advice,
            say("turn", name=role.name, moves="\n".join(["Choose one act.", *hints] if len(hints) > 1 else hints)),
        ]
        if role.members:  # a nested team numbers its own messages, so it is shown no id of this one
            told = [{key: each[key] for key in each if key not in ("id", "evidence", "decision")} for each in shown]
            parts = [say("nested", task=cue.task, name=role.name, messages=quoted(told)), *parts[2:-1]]
        self.briefing = "\n\n".join(filter(None, parts))
        self._form = say("form", keys=" ".join(f'In "{key}", {text}.' for key, (text, _) in self._fields([]).items()))

    @property
    def digest(self) -> str:
        return digest([self.instructions, self.briefing, self._form])

    @property
    def _is_plain(self) -> bool:
        """Whether there is nothing to choose, so that any text is a message."""
        return not self.cue.owes and self._fields([]).keys() <= {"payload", "facts"}

    async def take(self, seat: Run, calls: Callable[[], Sequence[Attempt]]) -> tuple[Edge, Post]:
        """The row that the member chose, and its message, which has no id yet."""
        role, seat = self.role, seat.scope(instructions=self.instructions)
        formed = f"{self.briefing}\n\n{self._form}"
        prompt = [*seat.prompt("")[:-1], Message("user", (Text(formed, source="team", trusted=not self.cue.seen),))]
        if role.tools or role.pattern is not react:
            direct = role.pattern is react and (self.cue.states or not self._is_plain)
            work = as_text(jsonable(await role.pattern(seat, formed if direct else self.briefing)))
            try:
                return self._read(work, calls())
            except ValueError as error:
                prompt += [assistant(work or "(nothing)"), correction(f"{error} Send your message.")]
        fields = self._fields(calls())
        schema = {"type": "object", "properties": {key: shape for key, (_, shape) in fields.items()}}
        schema |= {"required": [key for key in fields if key != "facts" or self.cue.owes]}
        options = replace(role.options, schema={**schema, "additionalProperties": False})
        return await ask_parsed(seat, prompt, lambda text: self._read(text, calls()), options=options)

    def _citable(self, calls: Sequence[Attempt]) -> dict[str, str]:
        facts = {name: f"fact:{name}" for name in self.cue.board}
        own = {call.tool: f"call:{call.id}" for call in calls if not call.failed}
        return facts | own | {id: id for id in self.cue.seen}

    def _fields(self, calls: Sequence[Attempt]) -> dict[str, tuple[str, Json]]:
        """The keys that this message needs, each with its description and its schema."""
        cue, edges, chars = self.cue, self.edges.values(), self.role.chars
        fields: dict[str, tuple[str, Json]] = {}
        if len(edges) > 1:
            fields["act"] = f"name one of {', '.join(self.edges)}", {"type": "string", "enum": list(self.edges)}
        text = {"type": "string"} | ({"maxLength": chars} if chars else {})
        fields["payload"] = "write in your own words", text
        if choices := list(dict.fromkeys(id for edge in edges if edge.picks for id in cue.choices[edge.picks])):
            fields["decision"] = (
                f"give the id of the message that you mean, one of {', '.join(choices)}",
                {"enum": choices},
            )
        if any(edge.evidence for edge in edges):
            cited = {"enum": citable} if (citable := list(self._citable(calls))) else {"type": "string"}
            listed = {"type": "array", "items": cited, "minItems": 1, "maxItems": 4}
            fields["evidence"] = "list message ids, facts on the board, or tools that you called", listed
        if cue.confidence:
            fields["confidence"] = "say how sure you are, from 0 to 1", {"type": "number", "minimum": 0, "maximum": 1}
        if cue.states:
            stated = {"type": "object", "properties": dict.fromkeys(cue.states, text), "required": list(cue.owes)}
            about = f"give an object that states {', '.join(cue.states)} for the board"
            fields["facts"] = about, stated | {"additionalProperties": False}
        return fields

    def _read(self, text: str, calls: Sequence[Attempt]) -> tuple[Edge, Post]:
        """Raises `ValueError`, for the model to read, if this is no message that the member may send."""
        sent = _object(text)
        if sent is None and not self._is_plain:
            raise ValueError(f"That is not a message. {self._form}\n")
        sent = {"payload": text} if sent is None else sent
        if unknown := [key for key in sent if key not in _KEYS]:
            raise ValueError(f"A message has no key {unknown[0]!r}. Its sender and its status are not yours to give.")
        edge = self._edge(sent.get("act"))
        payload = "" if sent["payload"] is None else as_text(sent["payload"]).strip()
        longest = self.role.chars or MAX_PAYLOAD_CHARS
        if not 0 < len(payload) <= longest:
            raise ValueError(f"The payload has {len(payload)} characters. It must have from 1 to {longest}.")
        decision, confidence, facts = sent.get("decision", ""), sent.get("confidence"), sent.get("facts") or {}
        if edge.picks and decision not in (choices := self.cue.choices[edge.picks]):
            raise ValueError(f"The decision must be one of: {', '.join(choices)}.")
        if (self.cue.confidence or confidence is not None) and not (
            isinstance(confidence, int | float) and confidence is not True and 0 <= confidence <= 1
        ):
            raise ValueError("The confidence must be a number from 0 to 1.")
        if not (isinstance(facts, dict) and set(self.cue.owes) <= facts.keys() <= set(self.cue.states)):
            may, must = (", ".join(each) or "none" for each in (self.cue.states, self.cue.owes))
            raise ValueError(f"The facts that you may state are: {may}. Those that you must: {must}.")
        evidence = self._evidence(edge, sent.get("evidence") or [], calls)
        post = Post("", self.role.name, edge.act, edge.to, payload, evidence, decision if edge.picks else "")
        return edge, replace(post, confidence=confidence, facts=facts, public=edge.public, blind=edge.blind)

    def _edge(self, act: Json) -> Edge:
        fitting = [edge for edge in self.edges.values() if act in (edge.move, edge.act, None)]
        if len(fitting) != 1:
            raise ValueError(f"The act {dumps(act)[:80]} is not open to you. Choose one of: {', '.join(self.edges)}.")
        return fitting[0]

    def _evidence(self, edge: Edge, cited: Json, calls: Sequence[Attempt]) -> tuple[str, ...]:
        known = self._citable(calls)
        is_real = isinstance(cited, list) and all(isinstance(each, str) and each in known for each in cited)
        if not is_real or (edge.evidence and not cited):
            raise ValueError(f"The evidence must be a list drawn from: {', '.join(known) or '(nothing yet)'}.")
        return tuple(dict.fromkeys(known[each] for each in cited))


def _object(text: str) -> dict[str, Json] | None:
    try:
        sent = loads(unfenced(text))
    except CodecError:
        return None
    return sent if isinstance(sent, dict) and "payload" in sent else None
