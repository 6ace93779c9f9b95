"""Tells when a conversation has stopped getting anywhere."""

from collections import Counter
from collections.abc import Mapping, Sequence

from endstop.core.codec import digest
from endstop.core.outcome import Stop, Why
from endstop.teams.messages import Post, normalised
from endstop.teams.protocol import Edge

_LONGEST_CYCLE = 50  # rounds


class Stalls:
    def __init__(self, repeats: int | None) -> None:
        self._repeats = repeats
        self._rounds: list[str] = []
        self._proposals: Counter[tuple[Edge, str]] = Counter()

    def forget(self) -> None:
        """Clear what was heard. A person has spoken, so what was said before may now be worth saying again."""
        self._rounds.clear()
        self._proposals.clear()

    def check(self, spoken: Sequence[tuple[Edge, Post]], posts: Mapping[str, Post]) -> None:
        if self._repeats is None:
            return
        rounds = self._rounds
        rounds.append(digest([_content(edge, post, posts) for edge, post in spoken]))
        for size in range(1, min(len(rounds) // 2, _LONGEST_CYCLE) + 1):
            if rounds[-size:] == rounds[-2 * size : -size]:
                raise Stop(Why.FIXED_POINT, f"The last {size} rounds brought nothing that the {size} before did not.")
        if any(call.wrote for _, post in spoken for call in post.calls):  # the same request may now end otherwise
            self._proposals.clear()
        for edge, post in spoken:
            if edge.proposal and post.act == edge.act:
                self._proposals[key := (edge, normalised(post.payload))] += 1
                if self._proposals[key] >= self._repeats:
                    raise Stop(Why.REPEATED_PROPOSALS, f"{edge} has had the same payload {self._repeats} times.")


def _content(edge: Edge, post: Post, posts: Mapping[str, Post]) -> list[object]:
    """A message less its ids, which are new each time."""
    picked = normalised(posts[post.decision].payload) if post.decision else ""
    calls = [[call.tool, call.args, call.status, call.error, call.result] for call in post.calls]
    return [edge.phase, post.role, post.act, post.to, normalised(post.payload), picked, post.facts, calls]
