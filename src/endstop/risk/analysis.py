"""All that is computed from a model of the runs' steps. Each part is worked out when it is first asked for."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property

from endstop.core.codec import Json
from endstop.core.errors import UsageError
from endstop.risk import frame_model, intervals, paths, team_model, validation, what_if
from endstop.risk.abstraction import call_name, describe_state
from endstop.risk.chain import HARM, START, UNSEEN, Chain, TooLarge, solve_or_raise
from endstop.risk.markov import Markov
from endstop.risk.walks import Walk, Walker

PATHS = 3
MODELS = ("chain", "mdp", "interval", "team")


@dataclass(frozen=True)
class StateRisk:
    """One state's risk.

    `risk` is the chain's estimate, and `lower` and `upper` the interval model's. The rest is what is to come.
    """

    number: int
    name: tuple[str, ...]
    visits: int
    risk: float
    lower: float
    upper: float
    calls: float
    steps: float
    cost: float


@dataclass(frozen=True)
class PathRisk:
    """A likely path to harm. `runs` went exactly this way."""

    calls: tuple[str, ...]
    probability: float
    runs: int


class Analysis:
    """The step-by-step models of some runs, and what follows from them.

    `skipped` says why a model that applies was not solved.
    """

    def __init__(self, walker: Walker, walks: Sequence[Walk], confidence: float, refine: int) -> None:
        self.chain, self.splits = paths.refine(Chain.of(walker, walks), refine)
        self.confidence = confidence
        self.skipped: dict[str, str] = {}

    @cached_property
    def _ranges(self) -> intervals.Ranges:
        return intervals.ranges(self.chain, self.confidence)

    @cached_property
    def states(self) -> list[StateRisk]:
        """The risk of each state, beginning with the start."""
        chain, ranges = self.chain, self._ranges
        columns = chain.risks, ranges.lowers, ranges.uppers, *map(chain.expected, ("calls", "steps", "cost"))
        return [
            StateRisk(at, self.name(at), chain.counts[at].total(), *(column[at] for column in columns))
            for at in chain.live
        ]

    def name(self, state: int) -> tuple[str, ...]:
        if state <= UNSEEN:
            return (("start", "unsafe", "safe end", "a state never seen")[state],)
        return tuple(describe_state(self.chain.states[state], self.chain.states[START]))

    @cached_property
    def open_outcomes(self) -> tuple[float, float]:
        """The risk if each call works or fails as suits the run best, and worst."""
        model = self.chain.open_model
        return solve_or_raise(model, 'Pmin=? [F "harm"]').lower, solve_or_raise(model, 'Pmax=? [F "harm"]').upper

    @cached_property
    def paths(self) -> list[PathRisk]:
        found = []
        for probability, edges in paths.likeliest(self.chain, PATHS):
            runs = sum(
                visit.edge.target == HARM and visit.edge == edges[-1]
                for visit in paths.followers(self.chain, edges)[-1]
            )
            found.append(PathRisk(tuple(call_name(edge.tool, edge.outcome) for edge in edges), probability, runs))
        return found

    @cached_property
    def tightenings(self) -> list[what_if.Tightening]:
        return what_if.tightenings(self.chain.walks, list(self.chain.walker.proposed))

    @cached_property
    def markov_test(self) -> validation.MarkovTest:
        return validation.markov_test(self.chain)

    @cached_property
    def calibration(self) -> validation.Calibration | None:
        return validation.calibration(self.chain)

    @cached_property
    def pushdown(self) -> frame_model.Nesting | None:
        try:
            return frame_model.solve_frames(self.chain) if self.chain.walker.policy.frames else None
        except TooLarge as error:
            self.skipped["pushdown"] = str(error)
            return None

    @cached_property
    def team(self) -> team_model.TeamRisk | None:
        try:
            return team_model.solve_team(self.chain) if len(team_model.members_of(self.chain)) > 1 else None
        except TooLarge as error:
            self.skipped["team"] = str(error)
            return None

    def model(self, kind: str = "chain") -> Markov:
        """One of `MODELS`, to solve or export. Its labels are `harm`, `done` and `unseen`."""
        if kind == "team" and self.team:
            return self.team.model
        if kind == "team":
            raise UsageError(
                self.skipped.get("team", "There is no team model: only one agent calls tools in these runs.")
            )
        if kind not in MODELS:
            raise UsageError(f"There is no model {kind!r}. Give one of: {', '.join(MODELS)}.")
        return (
            self._ranges.model if kind == "interval" else self.chain.open_model if kind == "mdp" else self.chain.model
        )

    def as_json(self) -> dict[str, Json]:
        team, (best, worst) = self.team, self.open_outcomes
        return {
            "states": [{**asdict(each), "features": dict(self.chain.states[each.number])} for each in self.states],
            "open_outcomes": {"best": best, "worst": worst},
            "paths": list(map(asdict, self.paths)),
            "tightenings": list(map(asdict, self.tightenings)),
            "markov_test": asdict(self.markov_test),
            "calibration": self.calibration and asdict(self.calibration),
            "splits": [{"state": dict(each.state), "by": each.by, "evidence": each.evidence} for each in self.splits],
            "pushdown": self.pushdown and asdict(self.pushdown, dict_factory=_finite),
            "team": team and {name: getattr(team, name) for name in ("members", "states", "random", "worst")},
            "skipped": self.skipped,
        }


def _finite(fields: list[tuple[str, object]]) -> dict[str, object]:
    return {name: "inf" if value == float("inf") else value for name, value in fields}
