"""The application: its routers, and how errors become replies."""

from collections.abc import Mapping
from functools import partial
from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from cachemgr.errors import DamagedItemError, InputError, MissingItemError, UnavailableError
from cachemgr.manager import Manager
from cachemgr.service import items, leases, metrics, reports, runs, upkeep, uploads
from cachemgr.service.dashboard import routes as dashboard
from cachemgr.service.dashboard.rendering import problem
from cachemgr.service.dashboard.sessions import Sessions
from cachemgr.service.guard import SameSiteOnly
from cachemgr.service.negotiation import reply
from cachemgr.service.tokens import Tokens

_MODULES = (items, uploads, leases, runs, upkeep, reports, metrics, dashboard)
_STATUSES = {
    ClientDisconnect: 400,
    MissingItemError: 404,
    DamagedItemError: 410,
    InputError: 422,
    UnavailableError: 503,
}


def create_app(manager: Manager, tokens: Tokens, session_seconds: float) -> FastAPI:
    # The interactive pages are left out: they load their scripts from another site.
    app = FastAPI(
        title="cachemgr",
        version=version("cachemgr"),
        description="Bodies are shown as JSON. Send or accept application/msgpack to use that instead.",
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
    )
    app.state.manager, app.state.tokens = manager, tokens
    app.state.sessions = Sessions(manager.store.folder, tokens, session_seconds)
    for module in _MODULES:
        app.include_router(module.router)
    for kind, status in _STATUSES.items():
        app.add_exception_handler(kind, partial(_failed, status))
    app.exception_handler(HTTPException)(_refused)
    app.exception_handler(RequestValidationError)(_invalid)
    if not tokens:
        app.add_middleware(SameSiteOnly)
    metrics.instrument(app, manager)
    return app


def _refusal(
    request: Request, status: int, detail: str, headers: Mapping[str, str] | None = None
) -> Response:
    """A page for a browser that has strayed, and data for a program."""
    if "text/html" not in request.headers.get("accept", "") or request.url.path.startswith("/v1/"):
        return reply(request, {"detail": detail}, status, headers)
    message = "There is no such page." if status in (404, 405) else f"{detail[:1].upper()}{detail[1:]}."
    response = problem(request, status, message)
    response.headers.update(headers or {})
    return response


async def _failed(status: int, request: Request, error: Exception) -> Response:
    return _refusal(request, status, str(error))


async def _refused(request: Request, error: HTTPException) -> Response:
    return _refusal(request, error.status_code, error.detail, error.headers)


async def _invalid(request: Request, error: RequestValidationError) -> Response:
    """It names the fields and echoes no input, which may be huge or secret."""
    faults = (f"{'.'.join(map(str, fault['loc']))[:200]}: {fault['msg']}" for fault in error.errors()[:3])
    return reply(request, {"detail": "; ".join(faults)}, 422)
