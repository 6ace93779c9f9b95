"""Signing in and out."""

import asyncio
import re
from urllib.parse import parse_qs

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from endstop.console.middleware import cookie_name
from endstop.console.rendering import sign_in_page
from endstop.console.routing import Served
from endstop.console.tokens import GATE, SESSION_SECONDS

_LOCAL_PATH = re.compile(r"/(?![/\\])[!-~]*")

router = APIRouter()


@router.post("/sign-in")
async def sign_in(request: Request, service: Served) -> Response:
    form = {name: values[0] for name, values in parse_qs((await request.body()).decode("latin-1")).items()}
    token, next = form.get("token", "").strip(), form.get("next", "/")
    next = next if _LOCAL_PATH.fullmatch(next) and not next.startswith("/sign-") else "/"
    caller = await asyncio.to_thread(service.tokens.identify, token)
    if caller is None or GATE in caller.roles:
        return sign_in_page(
            next, "That token is for a gate." if caller else "That token is unknown, revoked or expired."
        )
    session = await asyncio.to_thread(service.tokens.open_session, token)
    response, is_secure = RedirectResponse(next, 303), request.headers.get("origin", "").startswith("https:")
    # Lax, so that the link in an announcement opens. No GET changes anything.
    response.set_cookie(cookie_name(request), session, SESSION_SECONDS, secure=is_secure, httponly=True, samesite="lax")
    return response


@router.post("/sign-out")
def sign_out(request: Request, service: Served) -> Response:
    service.tokens.close_session(request.cookies.get(cookie_name(request), ""))
    response = RedirectResponse("/", 303)
    response.delete_cookie(cookie_name(request))
    return response
