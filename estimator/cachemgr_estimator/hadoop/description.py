"""A Hadoop cluster and a job's profile. Sizes, rates and times are numbers, or text as in a TOML file."""

import difflib
import os
import re
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import MISSING, dataclass, field, fields
from pathlib import Path
from typing import Any, Self

from cachemgr_estimator.figures import not_negative, positive, share, whole
from cachemgr_estimator.units import parse_duration, parse_size

MIB = 2**20


def _rate(text: str) -> float:
    amount = re.sub(r"\s*/\s*s(ec)?\s*$", "", text)
    if bits := re.fullmatch(r"(.*[kKMGT])(b|bit|bps)\s*", amount):
        return parse_size(bits[1]) / 8
    return parse_size(amount)


def _number(text: str) -> float:
    try:
        return int(text) if text.strip().isdigit() else float(text)
    except ValueError:
        raise ValueError(f"{text!r} is not a number such as 1200 or 0.8") from None


def _share_or_percent(text: str) -> float:
    return _number(text.strip()[:-1]) / 100 if text.strip().endswith("%") else _number(text)


def _fraction(name: str, value: object) -> float:
    return share(name, positive(name, value))


def _figure(
    check: Callable[[str, Any], float], parse: Callable[[str], float] = _number, default: Any = MISSING
) -> Any:
    return field(default=default, metadata={"check": check, "parse": parse})


@dataclass(frozen=True, kw_only=True)
class _Description:
    def __post_init__(self) -> None:
        for figure in fields(self):
            value = getattr(self, figure.name)
            if value is None and figure.default is None:
                continue
            if isinstance(value, str):
                try:
                    value = figure.metadata["parse"](value)
                except ValueError as error:
                    raise ValueError(f"{figure.name}: {error}") from None
            object.__setattr__(self, figure.name, figure.metadata["check"](figure.name, value))

    @classmethod
    def from_fields(cls, given: Mapping[str, Any]) -> Self:
        names = [figure.name for figure in fields(cls)]
        for name in given:
            if name not in names:
                close = difflib.get_close_matches(name, names, n=1)
                hint = f"did you mean {close[0]}?" if close else f"the fields are {', '.join(names)}"
                raise ValueError(f"{name!r} is not a field of a {cls.__name__.lower()}; {hint}")
        if missing := [f.name for f in fields(cls) if f.default is MISSING and f.name not in given]:
            raise ValueError(f"a {cls.__name__.lower()} needs {', '.join(missing)}")
        return cls(**given)

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        """From a TOML file whose keys are the fields."""
        try:
            return cls.from_fields(tomllib.loads(Path(path).read_text(encoding="utf-8-sig")))
        except UnicodeError:
            raise ValueError(f"{path}: a TOML file must be saved as UTF-8") from None
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None


@dataclass(frozen=True, kw_only=True)
class Cluster(_Description):
    """Rates are bytes a second, as one task gets them. The defaults are Hadoop's."""

    nodes: int = _figure(whole)
    containers_per_node: int = _figure(whole)
    disk_read: float = _figure(positive, _rate)
    disk_write: float = _figure(positive, _rate)
    memory_read: float = _figure(positive, _rate)
    memory_write: float = _figure(positive, _rate)
    network: float = _figure(positive, _rate)
    core_speed: float | None = _figure(positive, default=None)
    startup_seconds: float = _figure(not_negative, parse_duration, 0)
    block_size: int = _figure(whole, parse_size, 128 * MIB)
    replicas: int = _figure(whole, default=3)
    sort_mb: float = _figure(positive, default=100)
    spill_percent: float = _figure(_fraction, _share_or_percent, 0.8)
    record_percent: float | None = _figure(_fraction, _share_or_percent, None)
    sort_factor: int = _figure(lambda name, value: whole(name, value, least=2), default=10)
    reducer_heap: int = _figure(whole, parse_size, 819 * MIB)
    shuffle_buffer_percent: float = _figure(_fraction, _share_or_percent, 0.7)
    shuffle_merge_percent: float = _figure(_fraction, _share_or_percent, 0.66)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.record_percent == 1:
            raise ValueError("record_percent must be less than 1, to leave room for the data")

    @property
    def containers(self) -> int:
        return self.nodes * self.containers_per_node


@dataclass(frozen=True, kw_only=True)
class Profile(_Description):
    """A job's input, and what its functions did with a sample of it."""

    input_size: int = _figure(whole, parse_size)
    files: int = _figure(whole, default=1)
    reducers: int | None = _figure(lambda name, value: whole(name, value, least=0), default=None)
    sample_size: int = _figure(whole, parse_size, 128 * MIB)
    sample_map_seconds: float = _figure(positive, parse_duration)
    sample_reduce_seconds: float | None = _figure(positive, parse_duration, None)
    sample_core_speed: float | None = _figure(positive, default=None)
    map_output_size: int = _figure(whole, parse_size)
    map_output_records: int = _figure(whole)
    combined_size: int | None = _figure(whole, parse_size, None)
    reduce_output_size: int | None = _figure(whole, parse_size, None)
    theta: float = _figure(positive, default=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sample_reduce_seconds is None and self.reducers != 0:
            raise ValueError("a profile needs sample_reduce_seconds, unless reducers = 0")

    @property
    def shuffled_size(self) -> int:
        """The sample's map output after the combiner."""
        return self.combined_size or self.map_output_size
