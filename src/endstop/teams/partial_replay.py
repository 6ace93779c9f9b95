"""Plays a part of a recorded conversation again, without the rest and without any tool."""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from endstop.core import events as ev
from endstop.core.codec import Json, jsonable, restore
from endstop.core.effects import Effect, ModelCall, Note, ToolCall
from endstop.core.errors import Diverged, UsageError, suggestion
from endstop.core.model import Reply
from endstop.core.note_graphs import Node, graphs
from endstop.core.results import ToolResult
from endstop.gate.ledger import is_guard_effect
from endstop.kernel.pattern_wrappers import innermost
from endstop.kernel.run import Pattern, Run
from endstop.kernel.scheduler import Request
from endstop.kernel.scope import Scope
from endstop.teams.earlier_calls import line
from endstop.teams.message_forms import Cue
from endstop.teams.messages import TOPIC, Attempt, Post, visible
from endstop.teams.roles import names
from endstop.teams.team import Team
from endstop.teams.turn_watcher import watched
from endstop.teams.turns import PROMPTS, Turn


def part(team: Team, entries: Iterable[ev.Entry], ids: Sequence[str], *, live: bool = False) -> Pattern:
    """A pattern that takes the turns behind the nodes `ids` again, and answers with their messages.

    Each turn reads the recorded messages before it, and gets the recorded results of its calls. It gets the recorded
    replies too, and raises `Diverged` if its prompt or its message now differs. With `live`, the role's model is
    asked instead, and later turns of the part read the new messages.
    """
    entries, ids = list(entries), names(ids, "`ids`")
    nodes = graphs(entries).get(TOPIC, {})
    spoken = [id for id, node in nodes.items() if "cue" in node.data]
    for id in ids:
        if id not in spoken:
            raise UsageError(f"No member sent a message {id!r} in this run. {suggestion(id, spoken)}")

    async def play(run: Run, task: str) -> Json:
        posts = {id: Post.from_node(node.data) for id, node in nodes.items()}
        played = [id for id in spoken if id in ids]
        for id in played:
            posts[id] = await _replay_turn(run, team, nodes[id], posts, _Record(entries, nodes[id].data["scope"], live))
        return [jsonable(posts[id]) for id in played]

    return play


async def _replay_turn(run: Run, team: Team, node: Node, posts: dict[str, Post], record: "_Record") -> Post:
    old, cue = posts[node.id], restore(Cue, node.data["cue"])
    team = _team_of(team, old.role) or team
    role = next((role for role in team.roles if role.name == old.role), None)
    if role is None or any(row >= len(team.protocol) or team.protocol[row].sender != old.role for row in cue.rows):
        raise Diverged(f"The team no longer has the role or the edges by which {old.role} sent {node.id}.")
    if role.members:
        raise UsageError(f"{node.id} is the answer of a nested team. Name messages of that team's own members.")
    seen = {id: posts[f"{node.id.rpartition(':')[0]}:{id}"] for id in cue.seen}
    turn = Turn(role, team.protocol, cue, seen, record.results(cue.recalled), PROMPTS.replaced(team.prompts))
    if not record.live and turn.digest != node.data["prompt"]:
        raise Diverged(f"The prompt of {role.name} for {node.id} has changed. To try the new one, pass live=True.")
    scope = run.scope(actor=role.name, tools=role.tools, model=role.model, budget=role.budget)
    (_, new), *_ = await turn.take(watched(scope, record), lambda: record.made(old))
    new = replace(new, id=old.id, calls=record.made(old), reported=old.reported)
    if not record.live and new != old:
        raise Diverged(f"{node.id} was recorded as {old!r}, and is now {new!r}.")
    await run.note(TOPIC, new.node(node.id.rpartition(":")[0], node.parents))
    return new


def _team_of(team: Team, name: str) -> Team | None:
    if any(role.name == name for role in team.roles):
        return team
    nested = (_team_of(inner, name) for role in team.roles if isinstance(inner := innermost(role.pattern), Team))
    return next(filter(None, nested), None)


class _Record:
    """The replies and results that one turn got, which stand in for its model and its tools."""

    def __init__(self, entries: Sequence[ev.Entry], scope: str, live: bool) -> None:
        events = [entry.event for entry in entries]
        ends = {event.id: event for event in events if isinstance(event, ev.Replied | ev.Returned)}
        begun = {
            event.id: event
            for event in events
            if isinstance(event, ev.Prompted | ev.Proposed) and scope in event.scopes and not is_guard_effect(event.id)
        }
        self.live, self._ends = live, ends
        self._proposed = {event.id: event for event in events if isinstance(event, ev.Proposed)}
        self.replies: deque[Reply] = deque()
        self.unused: list[tuple[ev.Proposed, ToolResult]] = []
        for id, event in begun.items():
            if isinstance(end := ends.get(id), ev.Replied):
                self.replies.append(end.reply)
            elif end and isinstance(event, ev.Proposed):
                self.unused.append((event, visible(end.result)))

    def results(self, ids: Sequence[str]) -> dict[str, str]:
        """The member's earlier calls, as it was shown them."""
        ended = [(self._proposed[id], end) for id in ids if isinstance(end := self._ends[id], ev.Returned)]
        return {call.id: line(call.tool, call.args, end.result) for call, end in ended}

    def made(self, old: Post) -> tuple[Attempt, ...]:
        """The recorded calls that the turn has made again."""
        skipped = {proposed.id for proposed, _ in self.unused} if self.live else ()
        return tuple(call for call in old.calls if call.id not in skipped)

    async def perform(self, effect: Effect, scope: Scope) -> Any:
        if isinstance(effect, ToolCall):
            return self._result(effect, scope.actor)
        if isinstance(effect, Note) or (self.live and isinstance(effect, ModelCall)):
            return await Request(effect, scope)
        if not isinstance(effect, ModelCall):
            raise UsageError(
                f"The pattern of {scope.actor} uses a {type(effect).__name__}, and a part holds only replies and "
                "tool results. Replay the whole run."
            )
        if not self.replies:
            raise Diverged(f"{scope.actor} now asks its model more often than it did in this turn.")
        return self.replies.popleft()

    async def seen(self, result: ToolResult) -> ToolResult:
        return result

    def _result(self, call: ToolCall, actor: str) -> ToolResult:
        for at, (proposed, result) in enumerate(self.unused):
            if (proposed.tool, proposed.args) == (call.tool, call.args):
                del self.unused[at]
                return replace(result, call_id=call.call_id)
        if not self.live:
            raise Diverged(f"{actor} now calls {call.tool} in a way that it did not in this turn.")
        return ToolResult(call.tool, "denied", reason="This is a replay, which has no such call.", call_id=call.call_id)
