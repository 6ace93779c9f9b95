"""`endstop eval`."""

import dataclasses
import inspect
import sys
from collections.abc import Callable, Mapping
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Annotated, Any

import typer

from endstop.cli.app import AsJson, app
from endstop.cli.loading import AgentJournal, AgentName, load_agent
from endstop.cli.terminal import errors, out, plain, print_json
from endstop.core.errors import UsageError, suggestion
from endstop.core.loading import load_module
from endstop.runtime.agent import Agent

if TYPE_CHECKING:
    from endstop.evaluation import Result

_FAILURES_SHOWN = 20

Patterns = Annotated[
    list[str] | None,
    typer.Option("--pattern", metavar="NAME", help="A ready pattern, or file.py:attribute. Repeat it to compare."),
]
Models = Annotated[list[str] | None, typer.Option("--model", metavar="NAME", help="A model. Repeat it to compare.")]


@app.command("eval")
def evaluate_agent(
    agent: AgentName,
    tasks: Annotated[str, typer.Argument(metavar="TASKS", help='JSON Lines of {"task": ..., "expected": ...}.')],
    patterns: Patterns = None,
    models: Models = None,
    k: Annotated[int, typer.Option("-k", "--repeats", min=1, help="Trials of each task.")] = 1,
    score: Annotated[str, typer.Option(metavar="NAME", help="auto, exact, contains, number or file.py:f.")] = "auto",
    user: Annotated[str | None, typer.Option(metavar="MODEL", help="Plays the tasks' simulated users.")] = None,
    judge: Annotated[str | None, typer.Option(metavar="MODEL", help="Grades rubrics and unclear answers.")] = None,
    limit: Annotated[int | None, typer.Option(min=1, metavar="N", help="Only the first N tasks.")] = None,
    concurrency: Annotated[int, typer.Option(min=1, metavar="N", help="Trials at work at once.")] = 8,
    name: Annotated[str, typer.Option(help="The same name resumes, and a new one starts afresh.")] = "eval",
    require: Annotated[float, typer.Option(min=0, max=1, metavar="RATE", help="The least pass rate.")] = 0,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Perform no write.")] = False,
    journal: AgentJournal = None,
    as_json: AsJson = False,
) -> None:
    """Compare patterns or models on a file of tasks. Exits with 1 if a trial is unfinished or --require is missed."""
    import asyncio

    from rich.progress import MofNCompleteColumn, Progress

    from endstop.evaluation import SCORERS, evaluate, load_tasks

    listed = load_tasks(tasks)[:limit]
    scorer = _function(score, SCORERS, SCORERS.__getitem__, "scorer", "task, outcome")
    agents = _variants(load_agent(agent, journal=journal, mode="dry_run" if dry_run else None), patterns, models)
    columns = *Progress.get_default_columns()[:2], MofNCompleteColumn()
    with (
        redirect_stdout(sys.stderr),
        Progress(*columns, console=errors, transient=True, disable=not errors.is_terminal) as bar,
    ):
        row = bar.add_task("Trials", total=len(agents) * len(listed) * k)
        options: dict[str, Any] = {"k": k, "score": scorer, "user": user, "judge": judge, "name": name}
        work = evaluate(agents, listed, concurrency=concurrency, on_trial=lambda *_: bar.advance(row), **options)
        try:
            results = asyncio.run(work)
        except KeyboardInterrupt:
            errors.print("Interrupted. The same command carries on from here.")
            raise
    if as_json:
        print_json(
            {"version": 1, "tasks": len(listed), "k": k, "results": [_json(each, results[0]) for each in results]}
        )
    else:
        _print(results)
    missed = [each for each in results if not each.pass_rate >= require]
    for each in missed:
        errors.print(plain(f"{each.name} passed {each.pass_rate:.1%}, and {require:.1%} is required.", "red"))
    raise typer.Exit(1 if missed or any(each.unfinished for each in results) else 0)


def _function(name: str, known: Any, ready: Callable[[str], Any], kind: str, arguments: str) -> Any:
    source, colon, attribute = name.rpartition(":")
    if not colon and name not in known:
        raise UsageError(f"There is no {kind} {name!r}. {suggestion(name, known)} Yours is file.py:attribute.")
    function = getattr(load_module(source), attribute, None) if colon else ready(name)
    if not callable(function):
        raise UsageError(f"{source} has no function {attribute!r}. A {kind} takes ({arguments}).")
    try:
        signature = inspect.signature(function)
        signature.bind(
            None, None, **{"episode": None} if kind == "scorer" and "episode" in signature.parameters else {}
        )
    except TypeError as error:
        raise UsageError(
            f"A {kind} takes ({arguments}), and {name} does not: {error}. "
            "Set the rest with functools.partial in a file of your own, and give file.py:attribute."
        ) from None
    return function


