"""A user's pipeline, for mypy. Each `type: ignore` marks a mistake that it must find."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, assert_type

import cachemgr_client as cm


@dataclass
class Request:
    path: str
    size: int


def parse(line: str) -> Request:
    path, size = line.split()
    return Request(path, int(size))


@cm.op(keep=True, concurrency=16, rate="500/min", retries=5, retry_on=(OSError,), timeout="30s")
async def label(text: str) -> str:
    return text.upper()


@cm.op(batch=64)
def embed(texts: list[str]) -> list[list[float]]:
    return [[len(text)] for text in texts]


@cm.cached(ttl="1d")
def total(path: Path, scale: float = 1.0) -> float:
    return scale * path.stat().st_size


def pipeline() -> None:
    lines = cm.read_text("logs/*.log")
    requests = lines.map(parse, on_error="skip").filter(lambda request: request.size > 0)
    sizes = requests.map(lambda request: (request.path, request.size))
    assert_type(sizes.reduce_by_key(max).collect(), list[tuple[str, int]])
    assert_type(sizes.group_by_key().map_values(len).take(3), list[tuple[str, int]])
    assert_type(lines.flat_map(str.split).count_by_value().top(3).collect(), list[tuple[str, int]])
    assert_type(lines.union(cm.from_items([1])).collect(), list[str | int])
    assert_type(lines.map(label).collect(), list[str])
    assert_type(lines.map(embed).collect(), list[list[float]])
    assert_type(cm.read_files("docs").map(total).reduce(max), float)

    reviews = cm.read_csv("reviews.csv", types={"stars": int})
    joined = reviews.join(cm.read_parquet("products.parquet"), on="sku", how="left")
    labelled = joined.with_field("label", label, on="text")
    assert_type(labelled.collect(), list[dict[Any, Any]])
    with cm.configure(workers=2, policy="refresh"):
        cm.run(sizes, labelled.write_parquet("out/", partition_by=["day"], lazy=True))
    assert_type(labelled.plan().steps[0].computed, int)
    assert_type(cm.last_report(), cm.Report | None)
    assert_type(total.forget(Path("a")), bool)

    requests.map(parse)  # type: ignore[arg-type]
    requests.map(lambda request: request.status)  # type: ignore[attr-defined]
    lines.group_by_key()  # type: ignore[misc]
    lines.map(parse, on_error="ignore")  # type: ignore[call-overload]
    reviews.join(reviews, on="sku", how="right")  # type: ignore[arg-type]
    cm.op(retry=5)  # type: ignore[call-overload]
    total("a")  # type: ignore[arg-type]
