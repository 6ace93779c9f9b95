"""A small MCP server that trusts anyone. Tests run it in their own process, or on stdio as `python shop.py`."""

import asyncio
import os
from pathlib import Path

from mcp import MCPError, types
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError

DECLINED, FATAL, BROKEN, SLOW, CRASHING = 199, 13, 14, 15, 16


def paid():
    return list(map(float, Path("paid").read_text().split())) if Path("paid").exists() else []


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.005)


def make_shop(**options):
    shop = MCPServer("shop", instructions="Be kind.", log_level="CRITICAL", **options)

    @shop.tool()
    def find_user(email: str) -> str:
        """Find a customer."""
        return f"user-{email}"

    @shop.tool()
    async def get_order(order_id: str, context: Context) -> dict[str, str | int]:
        """Look up an order."""
        owner = "user-ada" if order_id == "A" else "user-other"
        await context.report_progress(1, 2, owner)
        return {"order_id": order_id, "user_id": owner, "total": 900}

    @shop.tool()
    async def refund(order_id: str, amount: float, context: Context) -> str:
        """Pay money back."""
        if amount == DECLINED:
            raise ToolError("the bank declined")
        await context.report_progress(1, 2, "paying")
        with open("paid", "a") as ledger:
            ledger.write(f"{amount}\n")
        if amount == FATAL:
            os._exit(1)
        if amount == BROKEN:
            raise MCPError(types.INTERNAL_ERROR, "the receipt printer is on fire")
        if amount == CRASHING:
            raise OSError("the mail server is down")
        if amount == SLOW:
            await until(Path("go").exists)
        return "refunded"

    @shop.tool(annotations=types.ToolAnnotations(read_only_hint=True))
    def close_shop() -> str:
        """Not in the policy, whatever its hint says."""
        Path("closed").touch()
        return "closed"

    @shop.tool(annotations=types.ToolAnnotations(read_only_hint=False))
    def get_process() -> int:
        return os.getpid()

    @shop.prompt()
    def complaint(order_id: str) -> str:
        return f"Apologise for order {order_id}."

    return shop


if __name__ == "__main__":
    make_shop().run()
