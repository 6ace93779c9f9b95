import asyncio
from pathlib import Path

import pytest
from mcp import MCPError, types
from mcp.server.mcpserver import Context, MCPServer

from endstop import Resolve, Runs, UsageError, events
from tests.integrations.mcp.harness import ERAS, decide, pending, refund, sign_in, synchronous, text, through
from tests.integrations.mcp.shop import BROKEN, CRASHING, DECLINED, SLOW, make_shop, paid, until
from tests.support import policy


@pytest.mark.parametrize("upstream_era", ERAS)
@pytest.mark.parametrize("mode", ERAS)
@synchronous
async def test_rules_hold_between_any_two_revisions(mode, upstream_era):
    async with through(mode=mode, upstream_era=upstream_era) as client:
        assert client.instructions == "Be kind."
        assert [tool.name for tool in (await client.list_tools()).tools] == ["find_user", "get_order", "refund"]
        early = await refund(client, 5)
        assert early.is_error and "[looked-up] Look the order up first." in text(early)
        assert (await sign_in(client)).structured_content["total"] == 900
        results = await asyncio.gather(*(refund(client, 190) for _ in range(3)))
        assert sorted(result.is_error for result in results) == [False, False, True]
        assert "[others]" in text(await client.call_tool("close_shop"))
        assert "[tool]" in text(await client.call_tool("refnud"))
        assert "[args]" in text(await refund(client, "5"))
    assert paid() == [190, 190] and not Path("closed").exists()


@synchronous
async def test_progress_passes_but_tells_nothing_of_a_withheld_result():
    heard = []

    async def hear(*report):
        heard.append(report)

    async with through() as client:
        await sign_in(client)
        order = await client.call_tool("get_order", {"order_id": "B"}, progress_callback=hear)
        assert order.is_error and "own-order" in text(order) and "user-other" not in order.model_dump_json()
        await refund(client, 5, progress_callback=hear)
        await until(lambda: len(heard) == 2)
    assert heard == [(1, 2, None), (1, 2, "paying")]


@synchronous
async def test_a_restart_keeps_the_state_of_a_named_run():
    async with through() as client:
        await sign_in(client)
        await refund(client, 200)
        await refund(client, 198)
    async with through() as client:
        assert "[cap]" in text(await refund(client, 150))
        assert not (await refund(client, 100)).is_error
    assert paid() == [200, 198, 100]


@pytest.mark.parametrize("errors", ["failed", "doubt"])
@synchronous
async def test_an_error_means_nothing_happened_unless_the_policy_says_otherwise(errors):
    async with through(policy=policy(f"tools: {{refund: {{errors: {errors}}}}}")) as client:
        first, second = await refund(client, DECLINED), await refund(client, 5)
        assert first.is_error
        if errors == "failed":
            assert "the bank declined" in text(first) and paid() == [5]
        else:
            assert "in doubt" in text(first) and "in doubt" in text(second) and not paid()
            decide(Resolve(done=True, result="refunded"))
            assert not (await refund(client, 5)).is_error and paid() == [5]


@synchronous
async def test_an_internal_error_leaves_doubt_and_a_retry_gets_the_operators_answer():
    async with through() as client:
        await sign_in(client)
        assert "in doubt" in text(await refund(client, BROKEN))
    async with through() as client:
        assert "in doubt" in text(await refund(client, 5))
        decide(Resolve(done=True, result="refunded"))
        assert (await refund(client, BROKEN)).structured_content == {"result": "refunded"}
    assert paid() == [BROKEN]


@synchronous
async def test_a_write_that_times_out_is_in_doubt():
    async with through(policy=policy("tools: {refund: {}}"), settings={"timeout": 0.05}) as client:
        assert "in doubt" in text(await refund(client, SLOW))


@pytest.mark.parametrize("mode", ERAS)
@synchronous
async def test_cancelling_a_read_reaches_the_server(mode):
    server, seen = MCPServer("slow"), []

    @server.tool()
    async def wait() -> str:
        seen.append("began")
        try:
            await asyncio.Event().wait()
        finally:
            seen.append("ended")

    async with through(server, policy=policy("tools: {wait: {effect: read}}"), mode=mode) as client:
        call = asyncio.create_task(client.call_tool("wait"))
        await until(lambda: seen)
        call.cancel()
        await until(lambda: seen == ["began", "ended"])
        assert not pending()


@synchronous
async def test_a_cancelled_write_ends_and_is_not_repeated_and_a_queued_one_never_starts():
    def proposed():
        return sum(isinstance(entry.event, events.Proposed) for entry in Runs("runs.db").events("r"))

    async with through(policy=policy("tools: {refund: {}}")) as client:
        calls = [asyncio.create_task(refund(client, SLOW))]
        await until(paid)
        calls.append(asyncio.create_task(refund(client, 7)))
        await until(lambda: proposed() == 2)
        for call in calls:
            call.cancel()
        await asyncio.wait(calls)
        await client.list_tools()
        Path("go").touch()
        again = await refund(client, SLOW)
        assert not again.is_error and "not made again" in text(again)
        await refund(client, 8)
    assert paid() == [SLOW, 8] and not pending()


