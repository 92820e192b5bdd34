"""Sizes and durations, as people type and read them."""

import math
import re
from collections.abc import Mapping

_BYTES = {"": 1, "b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgtp", start=1)
    for suffix, base in (("", 1000), ("b", 1000), ("i", 1024), ("ib", 1024))
}
_SECONDS = {
    name: seconds
    for names, seconds in {
        ("ns",): 1e-9,
        ("us", "\N{MICRO SIGN}s"): 1e-6,
        ("ms",): 0.001,
        ("", "s", "sec", "secs", "second", "seconds"): 1,
        ("m", "min", "mins", "minute", "minutes"): 60,
        ("h", "hr", "hrs", "hour", "hours"): 3600,
        ("d", "day", "days"): 86400,
        ("w", "week", "weeks"): 7 * 86400,
    }.items()
    for name in names
}
_TERM = r"\s*((?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?)\s*([a-z\N{MICRO SIGN}]*)\s*"
_CLOCK = r"\s*(?:(\d+)\s*days?,?\s*)?(\d+):([0-5]\d):([0-5]\d(?:[.,]\d+)?)\s*"
_ISO = r"\s*P(?=.*\d)(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:[.,]\d+)?)S)?)?\s*"


def parse_size(size: float | str) -> int:
    """Bytes, from a number or from text such as "64KB" or "1.5 GiB"."""
    return round(_parse(size, _BYTES, 'a size such as 4096, "64KB" or "1.5 GiB"'))


def parse_duration(duration: float | str) -> float:
    """Seconds, from a number or from text such as "90s", "1h30m", "7d", "0 days 00:20:01.5" or "PT20M"."""
    text = duration if isinstance(duration, str) and len(duration) < 100 else ""
    if (":" in text or "P" in text) and (
        parts := re.fullmatch(_CLOCK, text, re.I) or re.fullmatch(_ISO, text)
    ):
        days, hours, minutes, seconds = (float(part.replace(",", ".")) for part in parts.groups("0"))
        return 86400 * days + 3600 * hours + 60 * minutes + seconds
    return _parse(duration, _SECONDS, 'a duration such as 30, "90s", "1h30m" or "7d"')


def _parse(quantity: float | str, units: Mapping[str, float], expected: str) -> float:
    amount = math.nan
    if isinstance(quantity, str) and len(quantity) < 100:
        text = quantity.lower()
        terms = re.findall(_TERM, text)
        known = all(unit in units and (unit or len(terms) == 1) for _, unit in terms)
        if terms and known and not re.sub(_TERM, "", text):
            amount = sum(float(number) * units[unit] for number, unit in terms)
    elif isinstance(quantity, int | float) and not isinstance(quantity, bool):
        amount = quantity
    if not 0 <= amount < math.inf:
        raise ValueError(f"{quantity!r} is not {expected}")
    return float(amount)


def format_size(size: float) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("KB", 1e3)):
        if abs(size) >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size:.0f} B"


def format_duration(seconds: float) -> str:
    for unit, scale, least in (("d", 86400, 2), ("h", 3600, 1), ("min", 60, 2), ("s", 1, 1)):
        if abs(seconds) >= scale * least:
            return f"{seconds / scale:.1f} {unit}"
    return f"{seconds:.2f} s" if abs(seconds) >= 0.1 else f"{seconds * 1000:.1f} ms"
