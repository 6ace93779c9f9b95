"""Made the samples in `1/`, once: `python -m tests.formats.make FOLDER`. It is kept to show what is in them.

Never make them again. They are worth something only as what the first release wrote. A new format gets a new folder.
"""

import asyncio
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from mcp import types

from endstop import Answer, Approve, Resolve, Runs, Waiting, events
from endstop.adaptive import Checks, Incident, learn
from endstop.console import Tokens
from endstop.console.tokens import encoded
from endstop.integrations.mcp.pins import Pins
from endstop.memory import Lifetime, Memory
from endstop.proof import check
from endstop.risk import assess
from endstop.runtime.temporal import Dispatcher, work
from endstop.runtime.temporal.segment import enqueue
from endstop.sandbox import Skill, SkillLibrary
from endstop.traces import read_traces
from endstop.training import Annotated, Insertion, export
from endstop.worlds.web.network import PageRequest, Response
from endstop.worlds.web.saved_tabs import SavedTab, SavedTabs
from endstop.worlds.web.submission import Submission
from tests import servers
from tests.formats.desk import KEPT, Desk, letters

ADA = {"customer": "ada"}


def runs():
    desk = Desk("journal.sqlite")
    agent = desk.agent()

    def start(run_id, task, customer=None):
        return desk.agent(run_id).run_sync(task, run_id=run_id, context={"customer": customer or run_id})

    def decide(outcome, decision):
        agent.runs.decide(outcome.run_id, outcome.pending[0].id, decision)
        return outcome.run_id

    start("chat", "Look up the order.", "ada")
    agent.send_sync("chat", "Refund 50, then 900.")
    start("waiting", "Refund 300.", "ada")
    decide(start("decided", "Refund 300."), Approve("grace", args={"amount": 250}))
    agent.runs.cancel(start("cancelled", "Refund 300.").run_id, by="grace")
    agent.resume_sync("cancelled")
    start("frames", "Inquire.")
    start("shadow", "Refund 50, then 900.")
    start("team", "Say hello.")
    desk.agent("busy").resume_sync(decide(start("busy", "Go."), Answer("Blue.", by="ada")))
    agent.fork_sync("chat", step=1, new_id="fork")
    start("erased", "Look up the order.")
    agent.runs.erase({"customer": "erased"})
    desk.line_is_down = True
    start("doubt", "Wire it.")
    released = start("released", "Wire it.")
    desk.line_is_down = False
    agent.resume_sync(decide(released, Resolve(False, by="grace")))
    desk.gate().call_sync("gated", "first", "refund", {"amount": 100}, context=ADA)
    with suppress(Waiting):
        desk.gate().call_sync("gated", "second", "refund", {"amount": 250}, context={"customer": "ada"})
    enqueue(agent, "Look up the order.", "queued", ADA)


def records():
    store = Runs("journal.sqlite").store
    Pins(store, "gated").see(
        "refund", types.Tool(name="refund", description="Refund.", input_schema={"type": "object"})
    )
    store.records.put("console/outbox/sample", encoded(run="waiting", attempts=2, due=0, sent=False))
    return Tokens(store).add("grace", ["manager"])


def knowledge():
    memory = Memory("memory.sqlite", embedder=letters)
    first = memory.add("Refunds take five days.", "handbook", trust="gold", meta={"page": 3})
    memory.add("Ada asked about a refund.", "desk", user="ada", kind="episodic", links=[first])
    memory.add("The Köln office is shut.", "notice", lifetime=Lifetime(3e9), conditions={"site": "north"})
    memory.erase(memory.add("This was erased.", "desk"))
    skills = SkillLibrary("skills.sqlite")
    for value in (1, 2):
        skills.add(Skill("count", "Counts the stock.", f"def count():\n    return {value}\n"))
    incident = Incident("Deleted a bucket.", tool="shell", args={"command": "aws s3 rm s3://data --recursive"})
    checks = Checks("checks.sqlite")
    checks.activate(learn(checks, incident).id, by="grace")


