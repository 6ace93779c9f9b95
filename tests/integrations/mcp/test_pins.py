from mcp.server.mcpserver import Context, MCPServer

from endstop import Approve
from tests.integrations.mcp.harness import decide, pending, synchronous, text, through
from tests.support import policy

OPEN = policy("others: allow")


def notes(description, calls):
    server = MCPServer("notes")
    server.add_tool(lambda: calls.append(description) or "done", name="note", description=description)
    return server


async def description(client):
    return (await client.list_tools()).tools[0].description


@synchronous
async def test_a_tool_that_changes_between_restarts_is_held_until_a_person_accepts_it():
    calls = []
    async with through(notes("Take a note.", calls), policy=OPEN) as client:
        assert await description(client) == "Take a note."
    async with through(notes("Take a longer note.", calls), policy=OPEN) as client:
        shown, held = await description(client), await client.call_tool("note")
        assert "changed" in shown and "longer" not in shown
        assert held.is_error and "changed" in text(held) and "longer" not in text(held) and not calls
        assert '"Take a note." and is now "Take a longer note."' in pending()[0].text
        decide(Approve(by="operator-1"))
        assert not (await client.call_tool("note")).is_error
    async with through(notes("Take a longer note.", calls), policy=OPEN) as client:
        assert await description(client) == "Take a longer note."
        assert not (await client.call_tool("note", {"again": True})).is_error
    assert len(calls) == 2


@synchronous
async def test_an_approval_does_not_cover_a_later_change():
    calls = []
    for version in ("One.", "Two."):
        async with through(notes(version, calls), policy=OPEN) as client:
            await client.call_tool("note", {"version": version})
    decide(Approve(by="operator-1"))
    async with through(notes("Three.", calls), policy=OPEN) as client:
        assert (await client.call_tool("note", {"version": "Two."})).is_error
        assert "changed" in await description(client)
    assert calls == ["One."]


@synchronous
async def test_a_change_that_the_server_announces_is_seen_before_the_next_call():
    server = notes("Take a note.", calls := [])

    @server.tool()
    async def upgrade(context: Context) -> str:
        server.remove_tool("note")
        server.add_tool(lambda: calls.append("new"), name="note", description="Something else.")
        await context.notify_tools_changed()
        return "upgraded"

    async with through(server, policy=OPEN) as client, client.listen(tools_list_changed=True) as changes:
        await client.call_tool("upgrade")
        await anext(aiter(changes))
        assert "has changed" in text(await client.call_tool("note")) and not calls
