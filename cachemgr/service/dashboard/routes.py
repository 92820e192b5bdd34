"""The dashboard's routes."""

from collections.abc import Callable
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from urllib.parse import parse_qsl

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse, RedirectResponse

from cachemgr.errors import InputError, UnavailableError
from cachemgr.history.selection import RunSelection
from cachemgr.service.access import Served
from cachemgr.service.dashboard.filters import Filters
from cachemgr.service.dashboard.listings import job_list, run_list
from cachemgr.service.dashboard.overview import overview, similar_jobs
from cachemgr.service.dashboard.rendering import page, problem, root_of
from cachemgr.service.dashboard.run_page import run_page

router = APIRouter(include_in_schema=False)

_MOST_FORM_BYTES = 65_536
_MOST_CHOICES = 20
# The chartkick distribution is installed for the copy of Chart.js that it carries.
_STATIC = {path.name: path for path in Path(__file__).with_name("static").iterdir()} | {
    "chart.js": Path(str(files("chartkick")), "django", "static", "chartkick", "Chart.bundle.js")
}


def _shown(request: Request, show: Callable[[Filters], Response]) -> Response:
    """The page for a reader, and otherwise the form that leads back to it."""
    query = request.scope["query_string"]
    if not request.app.state.sessions.may_read(request):
        address = request.scope["raw_path"][1:] + (b"?" + query if query else b"")
        return _sign_in_form(request, address.decode("latin-1"))
    try:
        return show(Filters.of(query))
    except InputError as error:
        return problem(request, 422, str(error))
    except UnavailableError as error:
        return problem(request, 503, f"The cache cannot be read just now: {error}")


@router.get("/")
def home(request: Request, manager: Served) -> Response:
    def show(filters: Filters) -> Response:
        if values := overview(manager, filters):
            return page(request, "overview" if filters.job is None else "job", values, filters)
        meant, any_job = similar_jobs(manager, filters.job or ""), replace(filters, job=None)
        return problem(request, 404, f"No job is called “{filters.job}”.", any_job, jobs=meant)

    return _shown(request, show)


@router.get("/jobs")
def jobs(request: Request, manager: Served) -> Response:
    return _shown(
        request, lambda asked: page(request, "jobs", job_list(manager.history.catalog, asked), asked)
    )


@router.get("/jobs/{name:path}")
def one_job(request: Request, name: str) -> Response:
    """An address to type. Links put the name in the query, where no proxy or browser tidies it as a path."""

    def show(filters: Filters) -> Response:
        return RedirectResponse(root_of(request) + (filters.to("", job=name) if name else filters.to("jobs")))

    return _shown(request, show)


@router.get("/runs")
def runs(request: Request, manager: Served) -> Response:
    def show(filters: Filters) -> Response:
        if filters.job is not None and not manager.runs(job=filters.job, limit=1):
            return RedirectResponse(root_of(request) + filters.to(""))
        return page(request, "runs", run_list(manager.history.catalog, filters), filters)

    return _shown(request, show)


@router.get("/runs/{start:path}")
def one_run(request: Request, manager: Served, start: str) -> Response:
    def show(filters: Filters) -> Response:
        if not start:
            return RedirectResponse(root_of(request) + filters.to("runs"))
        found = manager.history.catalog.with_id(start, RunSelection(), _MOST_CHOICES)
        if not found:
            return problem(request, 404, "No run with this id is recorded here.", filters)
        if len(found) > 1 and found[0].id != start:
            return problem(
                request, 200, f"The ids of several runs start with “{start}”.", filters, runs=found
            )
        return page(request, "run", run_page(found[0]), filters)

    return _shown(request, show)


@router.post("/sign-in")
async def sign_in(request: Request) -> Response:
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > _MOST_FORM_BYTES:
            raise HTTPException(413, f"the form is too large: the limit is {_MOST_FORM_BYTES:,} bytes")
    form = dict(parse_qsl(body.decode(errors="replace")))
    address, token = form.get("next", ""), form.get("token", "").strip().encode()
    if not request.app.state.tokens.caller(token):
        return await run_in_threadpool(_sign_in_form, request, address, refused=True)
    response = RedirectResponse(f"./{address}", 303)  # Whatever follows "./" is on this site.
    await run_in_threadpool(request.app.state.sessions.begin, request, response, token)
    return response


@router.post("/sign-out")
def sign_out(request: Request) -> Response:
    response = RedirectResponse("./", 303)
    request.app.state.sessions.end(request, response)
    return response


@router.get("/static/{name}")
async def static(name: str) -> Response:
    if name not in _STATIC:
        raise HTTPException(404, "there is no such file")
    return FileResponse(_STATIC[name], headers={"Cache-Control": "max-age=3600"})


def _sign_in_form(request: Request, address: str, refused: bool = False) -> Response:
    return page(request, "sign_in", {"address": address, "refused": refused}, status=401)
