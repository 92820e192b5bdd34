from dataclasses import replace
from functools import reduce
from operator import methodcaller

import pytest

import cachemgr_client as cm
import cachemgr_estimator as est
from cachemgr_client.api.dataset import request_for
from cachemgr_client.checking.job_net import analyze_job_net, job_net
from cachemgr_client.graph.compile import Job
from cachemgr_estimator.petri.pnml import read_pnml, write_pnml

COUNT, STRIP = methodcaller("count_by_value"), methodcaller("map", str.strip)


def net_of(*steps, **options):
    dataset = reduce(lambda dataset, step: step(dataset), steps, cm.read_text("a"))
    return job_net(Job(request_for("check", [dataset]).nodes, "job"), **options)


@pytest.mark.parametrize(
    "steps",
    [[], [STRIP], [COUNT, STRIP], [COUNT, methodcaller("map", cm.op(str, volatile=True))], [COUNT] * 50],
)
def test_a_job_can_always_end_and_reads_only_what_was_published(steps):
    analysis = analyze_job_net(net_of(*steps))

    assert (analysis.can_always_end, analysis.deadlock, analysis.early_read) == (True, None, None)
    assert analysis.bound == 2


def test_without_lease_expiry_a_dead_holder_blocks_the_other_worker():
    net = net_of(STRIP, leases_expire=False)

    analysis = analyze_job_net(net)

    marking = net.replay(analysis.deadlock)
    assert not analysis.can_always_end
    assert not net.enabled(marking)
    assert marking["dead"] == marking["1 orphaned"] == marking["A1 waiting"] + marking["B1 waiting"] == 1
    assert "deadlocks after" in analysis.faults[1]


def test_a_lookup_that_ignores_the_index_is_found_out():
    net = net_of(STRIP)
    net.transitions["A1 hit"] = replace(
        net.transitions["A1 hit"], takes={"A1 ready": 1}, gives={"A1 found": 1}
    )

    assert analyze_job_net(net).early_read[-1] == "A1 hit"


def test_a_lease_has_one_holder_and_every_transition_can_fire():
    net = net_of(STRIP)
    markings = list(est.analyze_net(net).markings())

    assert max(m["A1 holds the lease"] + m["B1 holds the lease"] + m["1 orphaned"] for m in markings) == 1
    assert {name for marking in markings for name in net.enabled(marking)} == set(net.transitions)


def test_pnml_keeps_the_net_and_gives_each_node_a_position_of_its_own(tmp_path):
    net = net_of(methodcaller("map", cm.op(str, name="<b> & é")), COUNT, STRIP)

    write_pnml(net, tmp_path / "job.pnml")

    assert read_pnml(tmp_path / "job.pnml") == net
    assert len(set(net.positions.values())) == len(net.initial) + len(net.transitions)
    assert min(map(min, net.positions.values())) > 0
