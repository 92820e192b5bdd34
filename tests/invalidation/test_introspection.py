"""What an operation can see of itself, and of what a cached property holds."""

import pytest

RUN = '\nshow(cm.read_text("in/*.txt").map(f).distinct().collect())'
MODEL = """
import functools
class Model:
    @functools.cached_property
    def words(self):
        return ["a"]
model = Model()
def f(line):
    mark("f")
    return len(model.words)
"""


def test_a_class_registered_with_an_abstract_one_counts(anywhere):
    anywhere.write_job(
        "import abc\nclass Text(abc.ABC): pass\nText.register(str)\nf = lambda x: isinstance(x, Text)" + RUN
    )
    assert anywhere.run().result == [True]

    anywhere.edit("job.py", "register(str)", "register(int)")
    rerun = anywhere.run()

    assert (rerun.result, rerun.warnings) == ([False], [])
    assert rerun.reasons == ["value-changed: the classes registered with Text"]


def test_a_comment_counts_for_code_that_reads_the_source(anywhere):
    anywhere.write_job("import inspect\ndef f(x):\n    return inspect.getsource(f)[-4:-1]  # one" + RUN)
    assert anywhere.run().result == ["one"]

    anywhere.edit("job.py", "# one", "# two")
    rerun = anywhere.run()

    assert (rerun.result, rerun.warnings) == (["two"], [])
    assert rerun.reasons == ["value-changed: the source text"]


@pytest.mark.parametrize("change", ["model.words = ['a', 'b']", "model.words.append('b')"])
def test_a_cached_call_sees_a_cached_property_changed_from_outside(project, change):
    project.write_job(f"{MODEL}g = cm.cached(f)\nbefore = [g(1), g(1)]\n{change}\nshow([*before, g(1)])")

    computing, reusing = project.run(), project.run()

    assert computing.result == reusing.result == [1, 1, 2]
    assert (computing.calls, reusing.calls) == ({"f": 2}, {})


def test_a_cached_property_filled_by_an_earlier_run_changes_nothing(project):
    project.write_job(MODEL + RUN * 2)

    assert project.run().reasons == []


def test_every_file_that_a_cached_property_reads_counts_for_every_split(project):
    for number in range(80):
        project.write(f"words/{number}", "a")
    read = "[c for n in range(80) for c in open(f'words/{n}').read()]"
    project.write_job(MODEL.replace('["a"]', read) + RUN)
    assert project.run().result == [80]

    project.write("words/79", "ab")

    assert project.run().result == [81]


def test_the_size_of_a_scanned_entry_counts_and_its_time_does_not(project):
    project.write("files/a", "1")
    project.write_job("f = lambda x: sum(entry.stat().st_size for entry in os.scandir('files'))" + RUN)
    project.run()
    project.write("files/a", "1")
    assert project.run().reasons == []

    project.write("files/a", "123")
    rerun = project.run()

    assert (rerun.result, rerun.reasons) == ([3], ["side-input-changed: files/a"])


def test_an_output_declared_unstored_is_named(project):
    project.write_job('show(cm.read_text("in/*.txt").map(cm.op(len, name="size", store=False)).collect())')
    project.run()

    assert project.run().reasons == ["not-stored: size is declared store=False"]
