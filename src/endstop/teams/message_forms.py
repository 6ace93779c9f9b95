"""The form of a member's message: the keys that its turn calls for, their schema, and the checks on a reply."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from endstop.core.codec import Json, as_text, dumps, jsonable
from endstop.core.reply_parsing import UnreadableReply, read_json
from endstop.patterns.prompts import BadReply, read_typed, schema_of
from endstop.teams.messages import Attempt, Post
from endstop.teams.protocol import Edge
from endstop.teams.roles import Role

MAX_PAYLOAD_CHARS = 100_000

Sent = tuple[Edge, Post]

_KEYS = ("act", "payload", "also", "evidence", "decision", "confidence", "facts")


@dataclass(frozen=True)
class Cue:
    """All that a member is told for one turn.

    `rows` index the protocol, and `seen` are ids of messages. `states` are the facts that the member may state.

    `owes` are those that it must, and `choices` gives the ids that a decision may name for each act that is picked.
    `recalled` are the ids of its own earlier calls that it is shown.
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
    recalled: tuple[str, ...] = ()


def as_type(given: Json, kind: Any) -> Json:
    """A value of type `kind`, or a reply that gives one, as JSON. Raises `ValueError` for anything else."""
    return jsonable(read_typed(as_text(given), kind))


def is_typed(role: Role, edge: Edge) -> bool:
    """Whether the role's payload on this row is a value of its output type."""
    return role.output is not None and not (edge.prose or edge.picks or edge.rejects)


