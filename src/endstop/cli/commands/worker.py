"""`endstop worker`."""

import asyncio
import logging
import signal
from typing import TYPE_CHECKING, Annotated

import typer

from endstop.cli.app import app
from endstop.cli.loading import AgentJournal, ModelName, load_agent
from endstop.cli.terminal import errors, plain

if TYPE_CHECKING:
    from endstop.runtime.temporal import Dispatcher


@app.command()
def worker(
    agents: Annotated[list[str], typer.Argument(metavar="AGENT...", help="module:attribute or file.py:attribute.")],
    temporal: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="By default, TEMPORAL_ADDRESS or 127.0.0.1:7233.")
    ] = None,
    namespace: Annotated[str | None, typer.Option(metavar="NAME", help="Temporal's. Use one for each journal.")] = None,
    slots: Annotated[int, typer.Option(min=1, max=10_000, metavar="N", help="Runs at once, for each agent.")] = 100,
    model: ModelName = None,
    journal: AgentJournal = None,
) -> None:
    """Work on the runs that Temporal hands out, until Ctrl-C or SIGTERM."""

    from endstop.runtime.temporal import Dispatcher

    loaded = [load_agent(name, model=model, journal=journal) for name in dict.fromkeys(agents)]
    logging.basicConfig(level=logging.WARNING, handlers=[_Lines()], format="%(asctime)s %(message)s")
    logging.getLogger("endstop.worker").setLevel(logging.INFO)
    logging.getLogger("temporalio.activity").setLevel(logging.ERROR)  # it would repeat each failure that is logged
    asyncio.run(_serve(Dispatcher(loaded, address=temporal, namespace=namespace), slots))


async def _serve(dispatcher: "Dispatcher", slots: int) -> None:

    from endstop.runtime.temporal import work

    stop, loop = asyncio.Event(), asyncio.get_running_loop()

    def on_signal(number: int) -> None:
        logging.getLogger("endstop.worker").info("Stopping. The same signal again leaves any running write in doubt.")
        loop.remove_signal_handler(number)
        signal.signal(number, signal.SIG_DFL)
        stop.set()

    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, on_signal, number)
    await work(dispatcher, stop, slots=slots)


class _Lines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        style = "red" if record.levelno >= logging.ERROR else "yellow" if record.levelno >= logging.WARNING else ""
        errors.print(plain(self.format(record), style), soft_wrap=True)
