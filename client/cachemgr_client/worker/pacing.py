"""Retries, rate limits, time limits and budgets for a function that calls a service."""

import asyncio
import contextvars
import email.utils
import random
import sys
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import tenacity

from cachemgr.errors import CacheError
from cachemgr_client.data.errors import StoppedError
from cachemgr_client.declared import OpOptions
from cachemgr_client.side_inputs import unobserved
from cachemgr_client.side_inputs.threads import Errand
from cachemgr_estimator.units import format_duration

T = TypeVar("T")
_BACKOFF = tenacity.wait_exponential(multiplier=0.5, max=60)
_SLOT_POLL_SECONDS = 0.005
_LONGEST_RETRY_AFTER = 3600.0
# A generator of its own, since the shared one may be the script's, and seeded.
_jitter = random.Random()


class Pacing:
    """Shared by all the calls that its limits hold for. Each try counts as a call."""

    def __init__(self, label: str, options: OpOptions, *, in_run: bool = True) -> None:
        self._in_run = in_run
        self._label = label
        self._options = options
        self._lock = threading.Lock()
        self._calls = 0
        self._slots = threading.Semaphore(options.concurrency or sys.maxsize)
        self._bucket: Any = None
        self.stopped = threading.Event()
        if options.rate:
            from pyrate_limiter import InMemoryBucket, Rate

            calls, seconds = options.rate
            self._bucket = InMemoryBucket([Rate(calls, max(1, round(seconds * 1000)))])

    def call(self, attempt: Callable[[], T]) -> T:
        def once() -> T:
            with self._slots:
                while pause := self._admit():
                    self.stopped.wait(pause)
                return self._in_time(attempt) if self._options.timeout else attempt()

        if not self._options.retries:
            return once()
        return tenacity.Retrying(sleep=self._pause, **self._retrying())(once)

    def _pause(self, seconds: float) -> None:
        self.stopped.wait(seconds)

    async def call_async(self, attempt: Callable[[], Awaitable[T]]) -> T:
        async def once() -> T:
            while not self._slots.acquire(blocking=False):
                await asyncio.sleep(_SLOT_POLL_SECONDS)
            limit = None
            try:
                while pause := self._admit():
                    await self._sleep(pause)
                async with asyncio.timeout(self._options.timeout) as limit:
                    return await attempt()
            except TimeoutError:
                if limit and limit.expired():
                    raise self._too_late() from None
                raise
            finally:
                self._slots.release()

        if not self._options.retries:
            return await once()
        return await tenacity.AsyncRetrying(sleep=self._sleep, **self._retrying())(once)

    async def _sleep(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0 and not self.stopped.is_set():
            await asyncio.sleep(min(left, 0.1))

    def _admit(self) -> float:
        """Count a call, or return the seconds to wait before asking again."""
        with self._lock, unobserved():
            if self.stopped.is_set():
                raise StoppedError
            if (most := self._options.max_calls) is not None and self._calls >= most:
                if not self._in_run:
                    raise CacheError(
                        f"{self._label} has made its max_calls={most:,} in this process and needs more. What"
                        " it paid for is stored: start the program again, or raise max_calls"
                    )
                raise CacheError(
                    f"{self._label} has made its max_calls={most:,} and needs more, so the run stops. What it"
                    " paid for is stored: run again, or raise max_calls"
                )
            if self._bucket:
                from pyrate_limiter import RateItem

                call = RateItem(self._label, now := round(time.monotonic() * 1000))
                self._bucket.leak(now)
                if not self._bucket.put(call):
                    return float(self._bucket.waiting(call) + 1) / 1000
            self._calls += 1
            return 0.0

    def _in_time(self, attempt: Callable[[], T]) -> T:
        """A thread cannot be ended, so one that is late is left to itself."""
        outcome: Future[T] = Future()
        errand = Errand()
        work = partial(contextvars.copy_context().run, errand.run, attempt)
        threading.Thread(target=settle, args=(outcome, work), daemon=True).start()
        try:
            outcome.exception(self._options.timeout)
        except TimeoutError:
            errand.abandon()
            raise self._too_late() from None
        return outcome.result()

    def _too_late(self) -> TimeoutError:
        return TimeoutError(
            f"{self._label} gave no answer in its timeout of {format_duration(self._options.timeout or 0)}"
        )

    def _retrying(self) -> dict[str, Any]:
        stop = tenacity.stop_after_attempt((self._options.retries or 0) + 1)
        return {
            "stop": stop,
            "wait": _wait,
            "retry": tenacity.retry_if_exception(self._is_retried),
            "reraise": True,
        }

    def _is_retried(self, error: BaseException) -> bool:
        wanted: Any = self._options.retry_on or (Exception,)
        if isinstance(error, CacheError) or not isinstance(error, Exception):
            return False
        return isinstance(error, wanted) if isinstance(wanted, tuple) else bool(wanted(error))


def settle(outcome: Future[T], action: Callable[[], T]) -> None:
    try:
        outcome.set_result(action())
    except BaseException as error:
        outcome.set_exception(error)


def _wait(state: tenacity.RetryCallState) -> float:
    asked = _retry_after(state.outcome.exception() if state.outcome else None)
    backoff = _BACKOFF(state) * _jitter.uniform(0.5, 1.0)
    return backoff if asked is None else min(asked, _LONGEST_RETRY_AFTER) * _jitter.uniform(1.0, 1.1)


def _retry_after(error: Any) -> float | None:
    """From the errors of httpx, requests and the clients built on them, urllib, aiohttp and boto3."""
    response = getattr(error, "response", None)
    if isinstance(response, dict):
        headers = response.get("ResponseMetadata", {}).get("HTTPHeaders")
    else:
        headers = getattr(error if response is None else response, "headers", None)
    with suppress(AttributeError, KeyError, TypeError, ValueError):
        text = {name.lower(): value for name, value in headers.items()}["retry-after"]
        with suppress(ValueError):
            return max(0.0, float(text))
        return max(0.0, email.utils.parsedate_to_datetime(text).timestamp() - time.time())
    return None
