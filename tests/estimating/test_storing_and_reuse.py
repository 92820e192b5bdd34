import os
import re
import time

import pytest

import cachemgr_client as cm
from cachemgr_client.limits import Limits
from cachemgr_estimator.rates import Link

SLOW_DISK = Limits(disk=Link(2.0, 0.0))


def below(numbers, parse, limit):
    """Runs the job with this filter, and returns how many splits began from the output of `parse`."""
    keep = cm.op(lambda number: number < limit, name="keep", store=False)
    assert numbers.map(parse).filter(keep).count() == limit
    return cm.last_report().splits_subset


@pytest.mark.parametrize(
    ("seconds", "options", "reused"),
    [(50e-6, {}, 20), (1e-6, {}, 0), (1e-6, {"store": True}, 20), (50e-6, {"store": False}, 0)],
    ids=["costly", "cheap", "cheap, store=True", "costly, store=False"],
)
def test_the_first_run_stores_a_step_that_pays(clock, numbers, seconds, options, reused):
    clock.encoding_seconds = 2e-6
    parse = clock.step(seconds, int, **options)
    below(numbers, parse, 100)

    assert below(numbers, parse, 200) == reused


@pytest.mark.parametrize(("copies", "reused"), [(1, 20), (40, 0)])
def test_a_step_that_inflates_its_data_is_not_stored(clock, numbers, copies, reused):
    clock.encoding_seconds = 2e-6 * copies  # a batch grows by as much
    inflated = numbers.flat_map(clock.step(50e-6, lambda line: [line] * copies))
    inflated.filter(cm.op(lambda line: line < "00100", store=False)).count()

    assert inflated.filter(lambda line: line < "00200").count() == 200 * copies
    assert cm.last_report().splits_subset == reused


def test_a_middling_step_is_stored_once_the_step_after_it_has_been_edited(clock, numbers):
    clock.encoding_seconds = 2e-6
    parse = clock.step(12e-6, int)

    assert [below(numbers, parse, limit) for limit in (100, 200, 300)] == [0, 0, 20]


@pytest.mark.parametrize(("options", "reused"), [({}, 0), ({"store": True}, 20), ({"keep": True}, 20)])
def test_a_slow_disk_makes_recomputing_cheaper(clock, numbers, options, reused):
    parse = clock.step(100e-6, int, **options)
    below(numbers, parse, 100)

    with cm.configure(limits=SLOW_DISK):
        assert below(numbers, parse, 200) == reused
    declined = [(r.detail, r.splits) for r in cm.last_report().reasons if r.kind == "cheaper-to-recompute"]
    both = r"loading the output of step would take 40\.0 s, recomputing it 1\.0+ s"
    assert [(bool(re.fullmatch(both, detail)), splits) for detail, splits in declined] == [(True, 20)] * (
        not reused
    )


def test_always_takes_the_match_whatever_it_costs(clock, numbers):
    parse = clock.step(1e-9, int)
    with cm.configure(policy="always", limits=SLOW_DISK):
        below(numbers, parse, 100)

        assert below(numbers, parse, 200) == 20


@pytest.mark.parametrize(("seconds", "pooled"), [(1e-9, False), (1.0, True)])
def test_measured_costs_choose_between_a_pool_and_this_process(clock, numbers, seconds, pooled):
    # However slow this machine is just now, it is no match for a pool's start or for a second a record.
    limits = Limits(fork_seconds=100.0, spawn_seconds=100.0)
    job = numbers.map(clock.step(seconds, lambda line: os.getpid())).count_by_value()
    job.collect()

    with cm.configure(workers=2, policy="refresh", limits=limits):
        processes = dict(job.collect())

    assert (set(processes) != {os.getpid()}) == pooled


@pytest.mark.parametrize(
    ("step", "first", "last"),
    [
        (lambda clock, lines: lines.map(clock.step(180)), "0/20 splits", "20/20 splits"),
        (
            lambda clock, lines: lines.map(clock.step(180, per_record=True)),
            "0/20 splits",
            "step: 200 done, 0 reused",
        ),
    ],
    ids=["by split", "by row"],
)
def test_the_progress_bar_starts_from_the_forecast(clock, tmp_path, capsys, monkeypatch, step, first, last):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("COLUMNS", "200")
    for part in range(20):
        (tmp_path / f"{part:02}.txt").write_text("".join(f"{part:02} {n}\n" for n in range(10)))
    job = step(clock, cm.read_text(tmp_path / "*.txt"))
    job.plan(sample=True)

    with cm.configure(progress=True, job="[red]", limits=Limits(redraw_seconds=0.0)):
        job.collect()

    drawn = capsys.readouterr()
    assert f"{first}, about 10.0 h left" in drawn.err
    assert last in drawn.err and "[red]" in drawn.err
    assert drawn.out == ""


def test_no_bar_is_drawn_off_a_terminal(numbers, capsys):
    numbers.map_batches(lambda batch: time.sleep(0.03) or batch).count()

    assert capsys.readouterr().err == ""
