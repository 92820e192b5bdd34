"""What a page's address asks for, and addresses that carry it on to other pages."""

import time
from dataclasses import dataclass, fields, replace
from datetime import UTC, datetime
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode

from cachemgr.errors import InputError
from cachemgr.history.buckets import DAY
from cachemgr.history.selection import RunSelection
from cachemgr.run_record import RunRecord
from cachemgr_estimator.history import STATUSES

PERIODS = {"24h": DAY, "7d": 7 * DAY, "30d": 30 * DAY, "all": None}
_MOST_WORDS = 20


@dataclass(frozen=True)
class Filters:
    """The first four go with the reader from page to page. The rest belong to one list."""

    period: str = "30d"
    since: str = ""
    until: str = ""
    """With `since`, dates or times in UTC, which replace the period. A date is included."""
    job: str | None = None
    q: str = ""
    status: str = ""
    sort: str = ""
    page: int = 1

    @classmethod
    def of(cls, query: bytes) -> "Filters":
        try:
            # A job may be named after a file, whose name need not be UTF-8.
            pairs = parse_qsl(query.decode(), keep_blank_values=True, errors="surrogatepass")
        except ValueError:
            raise InputError("The address is not UTF-8.") from None
        names = {field.name for field in fields(cls)}
        given: dict[str, Any] = {k: v for k, v in pairs if k in names and (v or k == "job")}
        page = given.pop("page", "1")
        if not (page.isdecimal() and len(page) < 10 and int(page)):
            raise InputError("The page must be a number from 1 up.")
        filters = cls(**given, page=int(page))
        if filters.period not in PERIODS:
            raise InputError(f"The period must be one of {', '.join(PERIODS)}.")
        if filters.status not in ("", *STATUSES):
            raise InputError(f"The status must be one of {', '.join(STATUSES)}.")
        if len(filters.words) > _MOST_WORDS:
            raise InputError(f"A search may have at most {_MOST_WORDS} words.")
        return filters

    @property
    def words(self) -> list[str]:
        return self.q.split()

    @property
    def is_dated(self) -> bool:
        return bool(self.since or self.until)

    def selection(self) -> RunSelection:
        if not self.is_dated:
            span = PERIODS[self.period]
            return RunSelection(self.job, since=None if span is None else time.time() - span)
        since = _moment(self.since) if self.since else None
        until = _moment(self.until) + (0 if ":" in self.until else DAY) if self.until else None
        return RunSelection(self.job, since=since, until=until)

    def here(self, page: int = 1, **changes: Any) -> str:
        """The query for this page with these changes."""
        changed = replace(self, page=page, **changes)
        given = {name: value for name, value in vars(changed).items() if value != getattr(Filters, name)}
        return "?" + urlencode(given, errors="surrogatepass", safe=":")

    def to(self, path: str, **changes: Any) -> str:
        """Another page's address from the root, with the filters that go with the reader."""
        return path + Filters(self.period, self.since, self.until, self.job).here(**changes).removesuffix("?")

    def to_run(self, run: RunRecord | str) -> str:
        run_id = run if isinstance(run, str) else run.id
        return self.to(f"runs/{quote(run_id, safe='', errors='backslashreplace')}")


def _moment(text: str) -> float:
    try:
        moment = datetime.fromisoformat(text.strip())
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except ValueError:
        raise InputError(f"A date must be written as 2024-05-01 or 2024-05-01T14:30, not {text!r}.") from None
