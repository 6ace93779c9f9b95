"""A refund chat inside your own FastAPI app.

    python -m examples.support.app --model local

It prints a token for each user. Open /docs, authorise with one, and start a chat. A request with the header
`Accept: text/event-stream` gets the answer as it is written.
"""

import argparse
import secrets
from contextlib import aclosing, asynccontextmanager, suppress
from pathlib import Path
from typing import Annotated

from fastapi import Body, Depends, FastAPI, Header, HTTPException
from fastapi.responses import JSONResponse, StreamingResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from endstop import Agent, Approve, Options, Reject, RunBusy, UsageError
from endstop.chat import sse, stream
from endstop.tools.ready import hand_off
from examples.support.shop import Shop, get_order, refund

MANAGER = "manager"
USERS = ("customer-1", "customer-2", MANAGER)
INSTRUCTIONS = (
    "You help a shop's customers with refunds. Look an order up before you refund it. "
    "If a rule stops you, or the customer asks for a person, hand off."
)
Text = Annotated[str, Body(embed=True, max_length=4000)]
Accept = Annotated[str, Header()]


def support_agent(model, folder):
    folder.mkdir(parents=True, exist_ok=True)
    return Agent(
        model,
        name="support",
        instructions=lambda context: f"{INSTRUCTIONS} You are talking to {context['customer']}.",
        options=Options(temperature=0.2),
        window=16_000,
        tools=[get_order, refund, hand_off],
        policy=Path(__file__).with_name("policy.yaml"),
        deps=Shop(folder / "shop.db"),
        journal=folder / "runs.db",
        approval_seconds=3 * 24 * 3600,
    )


def create_app(agent, tokens):
    """`tokens` maps each bearer token to its user. It stands for your app's own sign-in."""

    @asynccontextmanager
    async def recovering(app):
        """A refund that a crash cut short blocks its customer's chats, until a resume lets its hook settle it."""
        for chat in agent.runs.list(status="interrupted", limit=1000):
            with suppress(RunBusy):
                await agent.resume(chat.run_id)
        yield

    app = FastAPI(title="Refund chat", lifespan=recovering)

    def signed_in(credentials: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]):
        if credentials.credentials not in tokens:
            raise HTTPException(401, "Unknown token.")
        return tokens[credentials.credentials]

    User = Annotated[str, Depends(signed_in)]

    def check_owner(chat, user):
        if chat.partition(".")[0] != user:
            raise HTTPException(403, "This is not your chat.")

    @app.post("/chats")
    async def start(user: User, text: Text, accept: Accept = ""):
        # The customer comes from the sign-in and never from the model, so no message can change whose orders are seen.
        chat = f"{user}.{secrets.token_hex(4)}"
        return await respond(accept, agent.run, text, run_id=chat, context={"customer": user})

    @app.post("/chats/{chat}/messages")
    async def say(chat: str, user: User, text: Text, accept: Accept = ""):
        check_owner(chat, user)
        if (listed := agent.journal.summary(chat)) and listed.status in ("in_doubt", "interrupted"):
            await agent.resume(chat)
        if (listed := agent.journal.summary(chat)) and listed.status == "handed_off":
            raise HTTPException(409, "A person has taken this chat over.")
        return await respond(accept, agent.send, chat, text)

    @app.post("/chats/{chat}/decisions/{id}")
    async def decide(chat: str, id: str, user: User, approve: Annotated[bool, Body(embed=True)], accept: Accept = ""):
        if user != MANAGER:
            check_owner(chat, user)
        role = MANAGER if user == MANAGER else "customer"
        # Resuming lets an approval expire, and costs nothing if the chat cannot move.
        if not any((each.id, each.role) == (id, role) for each in (await agent.resume(chat)).pending):
            raise HTTPException(403, "That is not waiting for you.")
        agent.runs.decide(chat, id, Approve(user) if approve else Reject(user))
        return await respond(accept, agent.resume, chat)

    @app.get("/inbox")
    def inbox(user: User):
        if user != MANAGER:
            raise HTTPException(403, "Only the manager has an inbox.")
        chats = [
            each
            for why in ("awaiting_approval", "handed_off", "in_doubt", "interrupted")
            for each in agent.runs.list(status=why)
        ]
        return [agent.runs.get(chat.run_id) for chat in chats]

    for error in (UsageError, RunBusy):
        app.add_exception_handler(error, lambda _, error: JSONResponse({"detail": str(error)}, 409))
    return app


async def respond(accept, method, *args, **kwargs):
    """The outcome as JSON or, if the client asks for them, the updates as server-sent events."""
    if "text/event-stream" not in accept:
        outcome = await method(*args, **kwargs)
        return {"chat": outcome.run_id, "status": outcome.why, "answer": outcome.value, "waiting": outcome.pending}
    updates = stream(method, *args, **kwargs)
    first = await anext(updates)  # before the status is sent, so that a refusal can still be a 409

    async def body():
        async with aclosing(updates):
            yield sse(first)
            async for update in updates:
                yield sse(update)

    return StreamingResponse(body(), media_type="text/event-stream", headers={"cache-control": "no-store"})


if __name__ == "__main__":
    import uvicorn

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="local")
    parser.add_argument("--folder", type=Path, default=Path(".endstop/support"))
    parser.add_argument("--port", type=int, default=8000)
    options = parser.parse_args()
    tokens = {secrets.token_urlsafe(16): user for user in USERS}
    for token, user in tokens.items():
        print(f"{user:12}{token}", flush=True)
    uvicorn.run(create_app(support_agent(options.model, options.folder), tokens), host="127.0.0.1", port=options.port)
