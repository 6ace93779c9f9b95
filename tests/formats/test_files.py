"""Every other format that the first release stored opens whole, and a newer version of any is refused unchanged."""

import hashlib
import json
import re
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pytest
from mcp import types

from endstop import Agent, EndstopError, Runs, ToolError, load_policy
from endstop.adaptive import AdaptiveGuard, Checks
from endstop.console import Tokens
from endstop.console.tokens import decoded
from endstop.integrations.mcp.pins import Pins
from endstop.memory import Memory
from endstop.policy import Attempt, Machine
from endstop.proof import Story
from endstop.proof.claims import check_claim, load_rulebook
from endstop.risk import RiskMonitor
from endstop.sandbox import SkillLibrary
from endstop.teams.messages import Post
from endstop.testing import ScriptedModel, call, recorded_runs
from endstop.training import dataset
from endstop.worlds.web.saved_tabs import SavedTabs
from tests.formats.desk import KEPT, letters

DIGEST = "af0268ba2436a25f5d26b3609d6ac332699af2dca7b0feb284334cee0afae575"
PINNED = types.Tool(name="refund", description="Refund.", input_schema={"type": "object"})


def contents(folder):
    files = (path for path in sorted(Path(folder).rglob("*")) if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def test_the_samples_are_as_they_were_made():
    digest = hashlib.sha256(b"".join(name.encode() + body for name, body in contents(KEPT).items()))
    assert digest.hexdigest() == DIGEST, (
        "These files stand for what users have stored. Restore them, and mend the code."
    )


def test_a_policy_with_every_key():
    policy, now = load_policy("every_key.yaml"), datetime(2030, 1, 1, tzinfo=UTC)
    assert (len(policy.guards), len(policy.properties), policy.others, policy.error_prefix) == (7, 3, "ask", "Error:")
    machine, refund = Machine(policy, {"customer": "ada"}), Attempt("refund", {"id": "A1", "amount": 300}, now)
    assert machine.check(refund).decision == "deny"
    machine.succeed(Attempt("get_order", {"id": "A1"}, now), {"id": "A1", "total": 380})
    assert machine.check(refund).decision == "ask"
    machine.succeed(refund, "refunded")
    assert [each.say for each in machine.check(refund).breaches] == ["That is over the limit."]
    assert machine.check(Attempt("inquire", {"subject": "fraud"}, now)).decision == "ask"


def test_a_rulebook_and_a_story():
    assert check_claim("rulebook.yaml", "may_borrow", facts={"member": True, "fines": 0}).verdict == "valid"
    assert Story.from_json(json.loads(Path("story.json").read_text())).settles(load_policy("desk.yaml"), "can-refund")


def test_a_memory():
    memory = Memory("memory.sqlite", embedder=letters)
    first, *_ = memory.search("Refunds take five days.")
    assert (first.source, first.trust, first.meta) == ("handbook", "gold", {"page": 3})
    [episode] = memory.search("refund", kind="episodic", user="ada")
    assert episode.text == "Ada asked about a refund." and list(episode.links) == [first.id]
    notice, *_ = memory.search("The Köln office is shut.", facts={"site": "north"})
    assert (notice.source, notice.ttl) == ("notice", 3e9) and memory.history(notice.id)
    assert "This was erased." not in [item.text for item in memory.items()]
    assert memory.get(memory.add("A new note.")).text == "A new note."


def test_skills():
    library = SkillLibrary("skills.sqlite")
    assert [(each.version, each.code.split()[-1]) for each in library.versions("count")] == [(1, "1"), (2, "2")]
    assert [each.version for each in library.search("stock")] == [2]


def test_learnt_checks():
    [check] = (checks := Checks("checks.sqlite")).list()
    assert (check.state, check.incident.description) == ("live", "Deleted a bucket.")
    checks.retire(check.id, by="grace")
    assert checks.list()[0].state == "retired"


@pytest.mark.heavy
def test_a_learnt_check_still_flags_its_incident_with_the_real_encoder():
    def shell(command: str) -> None: ...

    model = ScriptedModel(call("shell", command="aws s3 rm s3://data --recursive"), "Done.")
    agent = Agent(model, tools=[shell], guards=[AdaptiveGuard(Checks("checks.sqlite"))], journal=":memory:")
    assert "c1 v1" in agent.run_sync("Tidy up.").pending[0].text


def test_a_risk_model():
    def look() -> None: ...

    monitor = RiskMonitor("risk.json", 0.1, action="stop", any_agent=True)
    agent = Agent(ScriptedModel(call("look"), "Done."), tools=[look], guards=[monitor], journal=":memory:")
    outcome = agent.run_sync("Look.")
    assert outcome.why == "too_risky" and "%" in outcome.detail


def test_training_data_and_a_browsers_tab():
    assert dataset.read("training.jsonl")[0][0] == ("user", "Six times seven?")
    place = SavedTabs(Path("browser")).load("sample")
    assert (place.cookies[0]["value"], place.steps) == ("kettle", [["click", "e1"]])
    assert (place.held.request.body, place.answer.body) == ("item=1", b"<p>Thanks</p>")


def posts():
    entries = Runs("journal.sqlite").events("team")
    return [each.event.data for each in entries if getattr(each.event, "topic", "") == "conversation"]


def outbox():
    return decoded(Runs("journal.sqlite").store.records.get("console/outbox/sample"))


def pins():
    return Pins(Runs("journal.sqlite").store, "gated")


def test_the_records_in_a_journal():
    assert outbox().items() >= {"run": "waiting", "attempts": 2, "due": 0, "sent": False}.items()
    assert pins().see("refund", PINNED.model_copy(update={"description": "Pay."})).before["description"] == "Refund."
    assert pins().see("refund", PINNED) is None
    assert {"clerk", "editor"} <= {Post.from_node(data).role for data in posts()}


NEWER_RECORDS = """update {0} set {1} = cast(replace(cast({1} as text), '"format":1', '"format":2') as blob)"""


@pytest.mark.parametrize(
    ("name", "change", "use"),
    [
        ("journal.sqlite", "pragma user_version = 3", lambda: Runs("journal.sqlite").list()),
        ("journal.sqlite", "pragma user_version = 3", lambda: recorded_runs("journal.sqlite")),
        ("journal.sqlite", NEWER_RECORDS.format("records", "value"), lambda: Tokens("journal.sqlite").revoke("grace")),
        ("journal.sqlite", NEWER_RECORDS.format("records", "value"), outbox),
        ("journal.sqlite", NEWER_RECORDS.format("inbox", "body"), lambda: pins().see("refund", PINNED)),
        ("memory.sqlite", "pragma user_version = 2", lambda: Memory("memory.sqlite", embedder=letters).add("New.")),
        ("skills.sqlite", "pragma user_version = 3", lambda: SkillLibrary("skills.sqlite").retire("count", "Old.")),
        ("checks.sqlite", "pragma user_version = 2", lambda: Checks("checks.sqlite").list()),
    ],
)
def test_a_newer_database_is_refused_unchanged(name, change, use):
    with closing(sqlite3.connect(name, isolation_level=None)) as db:
        assert db.execute("pragma user_version").fetchone() == (1,)
        db.execute(change)
        if name == "journal.sqlite" and "user_version" not in change:
            Runs(name).list()  # the journal itself is migrated; the record is not to be touched
        before = [*db.execute("pragma user_version"), *db.iterdump()]
        with pytest.raises(EndstopError, match="Upgrade"):
            use()
        assert [*db.execute("pragma user_version"), *db.iterdump()] == before


@pytest.mark.parametrize(
    ("name", "key", "use"),
    [
        ("export.jsonl", r"\A\{\"\w+\"", lambda path: Runs("new.db").import_from(path)),
        ("every_key.yaml", "endstop", load_policy),
        ("rulebook.yaml", "rulebook", load_rulebook),
        ("story.json", '"format"', lambda path: Story.from_json(json.loads(path.read_text()))),
        ("risk.json", '"endstop_risk"', lambda path: RiskMonitor(path, 0.5)),
        ("training.jsonl", '"version"', dataset.read),
        ("browser/*", '"version"', lambda path: SavedTabs(path.parent).load("sample")),
    ],
)
def test_a_newer_file_is_refused_unchanged(name, key, use):
    [path] = Path().glob(name)
    newer, found = re.subn(f"({key}: ?)1", r"\g<1>9", path.read_text("utf-8"), count=1)
    assert found
    path.write_text(newer, "utf-8")
    with pytest.raises((EndstopError, ToolError), match=r"(format|version).*\b9\b"):
        use(path)
    assert path.read_text("utf-8") == newer


def test_a_teams_newer_message_is_refused():
    with pytest.raises(EndstopError, match="Upgrade"):
        Post.from_node(posts()[0] | {"version": 2})
