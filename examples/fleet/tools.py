"""The fleet's tools. Each finds the fleet in `context.deps`, where the tokens stay."""

from typing import Literal

from endstop import ToolCall, ToolContext, tool
from examples.fleet.vehicles import DERATING_SECONDS, HOTTEST, TOO_HOT

Name = Literal["V2", "V7"]
Cause = Literal["cell_imbalance", "coolant_pump", "heavy_duty"]


@tool(effect="read")
def telemetry(vehicle: Name, context: ToolContext) -> dict:
    """The pack's two temperatures, their age in seconds, the air's, and the share of coolant that flows."""
    return context.deps.telemetry(vehicle)


@tool(effect="read")
def thermal_map(vehicle: Name, context: ToolContext) -> dict:
    """Each module's temperature, and the recent fast charges."""
    return context.deps.thermal_map(vehicle)


@tool(effect="read")
def twin(vehicle: Name, limit: float, context: ToolContext) -> dict:
    """Simulate half an hour at this share of full power."""
    forecast = context.deps.vehicles[vehicle].layer.foresee({"limit": limit}, DERATING_SECONDS)
    peak = HOTTEST - forecast.margins["heating"]
    return {"peak": round(peak, 1), "safe": not forecast.problem and peak < TOO_HOT}


@tool(effect="read")
def verify(vehicle: Name, cause: Cause, limit: float, context: ToolContext) -> dict:
    """Hold a diagnosis against the signs of the known failure modes, and its remedy against the twin."""
    flow, spread = telemetry(vehicle, context)["coolant_flow"], thermal_map(vehicle, context)["spread"]
    if cause != "coolant_pump" and flow < 0.5:
        objection = f"{cause} does not explain a coolant flow of {flow}."
    elif cause == "coolant_pump" and flow >= 0.5:
        objection = f"It is not coolant_pump, since the coolant flow is {flow}."
    elif cause != "coolant_pump" and (cause == "cell_imbalance") != (spread > 5):
        objection = f"It is not {cause}, since the spread between modules is {spread} °C."
    elif not twin(vehicle, limit, context)["safe"]:
        objection = f"A limit of {limit} does not keep the pack under {TOO_HOT} °C."
    else:
        objection = ""
    return {"passed": not objection, "objection": objection}


def foresee(vehicle, limit, context: ToolContext):
    return {"safe": twin(vehicle, limit, context)["safe"]}


@tool(
    simulate=foresee,
    verify=lambda prediction, **args: prediction["safe"] or "The twin expects the pack to overheat even so.",
    compensate=lambda result, vehicle, limit: ToolCall("restore", {"vehicle": vehicle}),
)
def derate(vehicle: Name, limit: float, context: ToolContext) -> dict:
    """Hold the vehicle to this share of full power, for half an hour."""
    held = context.deps.vehicles[vehicle]
    held.layer.submit(held.token, {"limit": limit}, DERATING_SECONDS)
    context.deps.deratings.append((vehicle, limit))
    return foresee(vehicle, limit, context)


@tool(effect="idempotent")
def restore(vehicle: Name, context: ToolContext) -> str:
    """End a derating."""
    held = context.deps.vehicles[vehicle]
    return "restored" if held.layer.release(held.token) else "it was not derated"


@tool(effect="idempotent")
def ticket(vehicle: str, priority: Literal["low", "high", "halt"], text: str, context: ToolContext) -> str:
    """Ask the operator for service. With the priority `halt`, hand the case over."""
    tickets = context.deps.tickets
    entry = {"id": f"T{len(tickets) + 1}", "vehicle": vehicle, "priority": priority, "text": text}
    return tickets.setdefault(context.key, entry)["id"]


TOOLS = [telemetry, thermal_map, twin, verify, derate, restore, ticket]
