"""Running an agent: one task, a conversation, the rest of a stopped run, or a recorded run again."""

import dataclasses
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from functools import partial
from typing import Annotated, Any, TextIO

import typer

from endstop.cli.app import AsJson, app
from endstop.cli.interactive_decisions import at_terminal
from endstop.cli.loading import AgentJournal, AgentName, ModelName, load_agent
from endstop.cli.options import RunId, parse_object
from endstop.cli.run_driver import EventPrinter, RunDriver
from endstop.cli.terminal import out, plain, print_json
from endstop.cli.timeline import Timeline, command, one_line, print_outcome
from endstop.core.budget import Budget, with_limits
from endstop.core.codec import jsonable
from endstop.core.errors import Diverged, EndstopError, UsageError
from endstop.core.loading import describe_crash
from endstop.core.outcome import Outcome, Why
from endstop.core.results import Mode
from endstop.gate.ledger import Ledger
from endstop.runtime.agent import Agent
from endstop.runtime.engine.log import check_run_id
from endstop.runtime.engine.session import Observer
from endstop.runtime.inputs import MAX_TASK_CHARS, budget_in_force

_BOM = "\ufeff"

Context = Annotated[str | None, typer.Option(metavar="JSON", help="Values for the policy's `context`.")]
Shadow = Annotated[bool, typer.Option("--shadow", help="Record what the policy would do, and enforce none of it.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Perform no write.")]
NoInput = Annotated[bool, typer.Option("--no-input", help="Never ask, even on a terminal.")]


def _limit(metavar: str, text: str) -> Any:
    return typer.Option(
        metavar=metavar, help=text, rich_help_panel="A new budget for the whole run, spent part included"
    )


@app.command()
def run(
    agent: AgentName,
    task: Annotated[str, typer.Argument(metavar="TASK", help="What to do, or - to read it from standard input.")],
    run_id: Annotated[str | None, typer.Option(metavar="ID", help="The new run's id. By default, random.")] = None,
    context: Context = None,
    shadow: Shadow = False,
    dry_run: DryRun = False,
    model: ModelName = None,
    journal: AgentJournal = None,
    no_input: NoInput = False,
    as_json: AsJson = False,
) -> None:
    """Give an agent a task. Exits with 1 if the run stops short of done."""
    given = None if context is None else parse_object(context, "--context")
    text = task
    if task == "-":
        with _standard_input() as stdin:
            text = stdin.read(MAX_TASK_CHARS + 2).removeprefix(_BOM)
    if not text.strip():
        raise UsageError("The task is empty. Say what the agent is to do.")
    driver = _driver(agent, run_id, model, journal, no_input, as_json, _mode(shadow, dry_run))
    if driver.agent.runs.store.last(driver.run_id):
        raise UsageError(
            f"Run {driver.run_id!r} already exists. Carry on with `endstop resume`, "
            "add a turn with `endstop chat --run-id`, or choose another id."
        )
    start = partial(driver.agent.run, text, run_id=driver.run_id, context=given)
    _conclude(driver, driver.work(lambda watch: start(on_event=watch)))


@app.command()
def chat(
    agent: AgentName,
    run_id: Annotated[str | None, typer.Option(metavar="ID", help="A conversation to begin or continue.")] = None,
    context: Context = None,
    shadow: Shadow = False,
    dry_run: DryRun = False,
    model: ModelName = None,
    journal: AgentJournal = None,
    no_input: NoInput = False,
    as_json: AsJson = False,
) -> None:
    """Talk to an agent, one line to a turn. Ctrl-D leaves."""
    given = None if context is None else parse_object(context, "--context")
    driver = _driver(agent, run_id, model, journal, no_input, as_json, _mode(shadow, dry_run))
    store, live = driver.agent.runs.store, at_terminal() and not as_json
    if given is not None and store.last(driver.run_id):
        raise UsageError(f"Run {driver.run_id!r} keeps the context that it began with. Leave --context out.")
    driver.timeline = Timeline(tasks=not live)
    if live:
        out.print(one_line(f"Run {driver.run_id}. Ctrl-D leaves.", "dim"))
    done = True
    for text in _typed_lines() if live else _piped_lines():
        outcome = driver.work(partial(_say, driver, text, given))
        done = outcome.why is Why.DONE
        if outcome.pending or outcome.why.startswith("budget"):
            _conclude(driver, outcome)
        if as_json or not done or outcome.value != driver.timeline.last_text:
            driver.report(outcome)
    if not as_json and store.last(driver.run_id):
        again = command("chat", agent, "--run-id", driver.run_id, *driver.flags, journal=journal or "")
        out.print()
        out.print(one_line(f"To carry on: {again}", "dim"), soft_wrap=True)
    raise typer.Exit(0 if done or live else 1)


@app.command()
def resume(
    agent: AgentName,
    run: RunId,
    steps: Annotated[int | None, _limit("N", "Model calls.")] = None,
    tokens: Annotated[int | None, _limit("N", "Tokens, in and out.")] = None,
    cost: Annotated[float | None, _limit("USD", "US dollars.")] = None,
    seconds: Annotated[float | None, _limit("N", "Seconds of work.")] = None,
    calls: Annotated[list[str] | None, _limit("TOOL=N", "Calls of one tool. May be repeated.")] = None,
    shadow: Annotated[bool, typer.Option("--shadow", help="Keep a shadow run unenforced.")] = False,
    model: ModelName = None,
    journal: AgentJournal = None,
    no_input: NoInput = False,
    as_json: AsJson = False,
) -> None:
    """Carry a run on after a wait, a crash or a budget stop."""
    driver = _driver(agent, run, model, journal, no_input, as_json, _mode(shadow))
    limits = {"steps": steps, "tokens": tokens, "cost": cost, "seconds": seconds}
    budget = _new_budget(driver.agent, run, {name: n for name, n in limits.items() if n is not None}, calls or [])
    _conclude(driver, driver.work(lambda watch: driver.agent.resume(run, budget=budget, on_event=watch)))


