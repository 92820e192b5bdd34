"""Retries, rate limits and locks decide when a call is made, and not what it answers."""

import functools
import itertools
import threading
import time
from typing import Any

from .rule import Reduction, Rule, afresh, fields, nothing, stays

# A callback may change the arguments of the next attempt, and a predicate may refuse an answer.
_RETRY_SETTINGS = fields("retry", "before", "after", "before_sleep", "reraise", "retry_error_cls", "enabled")


def _retrying(retrying: Any) -> object:
    fallback = retrying.retry_error_callback
    return _RETRY_SETTINGS(retrying), fallback and (fallback, retrying.stop)


def _none() -> None:
    return None


def _counter() -> object:
    return functools.partial(next, itertools.count())


def _async_semaphore(semaphore: Any) -> Reduction:
    return type(semaphore), (getattr(semaphore, "_bound_value", semaphore._value),)


def _memory_storage(storage: Any) -> Reduction:
    return type(storage), ()


_LIMITER = Rule(nothing, limits=True)
RULES = {
    "tenacity.BaseRetrying": Rule(_retrying, afresh(_local=threading.local)),
    "threading.Semaphore": _LIMITER,
    "asyncio.locks.Semaphore": Rule(nothing, _async_semaphore, limits=True),
    "asyncio.locks.Lock": Rule(nothing, afresh(_waiters=_none, _loop=_none, _locked=bool)),
    "anyio.Semaphore": Rule(nothing, stays, limits=True),
    "anyio.CapacityLimiter": Rule(nothing, stays, limits=True),
    "aiolimiter.leakybucket.AsyncLimiter": Rule(
        nothing,
        afresh(
            _last_check=float,
            _level=float,
            _next_count=_counter,
            _waiters=list,
            _waker_handle=_none,
            _event_loop=None,
        ),
        limits=True,
    ),
    "ratelimit.decorators.RateLimitDecorator": Rule(
        nothing, afresh(last_reset=time.monotonic, num_calls=int), limits=True
    ),
    "pyrate_limiter.limiter.Limiter": _LIMITER,
    "pyrate_limiter.abstracts.bucket.AbstractBucket": _LIMITER,
    "limits.strategies.RateLimiter": _LIMITER,
    "limits.aio.strategies.RateLimiter": _LIMITER,
    "limits.storage.base.Storage": Rule(nothing, stays, limits=True),
    "limits.storage.memory.MemoryStorage": Rule(nothing, _memory_storage, limits=True),
}
