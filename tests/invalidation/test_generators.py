"""A shared generator that the script has seeded: every run gives the numbers of a run with no cache."""

import random

import pytest

from cachemgr_client.side_inputs.ambient import twister
from cachemgr_client.side_inputs.process import apply_effects

CALLS = """
    import sys, {module} as rng
    rng.seed(int(os.environ["SEED"]))
    @cm.cached
    def draw(n):
        mark("draw")
        return float({draw})
    @cm.cached
    def twice():
        mark("twice")
        return draw(1), draw(1)
    show([draw(0), float({draw}), draw(0), twice(), float({draw})])
"""


@pytest.mark.parametrize(
    ("module", "draw"),
    [("random", "rng.random()"), ("random", "rng.gauss(0, 1)"), ("numpy.random", "rng.randn()")],
)
def test_its_state_is_a_side_input_and_a_hit_moves_it_on(project, module, draw):
    project.write_job(CALLS.format(module=module, draw=draw))
    cold, warm, other = (project.run(env={"SEED": seed}) for seed in "112")
    plain = [project.run(env={"SEED": seed}, policy="off").result for seed in "12"]

    assert [cold.result, other.result] == plain
    assert (warm.result, warm.calls, cold.warnings) == (cold.result, {}, [])


@pytest.mark.parametrize("module", ["random", "numpy.random"])
@pytest.mark.parametrize("seeding", ["rng.seed(n)", "reseed(n)"])
def test_a_call_that_seeds_it_depends_on_no_earlier_state(project, module, seeding):
    project.write_job(f"""
        import {module} as rng
        def reseed(n):
            if n is not None:
                rng.seed(n)
        @cm.cached
        def draw(n):
            mark("draw")
            {seeding}
            return rng.random()
        show([draw(1), rng.random(), draw(2), draw(2), rng.random()])
    """)
    cold, warm = project.run(), project.run()

    assert (warm.result, warm.calls, cold.warnings) == (project.run(policy="off").result, {}, [])
    assert cold.result == warm.result


@pytest.mark.parametrize(
    "imports", ["import random; seed = lambda n: random.seed(n)", "from numpy.random import seed, random"]
)
def test_a_seed_that_turns_out_to_be_none_is_no_seed(project, imports):
    draw = "random()" if "numpy" in imports else "random.random()"
    project.write_job(f"{imports}\nshow(cm.cached(lambda n: (seed(n), {draw}))(None))")
    cold, warm = project.run(), project.run()

    assert cold.result != warm.result and "unseeded" in warm.warnings[0]


@pytest.mark.parametrize(
    ("work", "calls"), [("1", {}), ("networkx.gnm_random_graph(9, 9).size()", {"step": 1})]
)
def test_the_draws_of_an_unrelated_thread_are_not_the_steps(project, work, calls):
    project.write_job(f"""
        import networkx, random, threading, time
        def heartbeat():
            for _ in range(5000):
                time.sleep(random.uniform(0, 0.002))
        threading.Thread(target=heartbeat, daemon=True).start()
        show(cm.cached(lambda: mark("step") or time.sleep(0.05) or {work})())
    """)
    project.run()

    assert project.run().calls == calls


def test_a_kept_result_is_reused_under_another_seed(project):
    project.write_job("""
        import random
        random.seed(os.environ["SEED"])
        show(cm.cached(lambda: mark("paid") or random.random(), keep=True)())
    """)
    cold, other = (project.run(env={"SEED": seed}) for seed in "12")

    assert (other.result, other.calls, other.warnings) == (cold.result, {}, [])


def test_a_job_draws_in_order_as_a_loop_would(anywhere):
    anywhere.write_job("""
        import random
        random.seed(4)
        show([cm.read_text("in").map(lambda line: random.random()).collect(), random.random()])
    """)
    expected = random.Random(4)
    expected = [[expected.random() for _ in range(6)], expected.random()]

    assert [anywhere.run().result, anywhere.run().result] == [expected, expected]


@pytest.mark.parametrize("seed", ["random.seed", "seed"])
def test_a_job_whose_step_seeds_it_for_each_record_is_reused(anywhere, seed):
    anywhere.write_job(f"""
        import random
        from random import seed
        def draw(line):
            mark("draw")
            {seed}(line)
            return random.random()
        show(cm.read_text("in").map(draw).collect())
    """)
    cold, warm = anywhere.run(), anywhere.run()

    assert cold.result[0] == random.Random("the cat").random()
    assert (warm.result, warm.calls, cold.warnings) == (cold.result, {}, [])


