import pytest
from mcp import MCPError, types
from mcp.server import Server
from mcp.server.mcpserver import Context, MCPServer

from tests.integrations.mcp.harness import ERAS, synchronous, through
from tests.integrations.mcp.shop import until
from tests.support import policy

OPEN = policy("others: allow")


def library(name):
    server = MCPServer(name)

    @server.prompt()
    def greet(who: str) -> str:
        return f"{name} greets {who}"

    @server.resource(f"{name}://index")
    def index() -> str:
        return f"index of {name}"

    @server.resource(f"{name}://pages/{{number}}")
    def page(number: str) -> str:
        return f"page {number} of {name}"

    @server.completion()
    async def complete(ref, argument, context):
        return types.Completion(values=[f"{argument.value}-{name}"])

    @server.tool()
    async def edit(context: Context) -> str:
        await context.notify_resource_updated(f"{name}://index")
        await context.notify_prompts_changed()
        return "edited"

    return server


@pytest.mark.parametrize("upstream_era", ERAS)
@pytest.mark.parametrize("mode", ERAS)
@synchronous
async def test_prompts_resources_and_completions_reach_the_right_server(mode, upstream_era):
    options = {"policy": OPEN, "prefixes": ("", "b_"), "mode": mode, "upstream_era": upstream_era}
    async with through(library("a"), library("b"), **options) as client:
        assert [prompt.name for prompt in (await client.list_prompts()).prompts] == ["greet", "b_greet"]
        assert (await client.get_prompt("b_greet", {"who": "Ada"})).messages[0].content.text == "b greets Ada"
        assert [each.uri for each in (await client.list_resources()).resources] == ["a://index", "b://index"]
        assert len((await client.list_resource_templates()).resource_templates) == 2
        assert (await client.read_resource("b://index")).contents[0].text == "index of b"
        assert (await client.read_resource("b://pages/7")).contents[0].text == "page 7 of b"
        done = await client.complete(types.PromptReference(name="b_greet"), {"name": "who", "value": "A"})
        assert done.completion.values == ["A-b"]
        with pytest.raises(MCPError, match="No server has the resource"):
            await client.read_resource("c://index")


@pytest.mark.parametrize("mode", ERAS)
@synchronous
async def test_resources_are_no_way_round_the_policy(mode):
    async def agree(context, question):
        return types.ElicitResult(action="accept", content={"approve": True})

    async with through(library("a"), policy=policy("tools: {edit: {}}"), mode=mode) as client:
        assert not (await client.list_resources()).resources
        assert not (await client.list_resource_templates()).resource_templates
        with pytest.raises(MCPError, match=r"\[others\].*resources.read"):
            await client.read_resource("a://index")
    rules = policy("""
        tools:
          resources.read:
            effect: read
            args: {uri: str}
            require: {pages: 'args.uri.startswith("a://pages/")'}
            approve: {librarian: 'args.uri.endswith("9")'}
        guards: {names: {words: [secret], on: result, action: redact}}
    """)
    async with through(library("a"), policy=rules, mode=mode, elicitation_callback=agree) as client:
        with pytest.raises(MCPError, match=r"\[pages\]"):
            await client.read_resource("a://index")
        with pytest.raises(MCPError, match=r"has \. or \.\."):
            await client.read_resource("a://pages/../index")
        assert (await client.read_resource("a://pages/9")).contents[0].text == "page 9 of a"
        assert "page secret" not in (await client.read_resource("a://pages/secret")).model_dump_json()


@synchronous
async def test_a_newer_client_hears_of_changes():
    async with through(library("a"), policy=OPEN) as client:
        async with client.listen(prompts_list_changed=True, resource_subscriptions=["a://index"]) as changes:
            await client.call_tool("edit")
            heard = {type(await anext(aiter(changes))).__name__ for _ in range(2)}
        assert heard == {"ResourceUpdated", "PromptsListChanged"}


@pytest.mark.filterwarnings("ignore::mcp.MCPDeprecationWarning")
@synchronous
async def test_an_older_client_hears_of_changes():
    heard = set()

    async def hear(message):
        heard.add(message.method)

    async with through(library("a"), policy=OPEN, mode="legacy", message_handler=hear) as client:
        assert client.server_capabilities.tools.list_changed
        await client.subscribe_resource("a://index")
        await client.call_tool("edit")
        await until(lambda: heard == {"notifications/resources/updated", "notifications/prompts/list_changed"})


@synchronous
async def test_an_older_server_is_subscribed_to_for_as_long_as_a_client_listens():
    asked = []

    async def note(context, params):
        asked.append(context.method)
        return types.EmptyResult()

    server = Server("old", on_list_resources=note, on_subscribe_resource=note, on_unsubscribe_resource=note)
    async with through(server, policy=OPEN, upstream_era="legacy") as client:
        assert client.server_capabilities.prompts is None
        async with client.listen(resource_subscriptions=["a://index"]):
            assert asked == ["resources/subscribe"]
        await until(lambda: asked == ["resources/subscribe", "resources/unsubscribe"])


@synchronous
async def test_a_policy_that_names_prompts_judges_them():
    rules = policy("""
        tools:
          prompts.get:
            effect: read
            args: {name: str, arguments: "dict[str, str]"}
            require: {known: 'args.arguments["who"] != "Eve"'}
        guards: {names: {words: [secret], on: result, action: redact}}
    """)
    async with through(library("a"), policy=rules) as client:
        assert (await client.get_prompt("greet", {"who": "Ada"})).messages[0].content.text == "a greets Ada"
        assert "greets secret" not in (await client.get_prompt("greet", {"who": "secret"})).model_dump_json()
        with pytest.raises(MCPError, match=r"\[known\]"):
            await client.get_prompt("greet", {"who": "Eve"})
