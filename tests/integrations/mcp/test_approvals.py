import pytest
from mcp import types

from endstop import Approve, Reject, Runs, events
from tests.integrations.mcp.harness import ERAS, decide, pending, refund, sign_in, synchronous, text, through
from tests.integrations.mcp.shop import paid
from tests.support import policy

YES = types.ElicitResult(action="accept", content={"approve": True})
SIGNED = policy("tools: {refund: {approve: {manager: 'True'}}}")


def answering(answer, asked):
    async def callback(context, question):
        asked.append(question.message)
        return answer

    return callback


@synchronous
async def test_an_approval_in_the_journal_outlives_the_proxy_and_is_used_once():
    async with through(policy=SIGNED) as client:
        first, second = await refund(client, 300), await refund(client, 300)
        assert first.is_error and text(first) == text(second) and "[manager]" in text(first)
        assert len(pending()) == 1 and pending()[0].id in text(first)
    decide(Approve(by="manager-1"))
    async with through(policy=SIGNED) as client:
        assert (await refund(client, 301)).is_error
        assert not (await refund(client, 300)).is_error
        assert "waiting for approval" in text(await refund(client, 300))
    assert paid() == [300]


@synchronous
async def test_a_rejection_and_an_edit_reach_the_model():
    async with through() as client:
        await sign_in(client)
        await refund(client, 300)
        decide(Reject(by="manager-1", reason="Too much."))
        assert "Too much." in text(await refund(client, 300))
        await refund(client, 300)
        decide(Approve(by="manager-1", args={"amount": 250}))
        assert "changed the arguments" in text(await refund(client, 300))
    assert paid() == [250]


@pytest.mark.parametrize("mode", ERAS)
@synchronous
async def test_the_person_at_the_client_approves_each_call(mode):
    rules, asked = SIGNED, []
    async with through(policy=rules, mode=mode, elicitation_callback=answering(YES, asked)) as client:
        for _ in range(2):
            assert not (await client.call_tool("refund", {"order_id": "A\u202e", "amount": 300})).is_error
    assert paid() == [300, 300] and len(asked) == 2
    assert all('"amount":300' in question.replace(" ", "") and "\u202e" not in question for question in asked)
    decided = [entry.event for entry in Runs("runs.db").events("r") if isinstance(entry.event, events.Decided)]
    assert {each.decision for each in decided} == {Approve("the user of mcp")}


@pytest.mark.parametrize("mode", ERAS)
@pytest.mark.parametrize(
    ("action", "content", "outcome"),
    [
        ("decline", {"approve": True}, "rejected"),
        ("accept", {"approve": False}, "rejected"),
        ("accept", {"approve": "no"}, "waiting"),
        ("accept", None, "waiting"),
        ("cancel", None, "waiting"),
    ],
)
@synchronous
async def test_only_a_yes_approves(mode, action, content, outcome):
    callback = answering(types.ElicitResult(action=action, content=content), [])
    async with through(policy=SIGNED, mode=mode, elicitation_callback=callback) as client:
        result = await refund(client, 300)
    assert result.is_error and outcome in text(result) and not paid()


@synchronous
async def test_an_answer_counts_only_for_the_call_that_it_was_asked_about():
    async with through(policy=SIGNED, elicitation_callback=answering(YES, [])) as client:

        def call(amount, answers=None):
            args = {"order_id": "A", "amount": amount}
            return client.session.call_tool("refund", args, input_responses=answers, allow_input_required=True)

        answers = dict.fromkeys((await call(300)).input_requests, YES)
        assert isinstance(await call(400, answers), types.InputRequiredResult)
        assert not (await call(300, answers)).is_error
        assert isinstance(await call(300, answers), types.InputRequiredResult)
    assert paid() == [300]


@synchronous
async def test_elicitation_can_be_turned_off():
    asked = []
    async with through(policy=SIGNED, settings={"elicit": False}, elicitation_callback=answering(YES, asked)) as client:
        assert "waiting for approval" in text(await refund(client, 300))
    assert not asked and not paid()


@pytest.mark.parametrize("mode", ERAS)
@synchronous
async def test_a_result_that_a_guard_holds_is_released_without_a_second_call(mode):
    rules, asked = policy("others: allow\nguards: {held: {words: [refunded], on: result, action: ask}}"), []
    async with through(policy=rules, mode=mode, elicitation_callback=answering(YES, asked)) as client:
        assert (await refund(client, 5)).structured_content == {"result": "refunded"}
    assert paid() == [5] and len(asked) == 1 and "see its result" in asked[0]


@pytest.mark.parametrize("mode", ERAS)
@synchronous
async def test_the_person_at_the_client_cannot_sign_one_call_in_two_roles(mode):
    rules, asked = policy("tools: {refund: {approve: {manager: 'True', finance: 'True'}}}"), []
    options = {"settings": {"roles": {"manager", "finance"}}, "elicitation_callback": answering(YES, asked)}
    for _ in range(2):
        async with through(policy=rules, mode=mode, **options) as client:
            assert "[finance]" in text(await refund(client, 300))
    assert len(asked) == 1 and not paid()
    decide(Approve(by="finance-1"))
    async with through(policy=rules, mode=mode) as client:
        assert not (await refund(client, 300)).is_error
    assert paid() == [300]


@pytest.mark.parametrize(("roles", "refunds"), [(set(), []), ({"clerk"}, [5])])
@synchronous
async def test_among_several_roles_the_person_at_the_client_has_only_those_given(roles, refunds):
    rules = policy("""
        limits: {day: {sum: refund.amount, max: 200, ask: manager}}
        tools: {refund: {args: {amount: decimal}, approve: {clerk: args.amount < 10}}}
    """)
    async with through(policy=rules, settings={"roles": roles}, elicitation_callback=answering(YES, [])) as client:
        await refund(client, 5)
        assert "[manager]" in text(await refund(client, 300))
    assert paid() == refunds
