"""The usual ways to arrange a team, each a short protocol table. Further keywords are `Team`'s."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

from endstop.core.errors import UsageError
from endstop.teams.protocol import ALL, END, USER, Edge
from endstop.teams.roles import Role, names
from endstop.teams.team import Team, listed

_ANSWER = "Give the final answer to the team's task."
_PROPOSE = "Propose your answer to the team's task."


def supervised(supervisor: Role, workers: Sequence[Role], *, limit: int = 8, **options: Any) -> Team:
    """A star: workers hear only from the supervisor. A worker whose pattern is a team makes it a hierarchy."""
    roles = listed([supervisor, *listed(workers, 1, "The workers")], 2, "A supervisor and its workers")
    boss, row, table = supervisor.name, partial(Edge, limit=limit), []
    for worker in workers:
        name, about = worker.name, worker.instructions.partition("\n")[0]
        hint = f"Tell {name} what to do next." + (f" Its role: {about}" if about else "")
        table += [
            row("direct", boss, "assign", name, f"work:{name}", hint=hint, proposal=True),
            row(f"work:{name}", name, "report", boss, "direct", hint="Do your assignment, and say what came of it."),
        ]
    table += [row("direct", boss, "answer", USER, END, hint=_ANSWER)]
    return Team(roles, table, supervisor=boss, **options)


def assembly_line(stations: Sequence[Role], **options: Any) -> Team:
    """Each station works once, on what the one before it delivered."""
    line = [role.name for role in listed(stations, 2, "The stations")]
    hint = "Do your part of the task, and pass on what the next member needs."
    table = [Edge(name, name, "deliver", following, following, hint=hint) for name, following in pairwise(line)]
    return Team(stations, [*table, Edge(line[-1], line[-1], "answer", USER, END, hint=_ANSWER)], **options)


def hand_off(members: Sequence[Role], *, limit: int = 2, **options: Any) -> Team:
    """The first member has the task. Whoever has it answers, or hands it with the whole conversation to another."""
    table = []
    for name in (role.name for role in listed(members, 2, "The members")):
        table += [Edge(name, name, "answer", USER, END, hint=_ANSWER)]
        for other in (role for role in members if role.name != name):
            hint = f"Hand the task over. Its role: {other.instructions}".partition("\n")[0]
            table += [Edge(name, name, "hand_off", other.name, other.name, hint=hint, limit=limit, public=True)]
    return Team(members, table, **options)


def peer_review(author: Role, critics: Sequence[Role], *, limit: int = 4, **options: Any) -> Team:
    """The author revises until no critic objects. A critique must cite its evidence."""
    roles = listed([author, *listed(critics, 1, "The critics")], 2, "An author and its critics")
    row, fault = partial(Edge, limit=limit), "Say what is wrong with the latest proposal."
    table = [row("propose", author.name, "propose", ALL, "review", hint=_PROPOSE, proposal=True)]
    table += [row("review", it.name, "critique", ALL, "propose", hint=fault, evidence=True) for it in critics]
    table += [row("review", it.name, "accept", ALL, END, hint="Accept it as it is.", picks="propose") for it in critics]
    return Team(roles, table, **options)


def debate(debaters: Sequence[Role], referee: Role, **options: Any) -> Team:
    """Proposals are made unseen and shown unsigned. Each debater must attack another's, and the referee picks one."""
    roles = listed([*listed(debaters, 2, "The debaters"), referee], 3, "Debaters and their referee")
    row, sides = partial(Edge, blind=True), [role.name for role in debaters]
    attack, judge = "Name another's proposal, and give your best objection to it.", "Pick the best proposal. Say why."
    table = [row("propose", name, "propose", ALL, "dissent", hint=_PROPOSE) for name in sides]
    table += [row("dissent", name, "dissent", ALL, "judge", hint=attack, picks="propose", own=False) for name in sides]
    table += [Edge("judge", referee.name, "verdict", USER, END, hint=judge, picks="propose", evidence=True)]
    return Team(roles, table, **options)


def consensus(voters: Sequence[Role], *, ballots: int = 2, **options: Any) -> Team:
    """All propose and all vote, until `arbitration` elects a proposal. A voter that fails counts as abstaining."""
    seats = [role.name for role in listed(voters, 2, "The voters")]
    row, vote = partial(Edge, limit=ballots, blind=True, optional=True), "Vote for the best proposal."
    table = [row("propose", name, "propose", ALL, "vote", hint=_PROPOSE) for name in seats]
    table += [row("vote", name, "vote", ALL, END, hint=vote, picks="propose", otherwise="propose") for name in seats]
    return Team(voters, table, **options)


def role_play(
    instructor: Role, assistant: Role, *, specifier: Role | None = None, limit: int = 6, **options: Any
) -> Team:
    """CAMEL (Li et al., 2023). The table has no row by which the two could swap roles."""
    roles = listed([*([specifier] if specifier else []), instructor, assistant], 2, "The players")
    lead, helper, row = instructor.name, assistant.name, partial(Edge, limit=limit)
    specify = "Restate the task so that it is specific."
    table = [row("specify", specifier.name, "specify", ALL, "instruct", hint=specify)] if specifier else []
    table += [
        row("instruct", lead, "instruct", helper, "solve", hint=f"Give {helper} one instruction.", proposal=True),
        row("solve", helper, "solve", lead, "instruct", hint="Carry out the instruction. Give no instruction."),
        row("instruct", lead, "accept", USER, END, hint="The latest solution completes the task.", picks="solve"),
    ]
    return Team(roles, table, **options)


def conversation_graph(
    members: Sequence[Role], graph: Mapping[str, Sequence[str]], *, limit: int = 4, **options: Any
) -> Team:
    """A group chat as in AutoGen (Wu et al., 2023). `graph` gives who may follow each speaker, or `END`.

    Its first key speaks first, and everyone reads everything.
    """
    if not isinstance(graph, Mapping):
        raise UsageError(
            f"`graph` maps each speaker to those who may follow, as in {{'a': ['b', END]}}, not {graph!r}."
        )
    row = partial(Edge, limit=limit, public=True)
    table = [
        row(name, name, "answer", USER, END, hint=_ANSWER)
        if to == END
        else row(name, name, "say", to, to, hint=f"Say your part, and let {to} speak next.")
        for name, following in graph.items()
        for to in names(following, f"Who follows {name}")
    ]
    return Team(members, table, **options)