@app.command()
def replay(
    agent: AgentName, run: RunId, model: ModelName = None, journal: AgentJournal = None, as_json: AsJson = False
) -> None:
    """Run again from the journal, with no model and no tool. Exits with 1 if the agent now differs."""
    loaded, timeline = load_agent(agent, model=model, journal=journal), Timeline()
    printer = EventPrinter(timeline)
    try:
        with redirect_stdout(sys.stderr if as_json else sys.stdout):
            outcome = loaded.replay_sync(run, on_event=None if as_json else printer)
    except Diverged as error:
        if as_json:
            print_json({"run_id": run, "diverged": str(error)})
        else:
            out.print(plain(f"\n{error}", "red"), soft_wrap=True)
        raise typer.Exit(1) from None
    except (EndstopError, BrokenPipeError):
        raise
    except Exception as error:
        raise UsageError(f"The agent raised {describe_crash(error)}") from error
    if printer.failure:
        raise printer.failure
    if as_json:
        print_json({**jsonable(outcome), "diverged": None})
    else:
        print_outcome(outcome, timeline, journal=journal or "")
        out.print("The replay matches the journal. No model and no tool was called.", style="green")


@app.command()
def fork(
    agent: AgentName,
    run: RunId,
    step: Annotated[int | None, typer.Option(metavar="N", help="Keep this many model calls. By default, all.")] = None,
    text: Annotated[str | None, typer.Option("--text", metavar="TEXT", help="What the user says then.")] = None,
    run_id: Annotated[str | None, typer.Option(metavar="ID", help="The fork's id. By default, random.")] = None,
    writes: Annotated[bool, typer.Option("--writes", help="Perform writes. Otherwise it is a dry run.")] = False,
    model: ModelName = None,
    journal: AgentJournal = None,
    no_input: NoInput = False,
    as_json: AsJson = False,
) -> None:
    """Copy the start of a run, and go on from there as a new run."""
    driver = _driver(agent, run_id, model, journal, no_input, as_json, None)
    start = partial(driver.agent.fork, run, step=step, text=text, new_id=driver.run_id, writes=writes)
    _conclude(driver, driver.work(lambda watch: start(on_event=watch)))


def _mode(shadow: bool, dry_run: bool = False) -> Mode | None:
    if shadow and dry_run:
        raise UsageError("--shadow performs writes and --dry-run does not. Give one of them.")
    return "shadow" if shadow else "dry_run" if dry_run else None


def _driver(
    name: str,
    run_id: str | None,
    model: str | None,
    journal: str | None,
    no_input: bool,
    as_json: bool,
    mode: Mode | None,
) -> RunDriver:
    # The id is chosen here, so that it can be told to someone who interrupts the run.
    run_id = secrets.token_hex(6) if run_id is None else check_run_id(run_id)
    agent = load_agent(name, model=model, journal=journal)
    if mode == "shadow" and agent.mode == "dry_run":
        raise UsageError(f"{name} is set to dry runs, and --shadow would perform its writes. Change its `mode` first.")
    if mode:
        agent = dataclasses.replace(agent, mode=mode)
    # A dry run stays one by itself, but a shadow run is enforced from the first resume that does not say otherwise.
    flags = (*(("--model", model) if model else ()), *(("--shadow",) if mode == "shadow" else ()))
    return RunDriver(agent, name, run_id, as_json, no_input, journal, flags)


async def _say(driver: RunDriver, text: str, context: dict[str, Any] | None, watch: Observer | None) -> Outcome[Any]:
    if driver.agent.runs.store.last(driver.run_id):
        return await driver.agent.send(driver.run_id, text, on_event=watch)
    return await driver.agent.run(text, run_id=driver.run_id, context=context, on_event=watch)


def _conclude(driver: RunDriver, outcome: Outcome[Any]) -> None:
    driver.report(outcome)
    raise typer.Exit(0 if outcome.why is Why.DONE else 1)


@contextmanager
def _standard_input() -> Iterator[TextIO]:
    if sys.stdin is None:
        raise UsageError("Standard input is closed. Pipe the text in, or type it at a terminal.")
    try:
        yield sys.stdin
    except UnicodeDecodeError as error:
        raise UsageError(f"Standard input is not {error.encoding} text: {error.reason}. Convert it first.") from None


def _piped_lines() -> Iterator[str]:
    with _standard_input() as stdin:
        yield from filter(None, (line.removeprefix(_BOM).strip() for line in stdin))


def _typed_lines() -> Iterator[str]:
    with suppress(ImportError):
        import readline  # noqa: F401 - importing it gives `input` editing and history
    while True:
        out.print()
        try:
            text = input("› ").strip()
        except (EOFError, KeyboardInterrupt):
            return
        if text:
            yield text


def _new_budget(agent: Agent[Any], run: str, limits: dict[str, Any], calls: list[str]) -> Budget | None:
    """The budget in force with some limits changed."""
    if not limits and not calls:
        return None
    ledger = Ledger(run)
    for entry in agent.runs.events(run):
        ledger.apply(entry)
    each = {}
    for text in calls:
        tool, _, number = text.rpartition("=")
        if not (tool and number.isdecimal() and len(number) < 20):
            raise UsageError(f"--calls takes TOOL=N, as in --calls refund=5, not {text!r}.")
        each[tool] = int(number)
    return with_limits(budget_in_force(agent._setup, ledger), {**limits, "calls": each})