def _variants(agent: Agent[Any], patterns: list[str] | None, models: list[str] | None) -> Mapping[str, Agent[Any]]:
    """Every pattern with every model."""
    import endstop.patterns as ready

    known, variants = [name for name in ready.__all__ if name.islower()], {}
    for pattern in patterns or [""]:
        changes = {}
        if pattern:
            changes["pattern"] = _function(pattern, known, lambda name: getattr(ready, name), "pattern", "run, task")
        for model in models or [""]:
            label = " on ".join(filter(None, [pattern, model])) or agent.name
            variants[label] = dataclasses.replace(agent, **changes, model=model or agent.model)
    return variants


def _json(result: "Result", first: "Result") -> dict[str, object]:
    return {
        "name": result.name,
        "pass_rate": result.pass_rate,
        "interval": result.interval,
        "pass_hat": {str(n): chance for n, chance in result.pass_hat.items()},
        "per_success": {spent: result.per_success(spent) for spent in ("cost", "tokens", "steps")},
        "why": {why.value: times for why, times in result.whys.items()},
        "against_first": result.against(first)._asdict(),
        "failed": list(result.failed),
        "trials": [dataclasses.asdict(trial) for trial in result.trials],
    }


def _table(results: "list[Result]") -> str:
    """Lay the results out at their natural width, since a name that is folded cannot be read or searched for."""
    k, priced = results[0].k, any(trial.usage.cost for each in results for trial in each.trials)
    rows = [["", "Passed", "95% interval", *[f"pass^{k}"] * (k > 1), "Tokens/pass", *["Cost/pass"] * priced]]
    rows[0].append("Why stopped")
    for each in results:
        (low, high), tokens, cost = each.interval, each.per_success("tokens"), each.per_success("cost")
        cells = [each.name, f"{each.pass_rate:.1%}", f"{low:.0%} to {high:.0%}", *[f"{each.pass_hat[k]:.1%}"] * (k > 1)]
        cells += ["-" if tokens is None else f"{tokens:,.0f}", *["-" if cost is None else f"${cost:.4g}"] * priced]
        rows.append([*cells, ", ".join(f"{why} {times}" for why, times in each.whys.items())])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:-1], widths[1:]), row[-1]]) for row in rows
    )


def _failures(result: "Result") -> list[str]:
    """The tasks that failed, each with its first failed trial."""
    failed = result.failed
    lines = [f"{result.name} failed on {len(failed)} of {len(result.passes)} tasks:"] if failed else []
    for task, (first, *others) in list(failed.items())[:_FAILURES_SHOWN]:
        times = f" ({1 + len(others)} of {result.k})" if result.k > 1 else ""
        lines.append(" " * 2 + " ".join(f"{task[:80]}{times}: {first.reason[:300]} [{first.run_id}]".split()))
    if len(failed) > _FAILURES_SHOWN:
        lines.append(f"  and {len(failed) - _FAILURES_SHOWN} more; --json lists all")
    if unclear := sum(trial.unclear for trial in result.trials):
        lines.append(f"  Unclear, and counted as failed: {unclear}. Give the agent an output type, or give --judge.")
    return lines


def _print(results: "list[Result]") -> None:
    first = results[0]
    out.print(plain(f"Tasks: {len(first.passes)}. Trials of each: {first.k}.\n\n{_table(results)}"), soft_wrap=True)
    lines = []
    for each in results[1:]:
        better, worse, p = each.against(first)
        lines.append(f"{each.name} against {first.name}: better on {better}, worse on {worse} (p = {p:.2g}).")
    for each in results:
        lines += _failures(each)
        if waiting := each.unfinished:
            lines.append(
                f"{each.name}: {len(waiting)} unfinished, counted as failed. The same command carries them on."
            )
            lines.append(f"  {waiting[0].run_id}: {waiting[0].why}. {waiting[0].detail[:500]}")
    if lines:
        out.print(plain("\n" + "\n".join(lines)), soft_wrap=True)
