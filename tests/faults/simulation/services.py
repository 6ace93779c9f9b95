"""The doors that are servers: the gate over HTTP, and the MCP proxy. Each is reached through its own protocol."""

import asyncio
from contextlib import asynccontextmanager, suppress

import httpx2
from mcp import MCPError, types
from mcp.server import Server

from endstop import ToolError
from endstop.console import Tokens, create_app
from tests.faults.simulation.bank import Crash
from tests.faults.simulation.interfaces import APPROVAL_SECONDS, TIMEOUT, Door
from tests.integrations.mcp.harness import through

SCHEMA = {"type": "object", "properties": {"order": {"type": "string"}, "amount": {"type": "integer"}, "memo": {}}}


class Service:
    """Keeps a server's context open in a task of its own, so that servers can stop in any order."""

    def __init__(self, context):
        self.client, self._stop = asyncio.get_running_loop().create_future(), asyncio.Event()
        self._task = asyncio.create_task(self._serve(context))

    async def _serve(self, context):
        try:
            async with context as client:
                self.client.set_result(client)
                await self._stop.wait()
        except Exception as error:
            if self.client.done():
                raise
            self.client.set_exception(error)

    async def close(self):
        self._stop.set()
        await self._task


class HttpDoor(Door):
    fates, has_keys = (*Door.fates, "crash", "paid, then crash"), True

    def __init__(self, owner):
        self.owner, self._service = owner, Service(self._serving(owner))

    @asynccontextmanager
    async def _serving(self, owner):
        token = Tokens(owner.store).add(f"caller-{next(owner.world.numbers)}", ["gate"])
        app = create_app(gates=[owner.policy], journal=owner.store, report_seconds=TIMEOUT)
        options = {"base_url": "http://localhost/api/gates/bank/runs", "headers": {"Authorization": f"Bearer {token}"}}
        async with (
            app.router.lifespan_context(app),
            httpx2.AsyncClient(transport=httpx2.ASGITransport(app), **options) as http,
        ):
            yield http

    async def _post(self, order, verb, **body):
        answer = await (await self._service.client).post(f"/{order.run}/{verb}", json={"key": order.key, **body})
        if answer.status_code == 503:
            raise Crash
        if verb == "ask" and answer.status_code == 409 and "busy elsewhere" in answer.text:  # the clock has jumped
            return {"decision": "wait", "status": None}
        assert answer.is_success, answer.text
        return answer.json()

    async def ask(self, order):
        asking = {"tool": order.tool, "args": order.args, "context": {"customer": order.customer}}
        ruling = await self._post(order, "ask", **asking)
        if ruling["decision"] == "allow":
            try:
                ruling = await self._post(order, "report", value=await self.owner.pay(ruling["args"]))
            except ToolError as error:
                ruling = await self._post(order, "report", error=str(error))
            except ConnectionError:  # a caller that cannot tell sends no report
                order.is_lost = True
                self.owner.world.clock.skip_timeouts()
                while self.owner.store.is_locked(order.run) and self.owner.world.is_alone:
                    await asyncio.sleep(0.001)
                return None
        return ruling["status"]

    async def close(self):
        await self._service.close()


class ProxyDoor(Door):
    """One proxy for each run, before a server that takes payments to the bank."""

    def __init__(self, owner):
        self.owner, self._services, self._starting = owner, {}, owner.world.starting

    async def _client(self, order):
        async with self._starting:  # `through` patches a module while it connects
            if order.run not in self._services:
                settings = {"run_id": order.run, "context": {"customer": order.customer}, "elicit": False}
                settings |= {"journal": self.owner.store, "approval_seconds": APPROVAL_SECONDS}
                server = Server("bank", on_list_tools=self._list, on_call_tool=self._call)
                self._services[order.run] = Service(through(server, policy=self.owner.policy, settings=settings))
            return await self._services[order.run].client

    async def _list(self, context, params):
        return types.ListToolsResult(tools=[types.Tool(name=name, input_schema=SCHEMA) for name in ("pay", "hold")])

    async def _call(self, context, params):
        try:
            return types.CallToolResult(content=[types.TextContent(text=await self.owner.pay(params.arguments))])
        except ToolError as error:
            return types.CallToolResult(content=[types.TextContent(text=str(error))], is_error=True)
        except ConnectionError as error:
            raise MCPError(types.INTERNAL_ERROR, str(error)) from None

    async def ask(self, order):
        result = await (await self._client(order)).call_tool(order.tool, order.args)
        text = result.content[0].text
        if self.owner.store.is_dead:
            raise Crash
        if not result.is_error:
            return "ok"
        return "denied" if text.startswith("Denied") else "failed" if "declined" in text else None

    async def close(self):
        for service in reversed(self._services.values()):
            with suppress(Exception):
                await service.close()
