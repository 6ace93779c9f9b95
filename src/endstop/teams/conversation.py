"""Runs a team's conversation, phase by phase through its protocol table.

- Its state is rebuilt from the journal's results on every resume, like any pattern's.
- Only `_post` adds a message, and each is journalled as a node before anyone reads it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from endstop.core.codec import Json, as_text, loads
from endstop.core.messages import Message, Text
from endstop.core.outcome import Stop, Why
from endstop.kernel.run import Run
from endstop.patterns.prompts import aside, conclude
from endstop.teams import lessons
from endstop.teams.arbitration import arbitrate
from endstop.teams.blackboard import Board
from endstop.teams.members import Member, Spoken
from endstop.teams.message_forms import Cue, is_typed
from endstop.teams.messages import TOPIC, Post, has_unresolved_failure, quoted
from endstop.teams.protocol import ALL, END, OVERSIGHT, USER, Edge
from endstop.teams.settings import TeamSettings
from endstop.teams.stall_detection import Stalls
from endstop.teams.turn_watcher import distinct_scope, scope_id, watch_of
from endstop.teams.turns import PROMPTS


class Conversation:
    """One task, from the first message to the answer."""

    def __init__(self, team: TeamSettings, run: Run, task: str) -> None:
        self.team, self.run, self.task, self.say = team, distinct_scope(run), task, PROMPTS.replaced(team.prompts)
        self.outer = watch_of(self.run)
        self.members = {role.name: Member(self, role) for role in team.roles}
        self.posts: dict[str, Post] = {}
        self.board = Board(team.board)
        self._answer: Post | None = None
        self._values: dict[str, Json] = {}  # of the messages whose payloads are typed
        self._last_phase = ""
        self._lessons = lessons.Lessons()
        self._stalls = Stalls(team.oversight.repeats)
        self._sent: dict[Edge, list[float]] = defaultdict(list)
        self._instructions = "".join(each.text for each in aside(run).prompt("")[:-1])
        earlier = [each for each in run.prompt(task)[:-1] if each.role in ("user", "assistant") and each.text]
        self._earlier = "".join(f"\nEarlier, the {each.role} said: {quoted(each.text)}" for each in earlier)

    async def hold(self) -> Json:
        team, memory = self.team, self.team.oversight.memory
        await self.run.note("team", {"version": 1, "name": team.name, "arbitration": team.arbitration})
        if memory:
            self._lessons = await lessons.recall(self.run, memory, team.name)
        await self._post(Post("", USER, "task", ALL, self.task), self.outer.parents if self.outer else ())
        try:
            answer = await conclude(self.run, self.task, await self._run_rounds())
        except Stop:
            await self._keep_lessons(failed=True)
            raise
        if team.lasting:  # the next turn finds the phase in the conversation, where no model can write a source
            said = Text(as_text(answer) or "(no answer)", source=self._source(self._last_phase))
            self.run.keep(self.run.prompt(self.task) + [Message("assistant", (said,))])
        calls = [call for post in self.posts.values() for call in post.calls]
        await self._keep_lessons(failed=has_unresolved_failure(calls))
        return answer

    async def _run_rounds(self) -> Json:
        phases, rounds = [self._first_phase()], 0
        while phases != [END]:
            if rounds == self.team.rounds:
                raise Stop(Why.NO_ANSWER, f"The team reached no answer in {rounds} rounds.")
            phases, rounds = await self._round(phases), rounds + 1
        assert self._answer
        return self._value(self._answer)

    def _value(self, post: Post) -> Json:
        return self._values.get(post.id, post.payload)

    def _source(self, phase: str) -> str:
        return f"{self.team.name}:{phase}"

    def _first_phase(self) -> str:
        """The table's first or, in a lasting team, the one in which the latest earlier turn was answered."""
        phases = {self._source(edge.phase): edge.phase for edge in self.team.protocol if self.team.lasting}
        answers = (each for each in reversed(self.run.prompt(self.task)[:-1]) if each.role == "assistant")
        sources = (part.source for each in answers for part in each.parts if isinstance(part, Text))
        return next((phases[source] for source in sources if source in phases), self.team.protocol[0].phase)

    async def _round(self, phases: Sequence[str]) -> list[str]:
        """Hear everyone who speaks in these phases, and give the next ones."""
        speakers: dict[str, list[int]] = {}
        for name, rows in (each for phase in phases for each in self._speakers(phase).items()):
            speakers.setdefault(name, []).extend(rows)
        # Every cue is made before anyone speaks, so that none sees what another says in this round.
        turns = [self.members[name].speak(*self._cue(name, rows)) for name, rows in speakers.items()]
        spoken, also = [], []
        for each in await self.run.gather(*turns):
            spoken.append(await self._deliver(each))
            also += [await self._deliver(Spoken(edge, post, [], each.parents, {})) for edge, post in each.also]
        spoken = [await self._follow_up(each) for each in spoken] + also
        heard = [each for each in spoken if not each.failure or self._is_reported(each)]
        for each in spoken:
            if each.failure and not (self._is_reported(each) or (each.edge.optional and heard)):
                raise each.failure
        first = min((each.edge for each in heard), key=self.team.protocol.index)
        doubted = [each.post for each in heard if self.team.oversight.doubts(each.post.confidence)]
        if doubted:
            said = " ".join(f"{post.role} has confidence {post.confidence:g} in: {post.payload}" for post in doubted)
            await self.consult(Why.ESCALATED, said)
        if (following := first.then) == END:
            following = first.phase if doubted else await self._conclude(first, heard)
        if following != END:
            self._stalls.check([(each.edge, each.post) for each in heard], self.posts)
        at_once = [each.edge.then for each in heard if each.edge.parallel and first.parallel]
        return list(dict.fromkeys(at_once)) or [following]

    def _is_reported(self, spoken: Spoken) -> bool:
        """Whether a failed turn can go to the supervisor in place of the message, for it to reassign the work."""
        following = {edge.sender for edge in self.team.protocol if edge.phase == spoken.edge.then}
        return self.members[spoken.post.role].is_worker and following == {self.team.supervisor}

    def _speakers(self, phase: str) -> dict[str, list[int]]:
        """The open rows of each sender. Nobody that a phase counts on can be passed over."""
        rows = [(row, edge) for row, edge in enumerate(self.team.protocol) if edge.phase == phase]
        closed = {row: self._why_closed(edge) for row, edge in rows}
        speakers: dict[str, list[int]] = {}
        for row, edge in rows:
            if not closed[row]:
                speakers.setdefault(edge.sender, []).append(row)
        if not speakers or any(edge.sender not in speakers and not edge.optional for _, edge in rows):
            reasons = " ".join(f"{edge}: {closed[row]}." for row, edge in rows if edge.sender not in speakers)
            raise Stop(Why.DEADLOCK, f"The team cannot get past the phase {phase!r}. {reasons}")
        return speakers

    def _is_spent(self, edge: Edge) -> bool:
        return edge.per is None and len(self._sent[edge]) >= edge.limit

    def _is_dead_end(self, edge: Edge) -> bool:
        """Whether every row of the next phase is spent. The row stays open, or an objection would have to give way."""
        return edge.then != END and all(self._is_spent(it) for it in self.team.protocol if it.phase == edge.then)

    def _why_closed(self, edge: Edge) -> str:
        if self._is_spent(edge):
            return f"its limit of {edge.limit} is spent"
        for member in (self.members[name] for name in (edge.sender, edge.to) if name in self.members):
            if member.retired:
                return f"{member.role.name} has failed"
            if missing := self.board.missing(member.role.needs):
                return f"{member.role.name} waits for {', '.join(missing)}"
        if edge.picks and not self._choices(edge):
            return f"there is no {edge.picks!r} to pick"
        if edge.answers and (owed := self._missing_required_facts(but=edge.sender)):  # it may yet give its own
            return f"the answer waits for {owed}"
        return ""

    def _missing_required_facts(self, but: str = "") -> str:
        return ", ".join(self.board.missing(it.name for it in self.board.facts if it.required and it.owner != but))

    def _choices(self, edge: Edge) -> list[str]:
        """The latest message of each role with the act that is picked."""
        latest = {
            post.role: post for post in self.posts.values() if post.act == edge.picks and post.reaches(edge.sender)
        }
        return [post.id for role, post in latest.items() if role != USER and (edge.own or role != edge.sender)]

    def _owed_facts(self, name: str) -> list[str]:
        """The facts that this role could have put on the board by now, should have, and has not."""
        due = (fact for fact in self.board.owned(name) if not self.board.missing(fact.needs))
        return self.board.missing(fact.name for fact in due if fact.required or fact.name in self._lessons.omissions)

    def _cue(self, name: str, rows: Sequence[int], owes: Sequence[str] = ()) -> tuple[Cue, tuple[str, ...]]:
        """What a member is told, and the nodes that its message will follow."""
        member, table, posts = self.members[name], self.team.protocol, list(self.posts.values())
        choices = {table[row].picks: self._choices(table[row]) for row in rows if table[row].picks}
        fresh = [post.id for post in posts[member.read :] if post.reaches(name)]
        history = [post.id for post in posts[1:] if post.reaches(name)]
        kept = {
            *history[-(member.role.window or len(history)) :],
            *fresh,
            *(id for ids in choices.values() for id in ids),
        }
        advice = [f"A lesson from an earlier run: {text}" for role, text in self._lessons.fixes if role == name]
        if asked := [fact for fact in self._owed_facts(name) if fact in self._lessons.omissions]:
            advice.append(f"Earlier runs failed after this was left out, so be sure to give it: {', '.join(asked)}.")
        own = (edge for edge in table if (edge.phase, edge.sender) == (table[rows[0]].phase, name))
        advice += [f"You cannot use {edge.move} now: {why}." for edge in own if (why := self._why_closed(edge))]
        dead_ends = (table[row].move for row in rows if len(rows) > 1 and self._is_dead_end(table[row]))
        advice += [f"Nobody can reply to {move} now, so it would leave the task with no answer." for move in dead_ends]
        states = tuple(fact.name for fact in self.board.owned(name) if not fact.tool)
        cue = Cue(
            self.task + self._earlier,
            self._instructions,
            tuple(rows),
            tuple(id for id in history if id in kept),
            choices,
            dict(self.board.values),
            states,
            tuple(fact for fact in owes if fact in states),
            tuple(advice),
            self.team.oversight.confidence is not None,
        )
        member.read = len(posts)
        return cue, tuple(map(self._node, fresh or [member.last]))

    def _node(self, id: str) -> str:
        return f"{scope_id(self.run)}:{id}"

    async def _post(self, post: Post, parents: Sequence[str], record: dict[str, Json] | None = None) -> Post:
        post = replace(post, id=f"m{len(self.posts)}")
        self.posts[post.id] = post
        await self.run.note(TOPIC, post.node(scope_id(self.run), parents) | (record or {}))
        return post

    async def _deliver(self, spoken: Spoken) -> Spoken:
        edge, before = spoken.edge, dict(self.board.values)
        await self._throttle(edge)
        post = await self._post(spoken.post, spoken.parents, spoken.record)
        self.members[post.role].last = post.id
        self.board.update(post.role, spoken.calls, post.facts)
        if self.board.values != before:
            await self.run.note("board", {"version": 1, "after": self._node(post.id), "facts": self.board.values})
        if not spoken.failure and is_typed(self.members[post.role].role, edge):
            self._values[post.id] = loads(post.payload)
        if not spoken.failure and self._may_be_answer(edge):
            self.run.offer(self._value(post))
        return replace(spoken, post=post)

    def _may_be_answer(self, edge: Edge) -> bool:
        elected = {each.picks for each in self.team.protocol if each.picks and each.then == END}
        return edge.act in elected if elected else not (edge.proposal or edge.rejects)

    async def _throttle(self, edge: Edge) -> None:
        sent = self._sent[edge]
        now = (await self.run.now()).timestamp() if edge.per else 0.0
        if edge.per and len(sent) >= edge.limit and (free := sent[-edge.limit] + edge.per) > now:
            await self.run.sleep(free - now)
            now = (await self.run.now()).timestamp()
        sent.append(now)

    async def _follow_up(self, spoken: Spoken) -> Spoken:
        """A member that owes a fact is asked for it once, unless its status already tells why it is missing."""
        edge, post = spoken.edge, spoken.post
        missing = self._owed_facts(post.role)
        if not missing or spoken.failure or has_unresolved_failure(post.calls) or self._why_closed(edge):
            return spoken
        tools = {fact.name: fact.tool for fact in self.board.facts}
        wanted = ", ".join(f"{name} (call {tools[name]})" if tools[name] else name for name in missing)
        query = Post("", OVERSIGHT, "query", post.role, f"Your message leaves out: {wanted}. Give it now.")
        await self._post(query, [self._node(post.id)])
        cue = self._cue(post.role, [self.team.protocol.index(edge)], missing)
        return await self._deliver(await self.members[post.role].speak(*cue))

    async def _conclude(self, edge: Edge, heard: Sequence[Spoken]) -> str:
        """The next phase after a round that would end the conversation."""
        self._last_phase = edge.phase
        if edge.rejects:
            self.run.offer(None)  # what was rejected is no best answer so far
            said = next(each.post for each in heard if each.edge is edge)
            raise Stop(Why.ANSWER_REJECTED, f"{said.role} rejected every proposal: {said.payload}")
        if missing := self._missing_required_facts():
            raise Stop(Why.NO_ANSWER, f"The team's answer does not stand, since the board lacks {missing}.")
        if not edge.picks:
            self._answer = next(each.post for each in heard if each.edge is edge)
            return END
        votes = [each.post for each in heard if each.edge.answers and each.edge.picks]
        seats = len({each.sender for each in self.team.protocol if each.phase == edge.phase})
        ruling = arbitrate(self.team.arbitration, [self.posts[vote.decision] for vote in votes], seats)
        leader = ruling.leader
        self.run.offer(self._value(leader))
        text = f"{leader.id} is {'elected' if ruling.elected else 'not elected'} under {self.team.arbitration}."
        post = Post("", OVERSIGHT, "ruling", ALL, text, tuple(vote.id for vote in votes), leader.id, ruling.share)
        record = {"rule": self.team.arbitration, "tally": ruling.tally, "elected": ruling.elected}
        await self._post(post, [self._node(vote.id) for vote in votes], record)
        if ruling.elected and self.team.oversight.doubts(ruling.share):
            await self.consult(Why.ESCALATED, f"Only {ruling.share:.0%} of the team chose: {leader.payload}")
            return edge.otherwise or edge.phase
        if ruling.elected:
            self._answer = leader
            return END
        if all(self._why_closed(each) for each in self.team.protocol if each.phase == edge.otherwise):
            raise Stop(Why.NO_ANSWER, f"No proposal was elected under {self.team.arbitration}.")
        return edge.otherwise

    async def consult(self, why: Why, question: str) -> str:
        """A person's answer, which the whole team reads. Without one, the team stops with `why`."""
        latest = self._node(next(reversed(self.posts)))
        asked = await self._post(Post("", OVERSIGHT, "escalate", USER, question), [latest])
        answer = await self.team.oversight.consult(self.run, why, question)
        await self._post(Post("", USER, "clarify", ALL, answer), [self._node(asked.id)])
        self._stalls.forget()
        return answer

    async def _keep_lessons(self, *, failed: bool) -> None:
        if not (memory := self.team.oversight.memory):
            return
        await lessons.keep_fixes(self.run, memory, self.team.name, self.posts.values(), self._lessons)
        due = [fact.name for fact in self.board.facts if self.members[fact.owner].last]
        if due:
            omitted = self.board.missing(due)
            given = [name for name in due if name not in omitted]
            await lessons.keep_episode(self.run, memory, self.team.name, omitted=omitted, given=given, failed=failed)
