"""A plan as an object: steps that name tools, with arguments that may refer to the results of earlier steps."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from endstop.core.codec import Json, dumps, jsonable
from endstop.core.effects import UNKNOWN
from endstop.core.messages import Call
from endstop.kernel.run import Run
from endstop.patterns.references import filled, misspelt, references, resolve

THINK = "LLM"  # the paper's name for the worker that is the model itself
_SYNTAX = "That reference cannot be resolved. Write one as #E1, #E1.field or #E1.items[0].field, and set it apart."


@dataclass(frozen=True)
class PlanStep:
    """In `args`, `#E1` stands for the result of step 1, and `#E1.items[0]` for a part of it."""

    reason: str
    tool: str
    args: dict[str, Any]

    @property
    def needs(self) -> list[int]:
        return sorted({int(reference[1]) for reference in references(self.args)})

    def call(self, results: Mapping[int, Json]) -> Call:
        """With `results` in place of the references. Raises `LookupError` if one is not there."""
        return Call(self.tool, filled(self.args, partial(resolve, results)))

    def outline(self, results: Mapping[int, Json]) -> Call:
        """The call as far as it is known, for a preview."""
        try:
            return self.call(results)
        except LookupError:
            return Call(self.tool, filled(self.args, lambda reference: UNKNOWN))

    def __str__(self) -> str:
        return f"{' '.join(self.tool.split())}({dumps(jsonable(self.args))})"


@dataclass(frozen=True)
class Plan:
    steps: list[PlanStep]

    def __str__(self) -> str:
        """One line to a step, and the call first, so that no reason can pose as another step."""
        return "\n".join(
            f"#E{number} = {step} because {dumps(step.reason)}" for number, step in enumerate(self.steps, 1)
        )

    async def problems(self, run: Run) -> list[str]:
        """What is known to be wrong before anything runs, by the references, the tools, the policy and the budget."""
        found, calls = [], {}
        for number, step in enumerate(self.steps, 1):
            found += [f"#E{number} uses #E{n}, which is no earlier step." for n in step.needs if not 0 < n < number]
            if step.tool != THINK:
                calls[number] = step.outline({})
                found += [f"#E{number} has {dumps(text[:200])}. {_SYNTAX}" for text in misspelt(step.args)]
            elif list(step.args) != ["prompt"]:
                found.append(f"#E{number}: {THINK} takes one argument, `prompt`.")
        for number, preview in zip(calls, await run.preview(calls.values()), strict=True):
            if preview.decision == "deny":
                found.append(f"#E{number} would be refused. {preview.reason}")
        left, planned = run.remaining, Counter(step.tool for step in self.steps)
        if left.steps is not None and planned[THINK] and planned[THINK] >= left.steps:
            found.append(f"It has {planned[THINK]} {THINK} steps, and the budget allows {max(0, left.steps - 1)}.")
        for tool, most in (left.calls or {}).items():
            if planned[tool] > most:
                found.append(f"It has {planned[tool]} calls of {tool}, and the budget allows {most}.")
        return found
