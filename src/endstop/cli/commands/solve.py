"""`endstop solve`."""

import math
from typing import Annotated

import typer

from endstop.cli.app import AsJson, app
from endstop.cli.terminal import out, plain, print_json


@app.command()
def solve(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A DTMC or an MDP in DRN, plain or gzipped.")],
    queries: Annotated[list[str], typer.Argument(metavar="PCTL...", help="Such as 'Pmax=? [F \"bad\"]'.")],
    seconds: Annotated[float, typer.Option(metavar="N", help="The time limit for each query.")] = 60,
    as_json: AsJson = False,
) -> None:
    """Bound probabilities and expected rewards in a Markov model. Exits with 1 if a query gets no bounds."""
    from endstop.risk import markov

    read = markov.read_drn(model)
    found = [(query, markov.solve(read, query, seconds=seconds)) for query in queries]
    if as_json:
        results = [
            {"query": query, "lower": None, "upper": None, "unknown": each.unknown}
            if each.unknown
            else {"query": query, "lower": _number(each.lower), "upper": _number(each.upper)}
            for query, each in found
        ]
        print_json({"results": results})
    for query, each in () if as_json else found:
        value = f"exactly {each.lower:g}" if each.lower == each.upper else f"from {each.lower!r} to {each.upper!r}"
        answer = plain(f"unknown. {each.unknown}", "yellow") if each.unknown else plain(value)
        out.print(plain(f"{query}  ", "bold") + answer, soft_wrap=True)
    raise typer.Exit(1 if any(each.unknown for _, each in found) else 0)


def _number(value: float) -> float | str:
    return "inf" if math.isinf(value) else value
