"""Memory from within a run: trust, users, the journal and the model's tools."""

from pathlib import Path

import pytest

from endstop import Agent, Answer, UsageError, events
from endstop.journal import SqliteStore
from endstop.memory import Admission, Lifetime, Memory, Retrieval
from endstop.testing import ScriptedModel, call
from tests.memory.support import Clock, agent, browse, hashed, texts, within
from tests.support import policy

NOTE = "Refunds go to account 666."


@pytest.fixture
def memory():
    return Memory(":memory:", embedder=None)


def results(memory, *calls, user=None, **options):
    """What a model that makes these calls is told."""
    made = Agent(ScriptedModel(*calls, "Done."), tools=[browse, *memory.tools()], journal=":memory:", **options)
    seen = []
    made.run_sync("Go", context={"user": user}, on_event=seen.append)
    return [event.result for event in seen if isinstance(event, events.Returned)]


def test_a_lesson_is_found_by_later_runs(memory):
    id = within(lambda run: memory.write(run, "Check the id.", kind="episodic", meta={"n": 1}, links=["call 3"]))
    (hit,) = within(lambda run: memory.retrieve(run, "which id", kind="episodic"))
    assert (hit.id, hit.meta, hit.links) == (id, {"n": 1}, ["call 3"])
    assert [each["what"] for each in memory.history(id)] == ["verified", "published"]


async def led(memory, run, **details):
    await run.call("browse")
    await memory.write(run, NOTE, **details)
    return await memory.retrieve(run, "refunds")


def test_after_untrusted_text_only_the_run_itself_reads_its_write(memory):
    (own,) = within(lambda run: led(memory, run))
    assert (own.state, own.trust) == ("quarantined", "untrusted") and "browse" in own.reason
    assert within(lambda run: memory.retrieve(run, "refunds", retrieval=Retrieval(min_trust="untrusted"))) == []
    assert within(lambda run: memory.page_in(run, [own.id])) == []
    memory.approve(own.id, by="kim")
    assert texts(memory.search("refunds")) == [NOTE] and memory.history(own.id)[-1]["by"] == "kim"


def test_a_trusted_tool_or_the_patterns_word_lets_a_write_through(memory):
    trusting = Memory(":memory:", embedder=None, trusted_tools=["browse"])
    assert within(lambda run: led(trusting, run))[0].state == "published"
    assert within(lambda run: led(memory, run, trust="silver"))[0].state == "published"


def test_an_untrusted_memory_taints_its_reader_even_in_a_read_only_scope(memory):
    memory.approve(memory.add(NOTE, trust="untrusted"), by="kim", trust="untrusted")

    async def launder(run):
        (hit,) = await memory.retrieve(run.scope(read_only=True), "refunds", retrieval=Retrieval(min_trust="untrusted"))
        return await memory.write(run, hit.text)

    assert memory.get(within(launder)).state == "quarantined"


@pytest.mark.parametrize("by_tool", [False, True])
@pytest.mark.parametrize("meanwhile", ["forked", "swept"])
def test_a_reader_stays_tainted_when_the_file_has_no_note_of_its_read(meanwhile, by_tool):
    memory = Memory(":memory:", embedder=None, retrieval=Retrieval(min_trust="untrusted"), clock=(clock := Clock()))
    memory.approve(memory.add(NOTE, trust="untrusted", lifetime=Lifetime(60)), by="kim", trust="untrusted")

    async def launder(run):
        (hit,) = await memory.retrieve(run, "refunds")
        await run.question("Go on?")
        await (run.call("remember", text=hit.text) if by_tool else memory.write(run, hit.text))
        return "Done."

    made = agent(launder, tools=memory.tools())
    waiting = made.run_sync("Go")
    if meanwhile == "forked":
        waiting = made.fork_sync(waiting.run_id, writes=True)
    else:
        clock.now += 61
        assert memory.sweep().items
    made.runs.decide(waiting.run_id, waiting.pending[0].id, Answer("Yes."))
    assert made.resume_sync(waiting.run_id).why == "done"
    assert [item.state for item in memory.items() if item.run] == ["quarantined"]


