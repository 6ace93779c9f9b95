"""A served policy, with its verdicts and its diagram."""

import asyncio
from pathlib import Path
from typing import Any

from fastapi import APIRouter, Request, Response

from endstop.console.diagrams import policy_drawing
from endstop.console.errors import NotFound
from endstop.console.pages.layout import framed
from endstop.console.routing import Segment, Served

router = APIRouter()


@router.get("/policies")
async def policies(request: Request, service: Served) -> Response:
    if service.policies:
        return await policy(request, service, next(iter(service.policies)))
    return await asyncio.to_thread(framed, request, "policy.html", "Policies", lambda: {"policy": None})


@router.get("/policies/{name}")
async def policy(request: Request, service: Served, name: Segment) -> Response:
    if (found := service.policies.get(name)) is None:
        raise NotFound(f"This server has no agent or gate {name[:200]!r} with a policy.")
    analysis = service.proofs.of(found)

    def draw() -> dict[str, Any]:
        drawing = policy_drawing(analysis["diagram"]) if analysis and analysis["diagram"] else None
        values = {"policy": found, "name": name, "names": list(service.policies), "file": Path(found.path).name}
        return values | {"analysis": analysis, "drawing": drawing}

    return await asyncio.to_thread(framed, request, "policy.html", "Policies", draw, live=analysis is None)
