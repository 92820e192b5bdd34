"""Sizes and durations are numbers or text, here as everywhere."""

import re
from dataclasses import replace

import pytest

import cachemgr_estimator as est


def test_text_means_what_its_number_does():
    run = est.Run("sort", "5m40s", "10GB", 2)
    history = est.History([run])

    assert run == est.Run("sort", 340, 10**10, 2)
    assert history.predict("sort", "20 GB", 4) == history.predict("sort", 2 * 10**10, 4)
    assert est.exponential_average(["1m", 90]) == est.exponential_average([60, 90])
    assert est.cadence_from_delays([("0h", "2h"), ("1h", "4h")]).overhead_seconds == 3600
    assert est.fewest_workers(lambda workers: 600 / workers, "1m") == 10
    assert est.should_reuse("200ms", "9s", "1m") and not est.should_reuse("1m", "9s", "50s")


@pytest.mark.parametrize("figure", [{"seconds": "soon"}, {"seconds": "0s"}, {"input_bytes": "5 min"}])
def test_bad_text_names_its_field(figure):
    with pytest.raises(ValueError, match=f"^{next(iter(figure))}"):
        est.Run(**{"job": "sort", "seconds": 1} | figure)


@pytest.mark.parametrize(("kind", "name"), [(est.Cluster, "cluster.toml"), (est.Profile, "wordcount.toml")])
def test_numbers_in_a_description_may_be_quoted(request, tmp_path, kind, name):
    example = request.config.rootpath / "examples" / "hadoop" / name
    quoted, count = re.subn(r"(?m)^(\w+ *= *)(\d[\d._]*)", r'\1"\2"', example.read_text())
    (tmp_path / name).write_text(quoted)

    assert count
    assert kind.read(tmp_path / name) == kind.read(example)


def test_a_share_may_be_a_percentage_and_other_text_names_its_field(request):
    cluster = est.Cluster.read(request.config.rootpath / "examples" / "hadoop" / "cluster.toml")

    assert replace(cluster, spill_percent="50%").spill_percent == 0.5
    for text in ("four", "1,200", "nan", "2.5", ""):
        with pytest.raises(ValueError, match=r"^nodes"):
            replace(cluster, nodes=text)
