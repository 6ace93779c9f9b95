"""What a claim check finds."""

from dataclasses import dataclass, field
from typing import Literal

from endstop.core.codec import Json, dumps

ClaimVerdict = Literal["valid", "invalid", "satisfiable", "impossible", "ambiguous", "too_complex", "no_claim"]

_MEANING: dict[ClaimVerdict, str] = {
    "valid": "The claim follows from the rules and the premises.",
    "invalid": "The claim contradicts the rules and the premises.",
    "satisfiable": "The rules and the premises do not settle the claim.",
    "impossible": "The rules and the premises cannot all hold, whatever the claim.",
    "ambiguous": "The text has no one translation.",
    "too_complex": "The claim could not be decided within the limits.",
    "no_claim": "The text claims nothing that the rulebook covers.",
}


@dataclass(frozen=True)
class Reading:
    """Premises and a claim, as expressions. A translation that found no claim leaves it empty."""

    premises: tuple[str, ...]
    claim: str

    def __str__(self) -> str:
        return f"{self.claim or 'no claim'}, given {'; '.join(self.premises) or 'nothing'}"


@dataclass(frozen=True)
class ClaimResult:
    """A verdict on `readings`: what was checked or, if it is `ambiguous`, the translations that differ.

    For `valid`, `invalid` and `impossible`, `rules` and `premises` are enough for the verdict. For `satisfiable`,
    `rules` are those that mention the claim's variables, and there is a scenario each way. `rules` maps each name to
    what the rule says.
    """

    verdict: ClaimVerdict
    readings: tuple[Reading, ...] = ()
    rules: dict[str, str] = field(default_factory=dict)
    premises: tuple[str, ...] = ()
    true_when: dict[str, Json] | None = None
    false_when: dict[str, Json] | None = None
    detail: str = ""

    def __str__(self) -> str:
        lines = [f"{self.verdict}: {_MEANING[self.verdict]} {self.detail}".strip()]
        lines += [f"  read as: {reading}" for reading in self.readings]
        lines += [f"  rule {name}: {text}" for name, text in self.rules.items()]
        lines += [f"  premise: {premise}" for premise in self.premises]
        if (yes := self.true_when) is not None and (no := self.false_when) is not None:
            same = {name: value for name, value in yes.items() if no[name] == value}
            for label, scenario in (("true when", yes), ("false when", no)):
                lines.append(f"  {label}: {_listed({name: scenario[name] for name in scenario if name not in same})}")
            lines += [f"  in both: {_listed(same)}"] if same else []
        return "\n".join(lines)


def _listed(scenario: dict[str, Json]) -> str:
    return ", ".join(f"{name} = {dumps(value)}" for name, value in scenario.items())