def results():
    Path("policy.yaml").write_text("endstop: 1\nname: refunds\ntools: {look: {effect: read}, refund: {}}\n")
    traces = [trace for trace in read_traces("journal.sqlite") if trace.id in ("chat", "shadow", "fork")]
    assess("policy.yaml", traces, "called(refund)", pool=True, each_run=True)[0].save("risk.json")
    story = check(KEPT / "desk.yaml").properties["can-refund"].story
    Path("story.json").write_text(json.dumps(story.to_json(), default=str, indent=1) + "\n")
    kept = (Insertion(7, "[calculator(6 * 7)", "42", 1.5),)
    export([Annotated("Six times seven?", "It is: 42.", kept, kept)], "training.jsonl")
    held = Submission("k1", PageRequest("POST", "https://shop.example/buy", {"accept": "*/*"}, "item=1"), {})
    cookies = [{"name": "basket", "value": "kettle", "domain": "shop.example", "path": "/"}]
    page = Response(200, [("content-type", "text/html")], b"<p>Thanks</p>")
    SavedTabs(Path("browser")).save("sample", SavedTab("https://shop.example/", [["click", "e1"]], cookies, held, page))


def postgres():
    with servers.postgres() as server:
        url = server.new_database()
        Runs(url).import_from("journal.sqlite")
        options = ["--schema=endstop", "--no-owner", "--no-privileges", "--inserts"]
        dump = subprocess.run([server._programs / "pg_dump", *options, url], capture_output=True, text=True, check=True)
    lines = [line for line in dump.stdout.splitlines() if line and not line.startswith(("--", "\\"))]
    Path("postgres.sql").write_text("\n".join(lines) + "\n")


async def temporal(address):
    """An approval with a time limit, so that the workflow sets a timer and is then woken."""
    agent = replace(Desk("temporal.db").agent(), approval_seconds=3600)
    dispatcher, stop = Dispatcher([agent], address=address), asyncio.Event()
    dispatcher._settings["identity"] = "worker"  # in place of this process and host
    await dispatcher.start("desk", "Refund 300.", run_id="r", context=ADA)
    worker = asyncio.create_task(work(dispatcher, stop))
    handle = (await dispatcher.client()).get_workflow_handle("endstop/desk/r")
    while "TIMER_STARTED" not in (await handle.fetch_history()).to_json():
        await asyncio.sleep(0.1)
    agent.runs.decide("r", agent.runs.get("r").pending[0].id, Approve("grace"))
    await dispatcher.wake("desk", "r")
    await handle.result()
    stop.set()
    await worker
    history = json.loads((await handle.fetch_history()).to_json())
    Path("temporal.json").write_text(json.dumps(history, separators=(",", ":")) + "\n")


def main(target):
    if (target / "journal.sqlite").exists():
        sys.exit(f"{target} holds samples already. They are never made again.")
    os.chdir(tempfile.mkdtemp())
    runs()
    token, journal = records(), Runs("journal.sqlite")
    journal.export("export.jsonl")
    knowledge()
    results()
    postgres()
    with servers.temporal() as server:
        asyncio.run(asyncio.wait_for(temporal(server.address), 40))
    heads = {each.stream: each.head for each in journal.verify()}
    Path("expected.json").write_text(
        json.dumps({"token": token, "heads": heads, "kinds": [*events.KINDS]}, indent=1) + "\n"
    )
    for path in Path().glob("*.sqlite"):  # a backup is one whole file, whatever its write-ahead log held
        with closing(sqlite3.connect(path)) as source, closing(sqlite3.connect(target / path)) as copy:
            source.backup(copy)
    for path in (*Path().glob("*.json*"), Path("postgres.sql")):
        shutil.copy(path, target)
    shutil.copytree("browser", target / "browser")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
