"""What the tools and the policy would say to a plan, with nothing run."""

from endstop.core.effects import Planned, Preview
from endstop.core.errors import suggestion
from endstop.core.outcome import moment
from endstop.kernel.scope import Scope
from endstop.policy import Attempt
from endstop.policy.foresight import Foresight
from endstop.runtime.engine.session import Session
from endstop.tools.arguments import BadArguments
from endstop.tools.schemas import defaults_of


def preview(session: Session, scope: Scope, calls: tuple[Planned, ...]) -> list[Preview]:
    machine, now = session.log.machine, moment(session.check_time())
    foresight = Foresight(machine) if machine and session.mode != "shadow" else None
    found = []
    for call in calls:
        try:
            attempt = Attempt(call.tool, _arguments(session, scope, call), now, scope.actor)
        except BadArguments as error:
            found.append(Preview("deny", session.setup.scrub(str(error))))
        else:
            found.append(foresight.step(attempt, call.unknown) if foresight else Preview("allow"))
    return found


def _arguments(session: Session, scope: Scope, call: Planned) -> dict[str, object]:
    tools = {name: tool for name, tool in session.setup.tools.items() if scope.allows(name)}
    if (tool := tools.get(call.tool)) is None:
        raise BadArguments(f"There is no tool {call.tool[:100]!r} here. {suggestion(call.tool[:100], tools)}")
    if not call.unknown:
        return tool.bind(call.args).json
    schema, given = tool.spec.parameters, {*call.args, *call.unknown}
    declared = schema.get("properties", {})
    if missing := [name for name in schema.get("required", ()) if name not in given]:
        raise BadArguments(f"{call.tool} needs the argument {missing[0]!r}.")
    if schema.get("additionalProperties") is False and (extra := sorted(given - declared.keys())):
        raise BadArguments(f"{call.tool} has no argument {extra[0]!r}. {suggestion(extra[0], declared)}")
    return defaults_of(schema) | call.args
