"""Routes for operators: what the cache saved, and what a job would take."""

from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Query, Request, Response
from pydantic import AliasChoices, BaseModel, ConfigDict, Field, StrictFloat

from cachemgr import forecasts
from cachemgr.history.savings import savings_report
from cachemgr.history.selection import RunSelection, start_of
from cachemgr.service.access import Reader, Served
from cachemgr.service.negotiation import new_router, reply
from cachemgr.service.schemas import Body, Since
from cachemgr_estimator.savings import Savings

router = new_router()


@dataclass
class SavingsReport(Savings):
    """Compute time avoided less the cache's own cost. `unreadable` counts runs with impossible figures."""

    unreadable: int = 0


class Question(Body):
    """Either a recorded `job`, or a `cluster` and a `profile` with the fields of their TOML files."""

    model_config = ConfigDict(extra="forbid")

    job: str | None = None
    cluster: dict[str, Any] | None = None
    profile: dict[str, Any] | None = None
    input_size: StrictFloat | str | None = Field(
        None, validation_alias=AliasChoices("input_size", "input_bytes"), examples=["20GB"]
    )
    workers: StrictFloat | None = Field(None, ge=1, multiple_of=1)
    cached: StrictFloat = Field(0.0, ge=0, le=1)
    deadline: StrictFloat | str | None = Field(None, examples=["10m"])


class Estimate(BaseModel):
    model_config = ConfigDict(extra="allow")

    seconds: float
    uncached_seconds: float
    phases: dict[str, float]
    basis: str


@router.get("/v1/savings", response_model=SavingsReport)
def get_savings(
    request: Request,
    manager: Served,
    _: Reader,
    since: Since = None,
    job: str | None = None,
    writer: str | None = None,
    price: Annotated[float | None, Query(gt=0, allow_inf_nan=False, description="Of a core-hour.")] = None,
) -> Response:
    """Net compute time saved: in all, and by job, operation and day."""
    selection = RunSelection(job, writer, None if since is None else start_of(since))
    return reply(request, savings_report(manager.history.catalog, selection, price))


@router.post("/v1/estimate", response_model=Estimate)
def estimate(request: Request, body: Question, manager: Served, _: Reader) -> Response:
    """A job's time at another input size, worker count or cached share, or the workers for a deadline."""
    return reply(request, forecasts.estimate(manager, **dict(body)))
