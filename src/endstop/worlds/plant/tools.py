"""A plant as an agent's tools. The token stays in here: it is no argument and no result."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from math import ceil

from endstop.core.codec import Json
from endstop.core.effects import ToolCall
from endstop.core.errors import UsageError
from endstop.tools.tool import AnyTool, Tool, ToolContext
from endstop.worlds.plant.interface import Refused
from endstop.worlds.plant.safety import SafetyLayer
from endstop.worlds.plant.tokens import Token


def plant_tools(
    layer: SafetyLayer, token: Token | Callable[[ToolContext], Token], *, name: str = "plant"
) -> list[AnyTool]:
    """The tools `NAME_read`, `NAME_act` and `NAME_release`.

    `token` may be a function, to choose one by the actor or the run.
    """
    if taken := {"seconds", "context", "prediction", "result"} & layer.envelope.commands.keys():
        raise UsageError(f"An actuator cannot be called {min(taken)!r}, which its tool uses. Rename it.")

    def held(context: ToolContext) -> Token:
        return token if isinstance(token, Token) else token(context)

    def read(context: ToolContext) -> Json:
        """Read the plant's sensors, the command in force, and why its safety layer has tripped, if it has."""
        with suppress(Refused):  # looking needs no token, but with one it is a sign of life
            layer.heartbeat(held(context))
        return {"state": layer.read(), "command": layer.command, "tripped": layer.tripped and layer.tripped.detail}

    def act(context: ToolContext, seconds: float, **command: float) -> Json:
        """Set every actuator for some seconds. Gives the state that is expected by then."""
        forecast = layer.submit(held(context), _floats(command), float(seconds))
        periods = ceil(float(seconds) / layer.period) + 1  # it begins with the next tick
        return asdict(forecast) | {"running_seconds": periods * layer.period}

    def release(context: ToolContext) -> str:
        """End your command early."""
        return "released" if layer.release(held(context)) else "no command of yours was running"

    numbers = {
        key: {"type": "number", "minimum": low, "maximum": high} for key, (low, high) in layer.envelope.commands.items()
    }
    numbers["seconds"] = {"type": "number", "minimum": layer.period}
    acting = Tool(
        act,
        name=f"{name}_act",
        schema={"type": "object", "properties": numbers, "required": list(numbers), "additionalProperties": False},
        simulate=lambda seconds, **command: asdict(layer.foresee(_floats(command), float(seconds))),
        verify=lambda prediction, **args: prediction["problem"] or True,
        compare=lambda prediction, result: not layer.twin.disagreement(prediction["state"], result["state"]),
        compensate=lambda result, **args: ToolCall(f"{name}_release", {}),
    )
    return [
        Tool(read, name=f"{name}_read", effect="read"),
        acting,
        Tool(release, name=f"{name}_release", effect="idempotent"),
    ]


def _floats(command: dict[str, float]) -> dict[str, float]:
    return {name: float(value) for name, value in command.items()}  # a long number arrives as a Decimal
