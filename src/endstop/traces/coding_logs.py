"""A coding agent's log as the hook would have seen it."""

import os
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace

from endstop.coding.agent_output import bare_output, is_in_background
from endstop.coding.vocabulary import may_fail_partly, translate, uses_vocabulary
from endstop.coding.workspace import Workspace, policy_files
from endstop.core.codec import Json
from endstop.core.errors import UsageError
from endstop.policy import Policy
from endstop.traces.trace import Trace

_HOOKED = ("claude-code", "codex", "gemini-cli")
_FORMATS = (*_HOOKED, "openhands", "swe-agent")


def is_coding(trace: Trace, policy: Policy) -> bool:
    """Whether the run is a coding agent's, going by its log or by the policy. The hook's journal is translated."""
    return trace.format in _FORMATS or (uses_vocabulary(policy) and trace.format != "endstop")


def in_vocabulary(trace: Trace, policy: Policy, given: Mapping[str, Json]) -> Trace:
    """The run with its calls in the common vocabulary, and its workspace as context. `given` is the user's context."""
    project, home = (str(given.get(name) or "") for name in ("project", "home"))
    cwd = trace.metadata.get("cwd") or next((call.cwd for call in trace.calls if call.cwd), project)
    if not cwd:
        cwd = os.path.dirname(os.path.abspath(policy.path))  # for a built-in policy, the current folder
        if "project" in policy.context and trace.calls:
            hint = """Give --context '{"project": "/path"}' if that is wrong."""
            warnings.warn(f"Logs that do not name their folder are taken to be from {cwd}. {hint}", stacklevel=2)
    try:
        workspace = Workspace.around(str(cwd), files=policy_files(policy), project=project, home=home)
    except ValueError as error:
        raise UsageError(f"The log's working folder is no path: {error}.") from None
    calls = []
    for call in trace.calls:
        tool, args = translate(call.tool, call.args, call.cwd or str(cwd), workspace, policy)
        is_open = tool == "shell" and call.result and not call.result.error and is_in_background(args, call.result.text)
        result = None if is_open else call.result
        if result and trace.format in ("codex", "gemini-cli") and type(result.value) is str:
            result = replace(result, value=bare_output(result.value))
        if result and result.error and may_fail_partly(tool) and policy.rules_for(tool).counts_failures:
            result = replace(result, counted=True)
        calls.append(replace(call, tool=tool, args=args, result=result))
    steps = [replace(step, agent="") if step.agent else step for step in trace.steps]  # the hook knows one actor
    stops = tuple(_stops(trace)) if policy.finish and trace.format in _HOOKED else ()
    return replace(
        trace, calls=calls, steps=steps, stops=stops, metadata={**trace.metadata, "context": workspace.context()}
    )


def _stops(trace: Trace) -> Iterator[int]:
    """The steps with which the agent, and no sub-agent, ended a turn of its own accord."""
    own = [step for step in trace.steps if not (step.agent or step.results)]
    for step, after in zip(own, [*own[1:], None], strict=False):
        goes_on = after and (after.role == "assistant" or after.text.startswith("[Request interrupted"))
        if step.role == "assistant" and not step.calls and not goes_on:
            yield step.index
