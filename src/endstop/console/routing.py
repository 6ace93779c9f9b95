"""What the routes share: the service, the caller, path segments, and bodies whose numbers stay exact."""

from collections.abc import Callable, Coroutine
from typing import Annotated, Any
from urllib.parse import unquote

from fastapi import APIRouter, Depends, HTTPException, Path, Query, Request, Response
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from pydantic import AfterValidator, BaseModel, ConfigDict

from endstop.console.service import Service
from endstop.console.tokens import Caller
from endstop.core.codec import Json, jsonable, loads
from endstop.core.errors import CodecError

_ERRORS = {
    400: "The request cannot be read.",
    401: "No valid token.",
    403: "The token lacks the role, or the request is from another site.",
    404: "There is no such thing here.",
    409: "It does not fit the state of the run.",
    413: "The body is too large.",
    415: "The body is not JSON.",
    422: "A field is missing or wrong.",
    429: "The server is at a limit.",
    503: "The journal or Temporal cannot be reached.",
}
_DETAIL = {"type": "object", "properties": {"detail": {"type": "string"}}, "required": ["detail"]}
_PROBLEM = {"application/json": {"schema": _DETAIL}}


class Body(BaseModel):
    """The base of request bodies.

    An unknown field is refused, so that a name in a body is never taken to be believed.
    """

    model_config = ConfigDict(extra="forbid")


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def _caller(request: Request) -> Caller:
    caller: Caller = request.state.caller
    return caller


Served = Annotated[Service, Depends(_service)]
Who = Annotated[Caller, Depends(_caller)]
Segment = Annotated[str, Path(), AfterValidator(lambda text: unquote(text))]
Limit = Annotated[int, Query(ge=1, le=1000)]
Word = Annotated[str | None, Query(max_length=200)]


class _ExactRequest(Request):
    async def json(self) -> Json:
        try:
            return jsonable(loads((await self.body()).decode("utf-8-sig")))
        except (CodecError, UnicodeDecodeError) as error:
            raise HTTPException(400, f"The body must be JSON in UTF-8: {error}.") from None


class _ExactRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def exactly(request: Request) -> Response:
            request = _ExactRequest(request.scope, request.receive)
            is_json = request.headers.get("content-type", "").lower().startswith("application/json")
            if self.body_field and not is_json and await request.body():
                raise HTTPException(415, "Send JSON, with `Content-Type: application/json`. In curl, use --json.")
            return await handle(request)

        return exactly


def api_router(prefix: str, tag: str) -> APIRouter:
    """A router for the API.

    `AccessControl` checks the token. The dependency here only says so in the OpenAPI document.
    """
    return APIRouter(
        prefix=prefix,
        tags=[tag],
        route_class=_ExactRoute,
        dependencies=[Depends(HTTPBearer(auto_error=False))],
        responses={status: {"description": text, "content": _PROBLEM} for status, text in _ERRORS.items()},
        generate_unique_id_function=lambda route: route.name,
    )
