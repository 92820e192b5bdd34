"""Templates into replies. Every value is escaped, and the policy lets no inline or foreign script run."""

import time
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from fastapi import Request, Response
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from cachemgr.digests import digest_bytes
from cachemgr.history.savings import format_share
from cachemgr.service.dashboard.filters import PERIODS, Filters
from cachemgr_estimator.history import STATUSES
from cachemgr_estimator.units import format_duration, format_size

CLOCK_SKEW_SECONDS = 600
"""A run that starts later than this from now is dated in the future."""
_POLICY = "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
_HEADERS = {"Content-Security-Policy": _POLICY, "Cache-Control": "no-store"}


def moment(seconds: float, form: str = "%Y-%m-%d %H:%M:%S") -> str:
    try:
        return datetime.fromtimestamp(seconds, UTC).strftime(form)
    except (ValueError, OverflowError, OSError):
        return "unknown"


_TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
# In the address of each static file, so that after an upgrade no browser goes on with its old copy.
_EDITION = digest_bytes(b"".join(map(Path.read_bytes, sorted(Path(__file__).with_name("static").iterdir()))))
_TEMPLATES.globals |= {"periods": PERIODS, "statuses": STATUSES, "edition": _EDITION[:8]}
_TEMPLATES.filters |= {
    "duration": lambda seconds: format_duration(seconds) if seconds else "0 s",
    "size": format_size,
    "moment": moment,
    "number": "{:,}".format,
    "percent": lambda share: "–" if share is None else format_share(share),
    "without": lambda values, left_out: {key: value for key, value in values.items() if key != left_out},
}
_TEMPLATES.tests["future"] = lambda seconds: seconds > time.time() + CLOCK_SKEW_SECONDS


def root_of(request: Request) -> str:
    """Links are relative, so the dashboard also works under a proxy's path prefix."""
    depth: int = request.scope["raw_path"].count(b"/") - 1
    return "../" * depth or "./"


def page(
    request: Request, name: str, values: Mapping[str, Any], filters: Filters | None = None, status: int = 200
) -> Response:
    html = _TEMPLATES.get_template(f"{name}.html").render(
        values,
        root=root_of(request),
        filters=filters or Filters(),
        signed_in=request.app.state.sessions.has(request),
    )
    # Any other challenge would make the browser open a password box of its own.
    headers = _HEADERS | ({"WWW-Authenticate": "Bearer"} if status == 401 else {})
    return Response(html.encode(errors="backslashreplace"), status, headers, "text/html")


def problem(
    request: Request, status: int, message: str, filters: Filters | None = None, **choices: Any
) -> Response:
    """`choices` are the `jobs` or the `runs` that may have been meant."""
    return page(request, "problem", {"message": message, "jobs": [], "runs": []} | choices, filters, status)
