"""Turns decisions into one winner. A released rule never changes: a new rule gets a new version."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from endstop.teams.messages import Post, normalised

RULES: dict[str, Callable[[int, int], bool]] = {
    "plurality/1": lambda votes, seats: votes > 0,
    "majority/1": lambda votes, seats: 2 * votes > seats,
    "unanimity/1": lambda votes, seats: votes == seats,
}


class Ruling(NamedTuple):
    """The result of a vote. `leader` is the answer only if it is `elected`. `share` is its part of the seats."""

    leader: Post
    elected: bool
    share: float
    tally: dict[str, int]


def arbitrate(rule: str, picked: Sequence[Post], seats: int) -> Ruling:
    """Count the votes under a rule.

    `picked` holds each voter's choice. Those that say the same count as one, and an empty seat counts against.

    A tie goes to the proposal that cites more calls, and then to the first in the order of text. So the order in
    which members are listed or reply makes no difference.
    """
    votes = Counter(normalised(post.payload) for post in picked)

    def rank(post: Post) -> tuple[int, int, str, str]:
        cited = sum(each.startswith("call:") for each in post.evidence)
        return -votes[normalised(post.payload)], -cited, normalised(post.payload), post.payload

    leader = min(picked, key=rank)
    won = votes[normalised(leader.payload)]
    return Ruling(leader, RULES[rule](won, seats), won / seats, dict(sorted(votes.items())))
