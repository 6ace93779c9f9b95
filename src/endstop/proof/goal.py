"""A question for the prover: can a run get here?"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from endstop.policy.ir import Expr
from endstop.proof.example_runs import Story
from endstop.proof.smt.terms import Term
from endstop.proof.step import Step


@dataclass(eq=False)
class Goal:
    """A condition that some run may reach.

    `condition` is about a step's state and, if there is a `tool`, about the step's call of it.

    - `reads`: expressions that cover all that the condition reads.
    - `confirm`: replays a run on the real gate, and gives it back with its ending if it does get there.
    - `needs_story`: if not, the solver's word is enough to stop looking for a proof.
    - `outcome`: how the call that ends a story is told.
    - `claim`: the property that it is about, if any.
    """

    condition: Callable[[Step], Term]
    reads: tuple[Expr, ...]
    tool: str = ""
    confirm: Callable[[Story], Story | None] = field(kw_only=True)
    needs_story: bool = True
    outcome: Literal["dispatched", "refused"] = "dispatched"
    claim: Expr | None = None
    on_settled: Callable[[], object] | None = None

    reachable: bool | None = None
    story: Story | None = None
    tried: int = -1  # the most calls before the goal that a search has tried
    cleared: int = -1  # the most for which it has shown that there is no way
    searched: float = 0.0  # CPU seconds

    def settle(self, reachable: bool, story: Story | None = None) -> None:
        self.reachable, self.story = reachable, story
        if self.on_settled:
            self.on_settled()

    @property
    def depth(self) -> int:
        """How deep the search has gone: no run of up to this many calls gets there."""
        return max(0, self.cleared + bool(self.tool))
