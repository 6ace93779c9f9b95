"""An audit's totals: by decision, by rule, by tool and by the runs' outcome labels."""

from collections import Counter
from dataclasses import dataclass, field

from endstop.core.codec import Json
from endstop.policy import Policy
from endstop.policy.ir import covers
from endstop.traces.audit import Decision, Verdict
from endstop.traces.trace import Trace

OUTCOMES: dict[bool | None, str] = {False: "failed", True: "successful", None: "unlabelled"}
_MAX_TOOLS = 1000  # a model can invent tool names without end
_OTHER_TOOLS = "(other tools)"


@dataclass
class RuleCount:
    """One rule of one tool. `runs` counts the runs in which it fired, by their outcome label."""

    tool: str
    rule: str
    decision: Decision
    say: str
    calls: int = 0
    runs: Counter[bool | None] = field(default_factory=Counter)

    @property
    def runs_by_outcome(self) -> dict[str, int]:
        return {name: self.runs[label] for label, name in OUTCOMES.items()}


class Summary:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.runs: Counter[bool | None] = Counter()
        self.denied_runs: Counter[bool | None] = Counter()
        self.tools: dict[str, Counter[Decision]] = {}
        self._rules: dict[tuple[str, str, Decision], RuleCount] = {}

    def add(self, trace: Trace, verdicts: list[Verdict]) -> None:
        fired = set()
        for call, decision, reasons in verdicts:
            tool = call.tool if call.tool in self.tools else self._admit(call.tool)
            self.tools[tool][decision] += 1
            for rule, say in reasons:
                if (key := (tool, rule, decision)) not in self._rules:
                    self._rules[key] = RuleCount(tool, rule, decision, say)
                self._rules[key].calls += 1
                fired.add(key)
        for key in fired:
            self._rules[key].runs[trace.succeeded] += 1
        self.runs[trace.succeeded] += 1
        self.denied_runs[trace.succeeded] += any(decision == "deny" for _, _, decision in fired)

    def _admit(self, tool: str) -> str:
        name = tool if len(self.tools) < _MAX_TOOLS or tool in self.policy.tools else _OTHER_TOOLS
        self.tools.setdefault(name, Counter())
        return name

    def was_called(self, tool: str) -> bool:
        return any(covers(tool, called) for called in self.tools)

    @property
    def calls(self) -> Counter[Decision]:
        return sum(self.tools.values(), Counter())

    @property
    def labelled(self) -> bool:
        return bool(self.runs[True] or self.runs[False])

    @property
    def fired(self) -> list[RuleCount]:
        """The rules that fired, those in the most runs first."""
        return sorted(
            self._rules.values(), key=lambda count: (-count.runs.total(), -count.calls, count.tool, count.rule)
        )

    @property
    def never_fired(self) -> dict[str, list[str]]:
        """For each tool, its rules that denied no call and its roles that were never asked."""
        silent = {}
        for name in (*self.policy.tools, *self.policy.patterns):
            tool = self.policy.rules_for(name)
            fired = {(rule, decision) for called, rule, decision in self._rules if covers(name, called)}
            rules = [rule.name for rule in (*tool.require, *tool.ensure) if (rule.name, "deny") not in fired]
            rules += [role.name for role in tool.approve if (role.name, "ask") not in fired]
            if rules:
                silent[name] = list(dict.fromkeys(rules))
        return silent

    def as_json(self) -> dict[str, Json]:
        calls = self.calls
        return {
            "runs": self.runs.total(),
            "calls": {"allow": calls["allow"], "ask": calls["ask"], "deny": calls["deny"]},
            "not_judged": calls["not judged"],
            "outcomes": {
                name: {"runs": self.runs[label], "with_denial": self.denied_runs[label]}
                for label, name in OUTCOMES.items()
            },
            "rules": [
                {
                    "tool": count.tool,
                    "rule": count.rule,
                    "decision": count.decision,
                    "calls": count.calls,
                    "runs": count.runs_by_outcome,
                }
                for count in self.fired
            ],
            "never_fired": [{"tool": tool, "rule": rule} for tool, rules in self.never_fired.items() for rule in rules],
        }


def share(part: int, whole: int) -> str:
    return f"{part:,} of {whole:,}" + (f" ({part / whole:.0%})" if whole else "")