class Form:
    """The shape that a member's message must have in one turn.

    `edges` are the rows that are open to the member, by their moves.
    """

    def __init__(self, role: Role, cue: Cue, edges: Mapping[str, Edge]) -> None:
        self._role, self._cue, self._edges = role, cue, edges
        self._typed = [move for move, edge in edges.items() if is_typed(role, edge)]
        self._parallel = [move for move, edge in edges.items() if edge.parallel]
        self.is_typed = bool(self._typed)
        self.output = schema_of(role.output) if self._typed else {}
        fields = self._fields([])
        self.described = " ".join(f'In "{key}", {text}.' for key, (text, _) in fields.items())
        # With nothing to choose, any text is a message. A typed value leaves no room for facts.
        self.is_plain = not cue.owes and fields.keys() <= ({"payload"} if self._typed else {"payload", "facts"})

    def schema(self, calls: Sequence[Attempt]) -> dict[str, Json]:
        fields = self._fields(calls)
        required = [key for key in fields if key != "also" and (key != "facts" or self._cue.owes)]
        definitions = {"$defs": self.output["$defs"]} if "$defs" in self.output else {}
        return _object({key: shape for key, (_, shape) in fields.items()}, required) | definitions

    def _citable(self, calls: Sequence[Attempt]) -> dict[str, str]:
        facts = {name: f"fact:{name}" for name in self._cue.board}
        own = {call.tool: f"call:{call.id}" for call in calls if not call.failed}
        return facts | own | {id: id for id in self._cue.seen}

    def _fields(self, calls: Sequence[Attempt]) -> dict[str, tuple[str, Json]]:
        """The keys that this message needs, each with its description and its schema."""
        cue, edges, chars = self._cue, self._edges.values(), self._role.chars
        fields: dict[str, tuple[str, Json]] = {}
        text = {"type": "string"} | ({"maxLength": chars} if chars else {})
        if len(edges) > 1:
            # A model that must name its verdict first picks one unchecked, and then makes up the reason.
            if not self._typed and all(edge.picks or edge.evidence or edge.rejects for edge in edges):
                fields["payload"] = "say briefly what is right or wrong, before you choose", text
            fields["act"] = f"name one of {', '.join(self._edges)}", {"type": "string", "enum": list(self._edges)}
        fields.setdefault("payload", self._payload_field(text))
        if len(self._parallel) > 1:
            one = _object({"act": {"type": "string", "enum": self._parallel}, "payload": fields["payload"][1]})
            about = f"you may list more of {', '.join(self._parallel)}, each with an act and a payload, to run at once"
            fields["also"] = about, {"type": "array", "items": one, "maxItems": len(self._parallel) - 1}
        if choices := list(dict.fromkeys(id for edge in edges if edge.picks for id in cue.choices[edge.picks])):
            about = f"give the id of the message that you mean, one of {', '.join(choices)}"
            fields["decision"] = about, {"enum": choices}
        if any(edge.evidence for edge in edges):
            cited = {"enum": citable} if (citable := list(self._citable(calls))) else {"type": "string"}
            listed = {"type": "array", "items": cited, "minItems": 1, "maxItems": 4}
            fields["evidence"] = "list message ids, facts on the board, or tools that you called", listed
        if cue.confidence:
            fields["confidence"] = "say how sure you are, from 0 to 1", {"type": "number", "minimum": 0, "maximum": 1}
        if cue.states:
            about = f"give an object that states {', '.join(cue.states)} for the board"
            fields["facts"] = about, _object(dict.fromkeys(cue.states, text), list(cue.owes))
        return fields

    def _payload_field(self, text: Json) -> tuple[str, Json]:
        if not self._typed:
            return "write in your own words", text
        about, shape = f"give JSON that fits {dumps(self.output)}", dict(self.output)
        shape.pop("$defs", None)  # they go to the top of the message's schema, where references look
        if len(self._typed) == len(self._edges):
            return about, shape
        return f"for {', '.join(self._typed)} {about}, and otherwise write in your own words", {"anyOf": [shape, text]}

    def deliver(self, value: Json) -> list[Sent]:
        """The message of a plain turn, whose payload is `value`."""
        try:
            return [self._message({"payload": value}, [])]
        except ValueError as error:
            raise BadReply(str(error)) from None

    def read(self, text: str, calls: Sequence[Attempt]) -> list[Sent]:
        """The message in a reply.

        Raises `ValueError`, for the model to read, if this is no message that the member may send.
        """
        sent = self._parsed(text)
        if unknown := [key for key in sent if key not in _KEYS]:
            raise ValueError(f"A message has no key {unknown[0]!r}. Its sender and its status are not yours to give.")
        first, also = self._message(sent, calls), sent.get("also") or []
        items = also if isinstance(also, list) else [None]
        if not all(isinstance(each, dict) and each.keys() == {"act", "payload"} for each in items):
            raise ValueError('"also" must be a list of objects, each with an act and a payload.')
        messages = [first, *(self._message(sent | each, calls) for each in also)]
        moves = [edge.move for edge, _ in messages]
        if also and (len(set(moves)) < len(moves) or not set(moves) <= set(self._parallel)):
            raise ValueError(f"Only these can be sent together, each once: {', '.join(self._parallel) or 'none'}.")
        return messages

    def _parsed(self, text: str) -> dict[str, Json]:
        problem = ""
        try:
            if isinstance(sent := read_json(text, {"type": "object"}), dict) and "payload" in sent:
                return sent
        except UnreadableReply as error:
            problem = f" {error}"
        if self.is_plain and not (problem and '"payload"' in text):  # a broken message is not passed on as text
            return {"payload": text}
        raise ValueError(f"That is not a message.{problem} Reply with one JSON object. {self.described}\n")

    def _message(self, sent: dict[str, Json], calls: Sequence[Attempt]) -> Sent:
        cue, role, edge = self._cue, self._role, self._edge(sent.get("act"))
        if is_typed(role, edge):
            payload = dumps(as_type(sent["payload"], role.output))
        else:
            payload = "" if sent["payload"] is None else as_text(sent["payload"]).strip()
        longest = role.chars or MAX_PAYLOAD_CHARS
        if not 0 < len(payload) <= longest:
            raise ValueError(f"The payload has {len(payload)} characters. It must have from 1 to {longest}.")
        decision, confidence, facts = sent.get("decision", ""), sent.get("confidence"), sent.get("facts") or {}
        if edge.picks and decision not in (choices := cue.choices[edge.picks]):
            raise ValueError(f"The decision must be one of: {', '.join(choices)}.")
        if (cue.confidence or confidence is not None) and not (
            isinstance(confidence, int | float) and confidence is not True and 0 <= confidence <= 1
        ):
            raise ValueError("The confidence must be a number from 0 to 1.")
        if not (isinstance(facts, dict) and set(cue.owes) <= facts.keys() <= set(cue.states)):
            may, must = (", ".join(each) or "none" for each in (cue.states, cue.owes))
            raise ValueError(f"The facts that you may state are: {may}. Those that you must: {must}.")
        evidence = self._evidence(edge, sent.get("evidence") or [], calls)
        post = Post("", role.name, edge.act, edge.to, payload, evidence, decision if edge.picks else "")
        return edge, replace(post, confidence=confidence, facts=facts, public=edge.public, blind=edge.blind)

    def _edge(self, act: Json) -> Edge:
        fitting = [edge for edge in self._edges.values() if act in (edge.move, edge.act, None)]
        if len(fitting) != 1:
            raise ValueError(f"The act {dumps(act)[:80]} is not open to you. Choose one of: {', '.join(self._edges)}.")
        return fitting[0]

    def _evidence(self, edge: Edge, cited: Json, calls: Sequence[Attempt]) -> tuple[str, ...]:
        known = self._citable(calls)
        is_real = isinstance(cited, list) and all(isinstance(each, str) and each in known for each in cited)
        if not is_real or (edge.evidence and not cited):
            raise ValueError(f"The evidence must be a list drawn from: {', '.join(known) or '(nothing yet)'}.")
        return tuple(dict.fromkeys(known[each] for each in cited))


def _object(properties: dict[str, Json], required: list[str] | None = None) -> dict[str, Json]:
    """The schema of an object with no other keys. By default all are required."""
    required = list(properties) if required is None else required
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
