"""What a team carries from one run to the next. Lessons are worked out from the journal, and no model words them."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from endstop.core.codec import Json
from endstop.kernel.run import Run
from endstop.teams.messages import Attempt, Post, quoted

if TYPE_CHECKING:
    from endstop.memory import Memory

VERSION = 1

_EPISODES = 100
_FIXES = 20


@dataclass(frozen=True)
class Lessons:
    """What earlier runs taught a team.

    `omissions` are the facts to ask about, and `fixes` pairs a role with what once mended a call of its.
    """

    omissions: Collection[str] = ()
    fixes: list[tuple[str, str]] = field(default_factory=list)


async def recall(run: Run, memory: "Memory", team: str) -> Lessons:
    episodes = await _retrieve(run, memory, team, "Conversation", "episodic", _EPISODES)
    fixes = await _retrieve(run, memory, team, "Lesson", "semantic", _FIXES)
    omitted = sorted({name for episode in episodes for name in episode["omitted"]})
    risky = [
        name for name in omitted if _failure_rate(episodes, "omitted", name) > _failure_rate(episodes, "given", name)
    ]
    return Lessons(risky, list(dict.fromkeys((fix["role"], fix["lesson"]) for fix in fixes)))


async def _retrieve(run: Run, memory: "Memory", team: str, word: str, kind: Json, most: int) -> list[Json]:
    hits = await memory.retrieve(run, f"{word} of the team {team}", k=most, kind=kind)
    return [hit.meta for hit in hits if hit.source == f"team:{team}" and hit.meta.get("version") == VERSION]


def _failure_rate(episodes: Sequence[Json], key: str, fact: str) -> float:
    ends = [episode["failed"] for episode in episodes if fact in episode[key]]
    return sum(ends) / len(ends) if ends else 0.0


async def keep_episode(
    run: Run, memory: "Memory", team: str, *, omitted: Sequence[str], given: Sequence[str], failed: bool
) -> None:
    number = int(await run.random() * 10**12)  # a memory keeps equal texts once, and each episode must count
    text = f"Conversation {number} of the team {team} {'failed' if failed else 'succeeded'}. Omitted: {quoted(omitted)}"
    meta = {"version": VERSION, "omitted": list(omitted), "given": list(given), "failed": failed}
    # It holds only names that the team's author declared, so nothing that the run has read can be in it.
    await memory.write(run, text, kind="episodic", source=f"team:{team}", meta=meta, trust="silver")


async def keep_fixes(run: Run, memory: "Memory", team: str, posts: Collection[Post], known: Lessons) -> None:
    for role in dict.fromkeys(post.role for post in posts):
        for lesson in dict.fromkeys(_fixes([call for post in posts if post.role == role for call in post.calls])):
            if (role, lesson) not in known.fixes:
                meta = {"version": VERSION, "role": role, "lesson": lesson}
                text = f"Lesson of the team {team}, for {role}: {lesson}"
                await memory.write(run, text, kind="semantic", source=f"team:{team}", meta=meta)


def _fixes(calls: Sequence[Attempt]) -> Iterator[str]:
    """Each call that succeeded after one of the same tool had failed, by the arguments in which they differ."""
    failed: dict[str, Attempt] = {}
    for call in calls:
        if call.status == "failed":
            failed[call.tool] = call
        elif not call.failed and (before := failed.pop(call.tool, None)) and before.args != call.args:
            changed = [name for name in before.args | call.args if before.args.get(name) != call.args.get(name)]
            old, new = (quoted({name: each.args.get(name) for name in changed})[:300] for each in (before, call))
            yield f"{call.tool} failed with {old} ({quoted(before.error)}), and then succeeded with {new}."