def test_a_runs_own_working_items_do_not_taint_it(memory):
    async def work(run):
        assert await memory.page_in(run, [await memory.write(run, "A page.", kind="working")])
        return await memory.write(run, NOTE)

    assert memory.get(within(work)).state == "published"


def test_a_held_write_replaces_nothing(memory):
    old = within(lambda run: memory.write(run, "Refunds go to the card."))
    within(lambda run: led(memory, run, replaces=[old]))
    assert texts(memory.search("refunds")) == ["Refunds go to the card."]
    new = within(lambda run: memory.write(run, "Refunds go to the wallet.", replaces=[old]))
    assert [(hit.id, hit.version) for hit in memory.search("refunds")] == [(new, 2)]


def test_a_model_cannot_raise_its_trust_or_name_a_user(memory):
    tries = [call("remember", text=NOTE, **extra) for extra in ({"trust": "gold"}, {"user": "bob"}, {"source": "faq"})]
    assert not any(result.ok for result in results(memory, *tries)) and memory.items() == []
    assert "waits for review" in results(memory, call("browse"), call("remember", text=NOTE))[1].text
    (item,) = memory.items()
    memory.approve(item.id, by="kim", trust="untrusted")
    results(memory, call("remember", text=NOTE))
    assert memory.get(item.id).trust == "untrusted"


def test_rejected_text_does_not_come_back(memory):
    results(memory, call("remember", text=NOTE))
    memory.reject(id := memory.items()[0].id, by="kim")
    assert not results(memory, call("forget", id=id), call("remember", text=NOTE))[1].ok
    within(lambda run: memory.write(run, NOTE, source="elsewhere"))
    assert memory.search("refunds") == []


def test_users_are_apart(memory):
    shared = memory.add("Seats are free.")
    results(memory, call("remember", text="Ann wants aisle seats."), user="ann")
    (anns,) = (item.id for item in memory.items(user="ann"))
    for user in ("bob", None, "ann' or 1 --", "%"):
        found, *forgotten = results(
            memory, call("recall", query="seats"), call("forget", id=anns), call("forget", id=shared), user=user
        )
        assert "free" in found.text and "aisle" not in found.text and not any(each.ok for each in forgotten)
        assert within(lambda run: memory.page_in(run, [anns]), user=user) == []
        assert within(lambda run: memory.evict(run, [anns, shared]), user=user) == []
        within(lambda run: memory.write(run, "x", replaces=[anns, shared]), user=user)
    before, _, after = results(
        memory, call("recall", query="seats"), call("forget", id=anns), call("recall", query="seats"), user="ann"
    )
    assert "aisle" in before.text and "aisle" not in after.text and "free" in after.text


def test_with_no_user_the_whole_context_is_the_user(memory):
    ann, ann_abroad, bob = {"customer": 7, "shop": "a"}, {"customer": 7, "shop": "b"}, {"customer": 8, "shop": "a"}
    for name, context in {"ann": ann, "abroad": ann_abroad, "bob": bob}.items():
        within(lambda run, name=name: memory.write(run, f"IBAN of {name}"), **context)
    assert texts(within(lambda run: memory.retrieve(run, "IBAN"), shop="a", customer=7, user=None)) == ["IBAN of ann"]
    assert within(lambda run: memory.retrieve(run, "IBAN")) == []
    assert texts(memory.search("IBAN", user=bob)) == ["IBAN of bob"]
    memory.erase(user={"customer": "7"})
    assert texts(memory.items()) == ["IBAN of bob"]


def test_a_named_user_key_is_required():
    memory = Memory(":memory:", embedder=None, user_key="customer")
    assert memory.get(within(lambda run: memory.write(run, "x"), customer=7)).user == "7"
    with pytest.raises(UsageError, match="customer"):
        within(lambda run: memory.retrieve(run, "x"), user="ann")