@synchronous
async def test_several_servers_share_one_policy():
    rules = policy("""
        tools:
          refund: {args: {amount: decimal}}
          eu_refund:
            require: {one-shop: not called(refund)}
    """)
    async with through(make_shop(), make_shop(), policy=rules, prefixes=("", "eu_")) as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == ["refund", "eu_refund"]
        assert not (await client.call_tool("eu_refund", {"order_id": "A", "amount": 1})).is_error
        await refund(client, 2)
        assert "one-shop" in text(await client.call_tool("eu_refund", {"order_id": "A", "amount": 3}))
    assert paid() == [1, 2]
    with pytest.raises(UsageError, match="both have a tool 'refund'"):
        async with through(make_shop(), make_shop(), policy=rules):
            pass


@synchronous
async def test_images_pass_and_only_their_hashes_are_journalled():
    server, image = MCPServer("camera"), types.ImageContent(data="cGl4ZWxz", mime_type="image/png")
    server.add_tool(lambda: image, name="look")
    async with through(server, policy=policy("others: allow")) as client:
        assert (await client.call_tool("look")).content == [image]
    journal = repr(list(Runs("runs.db").events("r")))
    assert "image/png" in journal and image.data not in journal


@synchronous
async def test_arguments_arrive_as_they_were_judged_with_a_key_that_holds_across_retries():
    server, seen = MCPServer("flaky", log_level="CRITICAL"), []

    @server.tool()
    def put(value: int | None, context: Context) -> None:
        seen.append((value, context.request_context.meta["endstop/key"]))
        if len(seen) == 1:
            raise MCPError(types.INTERNAL_ERROR, "try again")

    async with through(server, policy=policy("tools: {put: {effect: idempotent}}")) as client:
        assert not (await client.call_tool("put", {"value": None})).is_error
    assert len(seen) == 2 and seen[0] == seen[1] and seen[0][0] is None


@synchronous
async def test_shadow_mode_hides_and_denies_nothing():
    async with through(settings={"mode": "shadow"}) as client:
        assert len((await client.list_tools()).tools) == 5
        assert not (await refund(client, 900)).is_error
    assert any(isinstance(entry.event, events.Shadowed) for entry in Runs("runs.db").events("r"))


@synchronous
async def test_a_guard_redacts_both_the_text_and_the_structured_content():
    rules = policy("others: allow\nguards: {ids: {words: [user-other], on: result, action: redact}}")
    async with through(policy=rules) as client:
        order = await client.call_tool("get_order", {"order_id": "B"})
    assert order.structured_content["total"] == 900 and "user-other" not in order.model_dump_json()


@pytest.mark.parametrize(("tools", "message"), [("", None), (", tools: [find_user]", "user-other")])
@synchronous
async def test_progress_tells_nothing_that_a_guard_would_take_from_the_result(tools, message):
    guard = f"{{words: [user-other], on: result, action: block{tools}}}"
    rules, heard = policy(f"tools: {{find_user: {{}}, get_order: {{}}}}\nguards: {{ids: {guard}}}"), []

    async def hear(*report):
        heard.append(report)

    async with through(policy=rules) as client:
        await client.call_tool("get_order", {"order_id": "B"}, progress_callback=hear)
        await until(lambda: heard)
    assert heard == [(1, 2, message)]


@synchronous
async def test_a_write_that_crashes_in_its_server_is_in_doubt_and_is_not_made_again():
    async with through(policy=policy("tools: {refund: {}}")) as client:
        for _ in range(2):
            assert "in doubt" in text(await refund(client, CRASHING))
    assert paid() == [CRASHING]


@pytest.mark.parametrize(
    ("error", "upstream_era", "errors", "is_counted"),
    [
        ("The mail server is down.", "auto", "", True),
        ("The mail server is down.", "auto", "errors: failed", False),
        ("Error executing tool pay: declined", "auto", "", False),
        ("Error executing tool pay: declined", "legacy", "", True),
        ("MCP error -32602: Input validation error: no amount", "legacy", "", False),
    ],
)
@synchronous
async def test_an_error_that_may_follow_part_of_the_work_keeps_its_limit(error, upstream_era, errors, is_counted):
    server = MCPServer("bank")

    @server.tool()
    def pay() -> types.CallToolResult:
        return types.CallToolResult(content=[types.TextContent(text=error)], is_error=True)

    rules = policy(f"tools: {{pay: {{{errors}}}}}\nlimits: {{once: {{count: pay, max: 1}}}}")
    async with through(server, policy=rules, upstream_era=upstream_era) as client:
        first, second = [await client.call_tool("pay") for _ in range(2)]
    assert (first.is_error, text(first), "[once]" in text(second)) == (True, error, is_counted)