@pytest.mark.parametrize("seed", [0, 42, 2**40, 1.5, "an experiment", b"bytes"])
@pytest.mark.parametrize("draws", [0, 1, 312, 5000])
def test_a_seed_is_recognised_after_any_draws(seed, draws):
    seeded, unseeded = random.Random(seed), random.Random(random.Random(7).getrandbits(624 * 32))
    for _ in range(draws):
        seeded.random()
    earlier = unseeded.getstate()[1]
    unseeded.getrandbits(64 * draws)

    assert twister.was_seeded(seeded.getstate()[1])
    assert not twister.was_seeded(unseeded.getstate()[1], earlier if seed else None)


@pytest.mark.parametrize(
    "effects",
    [
        "text",
        [[2, "generator", "random", ["", None, False]]],
        [[1, "generator", "random", ["AAAA", None, False]]],
        [[1, "generator", "os", ["", None, False]]],
        [[1, "setting", "sys.argv", ["x"]]],
        [[1, "setting", "pandas' option plotting.backend", ["os"]]],
    ],
)
def test_effects_that_no_call_could_have_recorded_are_refused(effects):
    before = random.getstate()

    with pytest.raises(ValueError, match="cannot be repeated"):
        apply_effects(effects)

    assert random.getstate() == before


def test_another_threads_draws_never_pass_for_a_steps(project):
    project.write_job("""
        import random, sys, threading, time

        def draw():
            while True:
                random.uniform(0, random.choice([1, 2, 3]))
                time.sleep(0.0002)

        sys.setswitchinterval(1e-5)
        threading.Thread(target=draw, daemon=True).start()
        show([cm.from_items(range(n, n + 40)).map(repr).collect()[0] for n in range(60)])
    """)

    run = project.run()

    assert (run.result, run.warnings) == (list(map(str, range(60))), [])


HIDDEN_DRAWS = """
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # a process with threads is not forked
    import random, time
    from networkx import utils

    def draw():
        return float(utils.{finder}(None).uniform(0, 1))

    def step(line):
        time.sleep({pause})
        return draw() if line in {drawing} else None

    import {module}
    {seeding}
    lines = cm.read_text("in")
    numbers = list(map(step, lines.collect())) if "PLAIN" in os.environ else lines.map({step}).collect()
    show([numbers, draw()])
"""
ALL = ("the cat", "The dog", "a bird", "an owl", "A fox")


def write_hidden_draws(project, module="random", drawing=ALL, **changes):
    finder = "create_py_random_state" if module == "random" else "create_random_state"
    parts = {"seeding": f"{module}.seed(4)", "pause": 0, "step": "step"} | changes
    project.write_job(HIDDEN_DRAWS.format(module=module, finder=finder, drawing=drawing, **parts))


@pytest.mark.parametrize(
    ("place", "policy", "module", "drawing"),
    [
        ("fork", "auto", "random", ALL),
        ("fork", "off", "numpy.random", ("a bird", "A fox")),
        ("loky", "auto", "random", ("A fox",)),
    ],
)
def test_a_librarys_draws_in_workers_are_those_of_a_loop(project, place, policy, module, drawing):
    project.place = place
    write_hidden_draws(project, module, drawing)

    assert project.run(policy=policy).result == project.run(env={"PLAIN": "1"}).result


@pytest.mark.parametrize("policy", ["auto", "off"])
def test_draws_made_while_workers_were_starting_are_made_again(project, policy):
    project.place = "either"
    write_hidden_draws(project, pause=0.04, step="cm.op(step, per_record=False)")

    assert project.run(policy=policy).result == project.run(env={"PLAIN": "1"}).result


def test_forks_do_not_repeat_each_others_unseeded_numbers(project):
    project.place = "fork"
    write_hidden_draws(project, "numpy.random", seeding="", pause=0.01)

    run = project.run()

    assert len({*run.result[0], run.result[1]}) == 7
    assert ["unseeded randomness" in warning for warning in run.warnings] == [True]
