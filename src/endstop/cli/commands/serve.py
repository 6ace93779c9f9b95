"""`endstop serve`."""

import logging
import os
import socket
from typing import TYPE_CHECKING, Annotated, Any

import typer

from endstop.cli.app import app
from endstop.cli.interactive_decisions import login_name
from endstop.cli.loading import AgentJournal, ModelName, load_agent
from endstop.cli.terminal import errors, out, plain
from endstop.core.errors import UsageError, missing_extra
from endstop.core.loading import load_facts

if TYPE_CHECKING:
    from endstop.console.service import Service

Agents = Annotated[
    list[str] | None, typer.Argument(metavar="[AGENT]...", help="Agents to start and carry on, as file.py:attribute.")
]
Gates = Annotated[
    list[str] | None, typer.Option("--gate", metavar="POLICY", help="Offer a policy's gate over HTTP. Repeatable.")
]
Facts = Annotated[
    str | None, typer.Option(metavar="FILE.py:ATTRIBUTE", help="A dict of the functions for the gates' facts.")
]
Url = Annotated[
    str | None, typer.Option("--url", metavar="URL", help="The address that people use, if it is not loopback.")
]
WebhookUrl = Annotated[
    str | None,
    typer.Option("--webhook", metavar="URL", help="Announce what waits here, signed with $ENDSTOP_WEBHOOK_SECRET."),
]
Temporal = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Hand runs to workers through this Temporal.")]


@app.command()
def serve(
    agents: Agents = None,
    gates: Gates = None,
    journal: AgentJournal = None,
    model: ModelName = None,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="Where to listen.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="0 takes any that is free.")] = 8700,
    url: Url = None,
    webhook: WebhookUrl = None,
    report_seconds: Annotated[float, typer.Option(metavar="N", help="How long a gate waits for a report.")] = 300,
    temporal: Temporal = None,
    namespace: Annotated[str | None, typer.Option(metavar="NAME", help="Temporal's namespace.")] = None,
    facts: Facts = None,
) -> None:
    """Serve the console: an inbox of approvals, the runs and their policies, and an HTTP API."""
    try:
        import uvicorn
    except ImportError:
        raise missing_extra("console", "`endstop serve`") from None

    from endstop.console.app import create_app
    from endstop.console.middleware import LOOPBACK
    from endstop.console.webhook import Webhook

    if host not in LOOPBACK and url is None:
        raise UsageError(f"To listen on {host}, also give the address that people use, as in --url https://HOST.")
    if namespace is not None and temporal is None:
        raise UsageError("--namespace is Temporal's. Give --temporal ADDRESS too.")
    loaded = [load_agent(name, journal=journal, model=model) for name in agents or ()]
    options: dict[str, Any] = {"gates": gates or (), "journal": journal, "report_seconds": report_seconds}
    if facts is not None:
        if not gates:
            raise UsageError("--facts is for the policies of --gate. An agent takes its own, as Agent(facts=...).")
        options["facts"] = load_facts(facts)
    if webhook is not None:
        options["webhook"] = Webhook(webhook, os.environ.get("ENDSTOP_WEBHOOK_SECRET", ""))
    if temporal is not None:
        from endstop.runtime.temporal import Dispatcher

        options["carrier"] = Dispatcher(loaded, address=temporal, namespace=namespace)
    with _listen(host, port) as listener:
        url = url or f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        console = create_app(loaded, url=url, **options)
        if host not in LOOPBACK and not url.startswith("https:"):
            errors.print(plain("warning: ", "bold yellow") + plain("tokens will cross the network unencrypted."))
        _greet(console.state.service, url)
        logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
        config = uvicorn.Config(
            console, log_level="warning", lifespan="on", ws="none", server_header=False, timeout_graceful_shutdown=2
        )
        uvicorn.Server(config).run([listener])


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        # Connections inherit it. Without it, each answer on one that is kept alive stalls for about 40 ms.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener
    except (OSError, TypeError, UnicodeError) as error:
        reason = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise UsageError(f"Cannot listen on {host}, port {port}: {reason}. Give another --port or --host.") from None


def _greet(service: "Service", url: str) -> None:
    from endstop.console.tokens import GATE, OPERATOR

    lines = {"Journal": service.store.location, "Agents": ", ".join(service.agents), "Gates": ", ".join(service.gates)}
    if not service.tokens.callers():
        roles = {OPERATOR, "user"}
        for policy in service.policies.values():
            roles |= {rule.name for tool in policy.expanded().tools.values() for rule in tool.approve}
            roles |= {guard.role for guard in policy.guards if guard.role}
        name, held = login_name() or "admin", sorted(roles - {GATE})
        lines["Token"] = service.tokens.add(name, held)
        lines[""] = f"It is shown only now. It is for {name}, with the roles {', '.join(held)}."
    for label, text in (lines | {"Console": url}).items():
        if text:
            out.print(
                plain(f"{label:9}", "dim") + plain(text, "bold" if label in ("Token", "Console") else ""),
                soft_wrap=True,
            )