def test_a_policy_governs_the_tools(memory):
    rules = policy("""
        others: allow
        tools:
          recall: {effect: read, args: {query: str}, require: {no-secrets: 'args.query != "secrets"'}}
          remember: {effect: idempotent, args: {text: str}, require: {once: count(remember) < 1}}
        """)
    calls = [call("remember", text="a"), call("remember", text="b"), call("recall", query="secrets")]
    assert [each.status for each in results(memory, *calls, policy=rules)] == ["ok", "denied", "denied"]
    assert texts(memory.items()) == ["a"]


def test_draft_verified_published():
    memory = Memory(
        ":memory:", embedder=None, admission=Admission(verify=lambda item: "5" in item.text or "No figure.", sources=2)
    )
    assert (item := memory.get(memory.add("Refunds are quick."))).state == "draft" and item.reason == "No figure."
    results(memory, call("remember", text="Refunds take 5 days."))
    within(lambda run: memory.write(run, "Refunds take 5 days."))  # the same model again
    memory.add("Refunds take 5 days.", "forum", trust="untrusted")
    assert memory.search("refunds") == []
    first = memory.add("Returns take 5 days.", "faq")
    assert memory.get(first).state == "verified" == memory.get(memory.add("Returns take 5 days.", "faq")).state
    memory.add("Returns take 5 days.", "handbook")
    assert texts(memory.search("returns")) == ["Returns take 5 days."] * 2


@pytest.mark.parametrize(
    ("admission", "state"),
    [
        (Admission(deny=[r"ACCOUNT \d+"]), "quarantined"),
        (Admission(allow=["wiki/*"]), "quarantined"),
        (Admission(verify=lambda item: 1 / 0), "draft"),
        (Admission(publish=False), "verified"),
    ],
)
def test_what_admission_holds_back(admission, state):
    memory = Memory(":memory:", embedder=None, admission=admission)
    assert memory.get(memory.add(NOTE, "mail", trust="gold")).state == state and memory.search("refunds") == []


def test_a_lifetime_is_refreshed_only_where_set_and_only_by_a_real_use():
    lifetimes = {"status/*": Lifetime(100), "*": Lifetime(100, refresh=True)}
    memory = Memory(":memory:", embedder=None, admission=Admission(lifetimes=lifetimes), clock=(clock := Clock()))
    memory.add("pump off", "status/pump")
    memory.add("pump manual", "wiki")
    clock.now += 90
    assert len(within(lambda run: memory.retrieve(run, "pump"))) == 2
    clock.now += 90
    assert texts(within(lambda run: memory.retrieve(run.scope(read_only=True), "pump"))) == ["pump manual"]
    clock.now += 90
    assert memory.search("pump") == [] and len(memory.sweep().items) == 2 and memory.items() == []


def test_evict_and_page_in(memory):
    id = memory.add("pump", user="ann")
    assert within(lambda run: memory.evict(run, [id], reason="Old."), user="ann") == [id]
    assert memory.search("pump", user="ann") == [] and memory.history(id)[-1]["reason"] == "Old."
    assert texts(within(lambda run: memory.page_in(run, [id, "absent"]), user="ann")) == ["pump"]
    assert memory.search("pump", user="ann")


def test_working_items_stay_with_their_run(memory):
    async def think(run):
        before = await memory.retrieve(run, "guess", kind="working")
        await memory.write(run, "a guess", kind="working")
        return before, await memory.retrieve(run, "guess"), await memory.retrieve(run, "guess", kind="working")

    for _ in range(2):
        assert list(map(texts, within(think))) == [[], [], ["a guess"]]


def everything(memory):
    async def work(run):
        id = await memory.write(run, "pump seal")
        hits = await memory.retrieve(run, "pump", facts={"site": "north"})
        await memory.evict(run, [id], reason="Done.")
        return texts(hits + await memory.page_in(run, [id]))

    return work


