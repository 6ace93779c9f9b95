"""The usual ways to arrange a team, each a short protocol table. Further keywords are `Team`'s."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

from endstop.core.errors import UsageError
from endstop.patterns.prompts import at_least
from endstop.teams.protocol import ALL, END, USER, Edge
from endstop.teams.roles import names
from endstop.teams.settings import Member, as_roles
from endstop.teams.team import Team

_ANSWER = "Give the final answer to the team's task."
_PROPOSE = "Propose your answer to the team's task."
_OBJECT = "Name another's proposal, and give your best objection to it."
_FAULT = "The latest proposal is wrong, or misses something that the task asks for. Say what."
_SOUND = "The latest proposal is right and does the task, even if you would have put it otherwise. Say why."

_EXCHANGE = [("dissent", "dissent"), ("rebut", "rebut"), ("revise", "propose")]  # each step of a debate, with its act
_DEBATING: dict[str, dict[str, Any]] = {
    "propose": {"hint": _PROPOSE},
    "dissent": {"hint": _OBJECT, "picks": "propose", "own": False},
    "rebut": {"hint": "Answer the objections to your proposal. Concede those that are right.", "prose": True},
    "revise": {"hint": "Give your answer to the team's task again, whole, and mended where it was wrong."},
}


def supervised(supervisor: Member, workers: Sequence[Member], *, limit: int = 8, **options: Any) -> Team:
    """A star: workers hear only from the supervisor, who may set several to work at once.

    A worker whose pattern is a team makes it a hierarchy.
    """
    roles = as_roles([supervisor, *as_roles(workers, 1, "The workers")], 2, "A supervisor and its workers")
    boss, row, table = roles[0].name, partial(Edge, limit=limit), []
    for worker in roles[1:]:
        name, about = worker.name, worker.instructions.partition("\n")[0]
        hint = f"Tell {name} what to do next." + (f" Its role: {about}" if about else "")
        table += [
            row("direct", boss, "assign", name, f"work:{name}", hint=hint, proposal=True, parallel=True, prose=True),
            row(f"work:{name}", name, "report", boss, "direct", hint="Do your assignment, and say what came of it."),
        ]
    table += [row("direct", boss, "answer", USER, END, hint=_ANSWER)]
    return Team(roles, table, supervisor=boss, **options)


def assembly_line(stations: Sequence[Member], **options: Any) -> Team:
    """A team in which each station works once, on what the one before it delivered."""
    roles = as_roles(stations, 2, "The stations")
    line, hint = [role.name for role in roles], "Do your part of the task, and pass on what the next member needs."
    table = [Edge(name, name, "deliver", following, following, hint=hint) for name, following in pairwise(line)]
    return Team(roles, [*table, Edge(line[-1], line[-1], "answer", USER, END, hint=_ANSWER)], **options)


def hand_off(members: Sequence[Member], *, limit: int = 2, **options: Any) -> Team:
    """A team whose members pass the task on.

    The first member has the task. Whoever has it answers, or hands it with the whole conversation to another.

    Whoever answered has the user's next turn too, unless `lasting` is off.
    """
    roles, row, table = as_roles(members, 2, "The members"), partial(Edge, limit=limit, public=True, prose=True), []
    for name in (role.name for role in roles):
        table += [Edge(name, name, "answer", USER, END, hint=_ANSWER)]
        for other in (role for role in roles if role.name != name):
            hint = f"Hand the task over. Its role: {other.instructions}".partition("\n")[0]
            table += [row(name, name, "hand_off", other.name, other.name, hint=hint)]
    return Team(roles, table, **{"lasting": True, **options})


def peer_review(author: Member, critics: Sequence[Member], *, limit: int = 4, **options: Any) -> Team:
    """A team of an author and critics.

    The author revises until no critic objects. A critique must cite its evidence.
    """
    roles = as_roles([author, *as_roles(critics, 1, "The critics")], 2, "An author and its critics")
    row = partial(Edge, limit=limit)
    table = [row("propose", author.name, "propose", ALL, "review", hint=_PROPOSE, proposal=True)]
    table += [row("review", it.name, "critique", ALL, "propose", hint=_FAULT, evidence=True) for it in critics]
    table += [row("review", it.name, "accept", ALL, END, hint=_SOUND, picks="propose") for it in critics]
    return Team(roles, table, **options)


def debate(debaters: Sequence[Member], referee: Member, *, revisions: int = 1, **options: Any) -> Team:
    """A team of debaters and a referee.

    Proposals are made unseen and shown unsigned. The referee picks one of the last, or rejects them all.

    In between, each debater objects to another's, rebuts the objections to its own, and revises it, `revisions` times.
    With 0 there are only the objections.
    """
    at_least(0, revisions=revisions)
    roles = as_roles([*as_roles(debaters, 2, "The debaters"), referee], 3, "Debaters and their referee")
    steps = [("propose", "propose"), *(_EXCHANGE * revisions or _EXCHANGE[:1])]
    phases = [f"{step}:{(at + 2) // 3}" if at > 3 else step for at, (step, _) in enumerate(steps)]
    table = [
        Edge(phase, role.name, act, ALL, following, blind=True, **_DEBATING[step])
        for (step, act), (phase, following) in zip(steps, pairwise([*phases, "judge"]), strict=True)
        for role in roles[:-1]
    ]
    judge = partial(Edge, "judge", referee.name, to=USER, then=END)
    table += [judge("verdict", hint="Pick the best proposal, if it is right. Say why.", picks="propose", evidence=True)]
    table += [judge("reject", hint="No proposal is right. Say why.", rejects=True)]
    return Team(roles, table, **options)


def consensus(voters: Sequence[Member], *, ballots: int = 2, **options: Any) -> Team:
    """A team that votes.

    All propose and all vote, until `arbitration` elects a proposal. A voter that fails counts as abstaining.
    """
    roles = as_roles(voters, 2, "The voters")
    row, vote = partial(Edge, limit=ballots, blind=True, optional=True), "Vote for the best proposal."
    table = [row("propose", it.name, "propose", ALL, "vote", hint=_PROPOSE) for it in roles]
    table += [row("vote", it.name, "vote", ALL, END, hint=vote, picks="propose", otherwise="propose") for it in roles]
    return Team(roles, table, **options)


def role_play(
    instructor: Member, assistant: Member, *, specifier: Member | None = None, limit: int = 6, **options: Any
) -> Team:
    """CAMEL (Li et al., 2023). The table has no row by which the two could swap roles."""
    roles = as_roles([*([specifier] if specifier else []), instructor, assistant], 2, "The players")
    lead, helper, row = instructor.name, assistant.name, partial(Edge, limit=limit)
    specify, instruct = "Restate the task so that it is specific.", f"Give {helper} one instruction."
    table = [row("specify", specifier.name, "specify", ALL, "instruct", hint=specify)] if specifier else []
    table += [
        row("instruct", lead, "instruct", helper, "solve", hint=instruct, proposal=True, prose=True),
        row("solve", helper, "solve", lead, "instruct", hint="Carry out the instruction. Give no instruction."),
        row("instruct", lead, "accept", USER, END, hint="The latest solution completes the task.", picks="solve"),
    ]
    return Team(roles, table, **options)


def conversation_graph(
    members: Sequence[Member], graph: Mapping[str, Sequence[str]], *, limit: int = 4, **options: Any
) -> Team:
    """A group chat as in AutoGen (Wu et al., 2023). `graph` gives who may follow each speaker, or `END`.

    Its first key speaks first, and everyone reads everything.
    """
    if not isinstance(graph, Mapping):
        raise UsageError(
            f"`graph` maps each speaker to those who may follow, as in {{'a': ['b', END]}}, not {graph!r}."
        )
    row = partial(Edge, limit=limit, public=True)
    followers = {name: names(following, f"Who follows {name}") for name, following in graph.items()}
    closing = {name: ", to give the final answer" for name, following in followers.items() if END in following}
    table = [
        row(name, name, "answer", USER, END, hint=_ANSWER)
        if to == END
        else row(name, name, "say", to, to, hint=f"Say your part, and let {to} speak next{closing.get(to, '')}.")
        for name, following in followers.items()
        for to in following
    ]
    return Team(as_roles(members, 1, "The members"), table, **options)
