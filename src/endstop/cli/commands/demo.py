"""`endstop demo`: each part is a function that prints under a heading of its own."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from endstop.cli.app import app
from endstop.cli.commands.check import show_findings, show_verdict
from endstop.cli.interactive_decisions import at_terminal, login_name
from endstop.cli.terminal import out, plain
from endstop.cli.timeline import Timeline, print_outcome, print_pending
from endstop.core import events as ev
from endstop.core.decisions import Approve, Reject
from endstop.core.errors import UsageError
from endstop.core.model import Model, ModelError
from endstop.core.outcome import Outcome, Pending, Why
from endstop.demo.airline import CITIES, Airline
from endstop.demo.booking import CAP, POLICY, REQUEST, booking_agent, context_for
from endstop.models import resolve_model
from endstop.models.local import LocalModel
from endstop.runtime.agent import Agent
from endstop.runtime.threads import run_sync

_LONGEST_REQUEST = 1000


@app.command()
def demo(
    request: Annotated[
        str, typer.Argument(metavar="[REQUEST]", help="Two cities, a weekday and, if you like, a price limit.")
    ] = REQUEST,
    model: Annotated[str, typer.Option(metavar="NAME", help="Another model, such as openai:NAME.")] = "local",
    no_input: Annotated[bool, typer.Option("--no-input", help="Never ask, even on a terminal.")] = False,
) -> None:
    """Watch a policy be proved, a crash be survived, and a real model book a flight. It needs no API key."""
    chosen = resolve_model(model)
    _check_request(request)
    if request == REQUEST:
        prove_a_policy()
        survive_a_crash()
    if book_a_flight(request, chosen, ask=at_terminal() and not no_input).why is not Why.DONE:
        raise typer.Exit(1)


def prove_a_policy() -> None:
    from endstop.demo import refunds
    from endstop.proof import check

    heading("A policy with a hole, and its proof once mended")
    flawed = refunds.policy(mended=False)
    say(f"Refunds have one rule: {flawed.tools['refund'].require[0].text}. Can any model pay more than 500 at once?")
    out.print()
    show_findings(check(flawed, on_verdict=show_verdict))
    say(f"\nAdd one rule, {refunds.MEND}, and check again. This holds for any model and any number of calls:\n")
    show_findings(check(refunds.policy(mended=True), on_verdict=show_verdict))


def survive_a_crash() -> None:
    from endstop.demo import refunds

    heading("An agent is killed in mid-refund")
    say("The model in this part is a script, which asks for two refunds of 300. The kill and the journal are real.\n")
    with TemporaryDirectory() as name:
        folder, timeline = Path(name), Timeline()
        status = refunds.run_until_killed(folder)
        agent = refunds.refund_agent(folder)
        for entry in agent.runs.events(refunds.RUN):
            timeline(entry.event)
        say(f"The process died of signal {-status}, after the money left and before it could record that.", "bold red")
        say("\nThis process resumes the run. The refund is in doubt, so the tool's hook asks the bank.")
        print_outcome(agent.resume_sync(refunds.RUN, on_event=timeline), timeline)
        say(f"The bank's own record: paid {' and '.join(amount for _, amount in refunds.payments(folder))}.", "bold")


def book_a_flight(request: str, model: Model, *, ask: bool) -> Outcome[str]:
    heading("A model books a flight")
    say(
        f"The airline is made up, and flies between {', '.join(CITIES)}. It would sell any seat, any number of times. "
        f"The policy allows one search, a hold on the cheapest free seat up to ${CAP}, and one approved payment."
    )
    say(f"Policy: {POLICY}", "dim")
    if isinstance(model, LocalModel):
        _introduce(model)
    airline, timeline = Airline(), Timeline()
    agent = booking_agent(model, airline, partial(_decide, airline, ask=ask))
    out.print()
    outcome = agent.run_sync(request, run_id="demo", context=context_for(request), on_event=timeline)
    timeline.end_line()
    if outcome.why is Why.MODEL_ERROR:
        raise ModelError(outcome.detail)
    print_outcome(outcome, timeline)
    sold = "; ".join(map(str, airline.sold))
    say(f"The airline's own record: {f'booked {sold}' if sold else 'nothing was booked'}.", "bold")
    _replay(agent, airline, outcome)
    return outcome


def heading(text: str) -> None:
    out.print()
    out.rule(plain(text, "bold"), align="left")


def say(text: str, style: str = "") -> None:
    out.print(plain(text, style))


def _check_request(request: str) -> None:
    """Refuse a request that the demo cannot serve.

    The policy would deny every search, so there is no need to load a model to find that out.
    """
    if len(request) > _LONGEST_REQUEST:
        raise UsageError(f"The request has {len(request)} characters, and the demo takes {_LONGEST_REQUEST}.")
    found = context_for(request)
    if len(found["places"]) < 2 or not found["weekdays"]:
        raise UsageError(f"Name two cities and a weekday, as in {REQUEST!r} The airline serves {', '.join(CITIES)}.")


def _introduce(model: LocalModel) -> None:
    out.print()
    say(
        f"{model.source} runs on this machine. Its choices are not scripted, but it is tiny, and the policy does much "
        "of the steering: it is offered only the calls and values that the policy may admit. Its prose may be wrong."
    )
    say("Loading it. The first time, it is downloaded and converted.", "dim")
    run_sync(model.load())


def _decide(airline: Airline, pending: Pending, *, ask: bool) -> Approve | Reject:
    if not ask:
        return Approve("the demo, as nobody is here to ask")
    print_pending(pending)
    try:
        typed = input(f"Book {airline.flights[pending.args['flight_id']]}? [y/N] ")
    except EOFError:
        typed = ""
    return Approve(login_name()) if typed.strip().lower() in ("y", "yes") else Reject(login_name())


def _replay(agent: Agent[str], airline: Airline, outcome: Outcome[str]) -> None:
    heading("The same run, from its journal")
    timeline, sold = Timeline(), len(airline.sold)

    def show_calls(event: object) -> None:
        if isinstance(event, ev.Proposed | ev.Decided | ev.Returned):
            timeline(event)

    again = agent.replay_sync(outcome.run_id, on_event=show_calls)
    verdict = "matches" if (again.why, again.value) == (outcome.why, outcome.value) else "differs"
    out.print()
    say(f"The replay {verdict}, with no model and no tool. Seats sold by it: {len(airline.sold) - sold}.", "bold")
    say('Try your own: endstop demo "Oslo to Lisbon on Monday, under $250". To start an agent: endstop init', "dim")