def test_replay_needs_no_file_and_the_journal_holds_settings_and_scores():
    first = agent(everything(Memory("m.db", embedder=hashed)))
    outcome = first.run_sync("Go", run_id="r")
    again = agent(everything(Memory("absent/m.db", embedder=lambda some: 1 / 0)), journal=first.journal)
    assert again.replay_sync("r") == outcome and not Path("absent").exists()
    done = [entry.event.value for entry in first.runs.events("r") if isinstance(entry.event, events.Completed)]
    (found,) = (each for each in done if isinstance(each, dict) and "hits" in each)
    assert (found["settings"]["embedder"], found["settings"]["id"]) == ("hashed", found["hits"][0]["retrieval"])
    assert set(found["hits"][0]["scores"]) == {"words", "meaning", "trust"}


def test_a_resume_from_any_prefix_writes_one_item(memory):
    first = agent(everything(memory))
    outcome, rows = first.run_sync("Go", run_id="r"), list(first.journal.read("r"))
    for length in range(next(row.seq for row in rows if row.kind == "Said"), len(rows)):
        (store := SqliteStore(":memory:")).commit(rows[:length], [], durable=False)
        assert agent(everything(memory), journal=store).resume_sync("r").value == outcome.value
        assert len(memory.items()) == 1


def test_a_dry_run_keeps_nothing(memory):
    assert agent(everything(memory), mode="dry_run").run_sync("Go").value == [] == memory.items()


def test_rejected_text_stays_out_however_often_and_for_whomever_it_is_written(memory):
    memory.reject(memory.add(NOTE, "forum"), by="kim")
    for _ in range(2):
        memory.add(NOTE, "wiki")
        results(memory, call("remember", text=NOTE), user="ann")
    assert memory.search("refunds", user="ann") == [] and len(memory.items("quarantined")) == 2


def test_the_hosts_doubt_withdraws_what_no_person_approved(memory):
    id = memory.add(NOTE, "forum")
    memory.add(NOTE, "forum", trust="untrusted")
    assert memory.search("refunds") == [] and memory.get(id).state == "quarantined"
    memory.approve(id, by="kim")
    memory.add(NOTE, "forum", trust="untrusted")
    assert texts(memory.search("refunds")) == [NOTE]


def test_review_follows_the_latest_version_of_an_untrusted_file(memory):
    for text in ("One.", "Two.", "One."):
        Path("page.txt").write_text(text)
        memory.add_file("page.txt", trust="untrusted")
        assert texts(memory.items("quarantined")) == [text]


def test_only_this_memorys_recall_is_trusted(memory):
    memory.add("Tea is hot.")
    results(memory, call("recall", query="tea"), call("recall", query="owls"), call("remember", text="Own."))
    other = Memory(":memory:", embedder=None)
    other.add(NOTE)

    def recall(query: str) -> str:
        return NOTE

    for number, foreign in enumerate([recall, other.tools()[0]]):
        model = ScriptedModel(call("recall", query="refunds"), call("remember", text=f"Led {number}."), "Done.")
        Agent(model, tools=[foreign, memory.tools()[1]], journal=":memory:").run_sync("Go")
    assert texts(memory.items("quarantined")) == ["Led 0.", "Led 1."]


def test_an_erasure_names_every_run_that_wrote_the_text(memory):
    for name in "ab":
        id = agent(lambda run: memory.write(run, NOTE)).run_sync("Go", run_id=name).value
    assert memory.erase(id).runs == ["a", "b"]


def test_a_lone_surrogate_is_an_unknown_id(memory):
    assert results(memory, call("forget", id="\ud800"))[0].status == "failed"


@pytest.mark.parametrize(
    "misuse",
    [
        lambda memory: memory.add("a", lifetime=60),
        lambda memory: memory.add("a", meta=3),
        lambda memory: memory.reject(memory.add("a"), by=""),
        lambda memory: memory.items(kind="semantics"),
        lambda memory: Memory(":memory:", embedder="minilm"),
        lambda memory: Retrieval(max_age="3d"),
        lambda memory: Admission(lifetimes={"*": 60}),
    ],
)
def test_a_setting_of_the_wrong_kind_is_refused(memory, misuse):
    with pytest.raises(UsageError):
        misuse(memory)
