"""Builds the console as an ASGI application."""

from collections.abc import Callable, Iterable, Mapping
from http import HTTPStatus
from importlib.metadata import version
from typing import Any
from urllib.parse import urlsplit

from endstop.core.errors import missing_extra

try:
    import jinja2  # noqa: F401
    import prometheus_client  # noqa: F401
    from fastapi import FastAPI, Request, Response
    from fastapi.exceptions import RequestValidationError
    from starlette.exceptions import HTTPException
    from starlette.middleware.body_limit import RequestBodyLimitMiddleware
    from starlette.staticfiles import StaticFiles
except ImportError:
    raise missing_extra("console", "The console") from None

from endstop.console import api, gate_api, monitoring, operator_api, pages
from endstop.console.dispatch import Carrier, Overloaded, logger
from endstop.console.errors import BadInput, Forbidden, NotFound
from endstop.console.middleware import AccessControl
from endstop.console.pages.layout import framed
from endstop.console.rendering import STATIC, problem, wants_page
from endstop.console.service import Service
from endstop.console.webhook import Webhook, check_url
from endstop.core.errors import EndstopError, JournalError, PolicyError, RunBusy, UsageError
from endstop.journal import Journal
from endstop.journal.chain import BrokenChain
from endstop.runtime.agent import Agent
from endstop.runtime.setup import PolicySource

MAX_BODY_BYTES = 1_000_000

_STATUSES = {
    NotFound: 404,
    Forbidden: 403,
    BadInput: 422,
    Overloaded: 429,
    UsageError | PolicyError | RunBusy | BrokenChain: 409,
}
_HEADINGS = {403: "Not for your role", 404: "Not found", 422: "This address has a mistake"}


def create_app(
    agents: Iterable[Agent[Any]] = (),
    *,
    gates: Iterable[PolicySource] = (),
    journal: Journal | None = None,
    url: str = "http://127.0.0.1:8700",
    webhook: Webhook | None = None,
    carrier: Carrier | None = None,
    report_seconds: float = 300,
    facts: Mapping[str, Callable[..., Any]] | None = None,
) -> FastAPI:
    """Serve it at the root of `url`, with its lifespan on, since that is what carries runs on.

    - `gates`: policies to offer to callers that run their own tools, and have `report_seconds` to report on each.
    - `facts`: the functions for the facts of those policies.
    - `journal`: by default the agents' own.
    - `carrier`: what works on runs, if not this process.
    """
    check_url(url := url.rstrip("/"), "The console's address")
    if any(urlsplit(url)[2:]):
        raise UsageError(f"The console is served at the root of its host, so its address has no path, unlike {url}.")
    if not 0 < report_seconds <= 86400:
        raise UsageError(f"The time for a report is above 0 and at most 86,400 seconds, not {report_seconds}.")
    service = Service(
        agents, gates, journal, url=url, webhook=webhook, carrier=carrier, report_seconds=report_seconds, facts=facts
    )
    app = FastAPI(
        title="Endstop",
        summary="Runs, approvals and the gate.",
        version=version("endstop"),
        lifespan=lambda _: service.working(),
        docs_url=None,  # these two load their scripts from another site
        redoc_url=None,
        redirect_slashes=False,
    )
    app.state.service = service
    for router in (
        api.router,
        operator_api.router,
        gate_api.router,
        monitoring.open_router,
        monitoring.router,
    ):
        app.include_router(router)
    for router in pages.routers:
        app.include_router(router, include_in_schema=False)
    app.mount("/static", StaticFiles(directory=STATIC))
    for kind in (EndstopError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _explain)
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=MAX_BODY_BYTES)
    app.add_middleware(
        AccessControl, tokens=service.tokens, url=url, on_failure=lambda error: problem(*_status_and_text(error))
    )
    return app


def _status_and_text(error: Exception) -> tuple[int, str]:
    if isinstance(error, HTTPException):
        is_bare = error.detail == HTTPStatus.NOT_FOUND.phrase
        return error.status_code, "This server has nothing at that address." if is_bare else error.detail
    if isinstance(error, RequestValidationError):
        return 422, " ".join(dict.fromkeys(map(_in_words, error.errors()[:5])))
    if isinstance(error, JournalError) and not isinstance(error, BrokenChain):
        logger.error("%s", error)
        return 503, "The journal cannot be read or written. The server's log says why."
    return next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 503), str(error)


def _in_words(fault: dict[str, Any]) -> str:
    """One of pydantic's errors as a sentence that names the field as the sender knows it."""
    name = next((repr(part[:100]) for part in reversed(fault["loc"][1:]) if isinstance(part, str)), "")
    if not name:
        is_untagged = fault["type"].startswith("union_tag")
        return "Give a 'decision': approve, reject, answer, done or not_done." if is_untagged else "Send a JSON object."
    if fault["type"] == "missing" or (fault["type"] == "string_too_short" and not fault["input"]):
        return f"Give a value for {name}."
    if fault["type"] == "extra_forbidden":
        return f"This takes no field {name}."
    subject, _, rest = fault["msg"].partition(" should ")
    return f"The value of {name} should {rest}." if rest else f"The value of {name} cannot be used: {subject}."


def _explain(request: Request, error: Exception) -> Response:
    status, detail = _status_and_text(error)
    if wants_page(request) and hasattr(request.state, "caller"):
        values = {"heading": _HEADINGS.get(status, "This page cannot be shown"), "detail": detail}
        response = framed(request, "error.html", "", lambda: values, live=None)
        response.status_code = status
    else:
        response = problem(status, detail)
    response.headers.update(getattr(error, "headers", None) or {})
    return response
