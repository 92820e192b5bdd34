"""`show`, `limit` and `sample`, and what an exception looks like."""

import nbclient
import nbformat
import pytest

import cachemgr_client as cm
from tables import reviews_rows, shout

FAILING_JOB = """
    import time

    def stars(line):
        return int(line)

    def parse(line):
        time.sleep(0.002)
        return stars(line)

    cm.read_text("stars.txt", split_size=100).map(parse).sort_by().collect()
"""


def test_show_prints_the_first_rows_as_a_table(reviews, capsys):
    assert reviews.read().show(3) is None

    printed = capsys.readouterr().out
    header = next(line for line in printed.splitlines() if "stars" in line)
    assert all(name in header for name in ("id", "sku", "text"))
    assert [f"review {n * n:x}" in printed for n in range(4)] == [True, True, True, False]


def test_show_takes_records_of_any_shape_and_prints_their_text_as_it_is(capsys):
    cm.from_items(["[red]word[/red]", "\x1b[2J", ("pair", 1), None]).show()
    cm.from_items([]).show()

    printed = capsys.readouterr().out
    assert "[red]word[/red]" in printed
    assert "pair" in printed
    assert "\x1b[2J" not in printed


def test_show_gives_html_in_a_notebook_in_which_text_stays_text():
    cell = "import cachemgr_client as cm\ncm.from_items([{'<i>name': '<script>alert(1)</script>'}]).show()"
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell)])

    nbclient.execute(notebook, kernel_name="python3")

    html = "".join(output.get("data", {}).get("text/html", "") for output in notebook.cells[0].outputs)
    assert "<table" in html
    assert "&lt;script&gt;" in html
    assert "<script" not in html
    assert "<i>" not in html


@pytest.mark.parametrize(
    "peek",
    [lambda job: job.show(20), lambda job: job.take(20), lambda job: job.limit(20).collect()],
    ids=["show", "take", "limit"],
)
def test_a_peek_is_paid_for_once_and_counts_towards_the_full_run(reviews, log, peek):
    job = reviews.read().map(log.costly("label", shout, seconds=0.002))

    peek(job)
    assert log.take() == {"label": 20}
    peek(job)
    assert log.take() == {}

    assert job.collect() == list(map(shout, reviews.rows))
    assert log.take() == {"label": 280}


def test_limit_is_lazy_and_may_be_followed_by_anything(reviews, log):
    firsts = reviews.read(split_size=1000).filter(lambda row: row["stars"] < 5).limit(12)
    job = firsts.map(log.counting("stars", lambda row: row["stars"])).sort_by()
    assert log.take() == {}

    assert job.collect() == [0, 0, 0, 1, 1, 1, 2, 2, 3, 3, 4, 4]
    assert log.take() == {"stars": 12}


def test_limits_of_nothing_and_of_more_than_there_is(reviews):
    assert [reviews.read().limit(n).count() for n in (0, 7, 1000)] == [0, 7, 300]
    with pytest.raises(cm.InputError, match="-1"):
        reviews.read().limit(-1)


def test_a_sample_is_chosen_by_content_so_it_survives_appends_and_reordering(reviews):
    chosen = reviews.read().sample(0.2).collect()
    reviews.write([*reviews_rows(400, start=300), *reviews.rows[::-1]])

    later = reviews.read(split_size=1000).sample(0.2).collect()

    assert 30 < len(chosen) < 90
    assert [row for row in later if row["id"] < 300] == chosen[::-1]


def test_a_sample_depends_on_its_seed_and_not_on_the_process(project, reviews):
    project.write_job('show(cm.read_jsonl("reviews.jsonl").sample(0.2, seed=1).collect())')

    elsewhere = project.run(policy="off").result

    assert elsewhere == reviews.read().sample(0.2, seed=1).collect() != reviews.read().sample(0.2).collect()


def test_samples_of_nothing_and_of_everything(reviews):
    assert [reviews.read().sample(fraction).count() for fraction in (0, 1)] == [0, 300]
    with pytest.raises(cm.InputError, match="10"):
        reviews.read().sample(10)


def test_a_samples_rows_count_towards_the_full_run(reviews, log):
    label = log.costly("label", shout)
    reviews.read().sample(0.2).map(label).collect()

    assert reviews.read().map(label).collect() == list(map(shout, reviews.rows))
    assert log.take() == {"label": 300}


@pytest.mark.parametrize("workers", [1, 2])
def test_a_traceback_shows_the_users_frames_and_few_of_ours(project, workers):
    project.write("stars.txt", "".join(f"{n}\n" for n in range(400)) + "five\n")
    project.write_job(FAILING_JOB)

    printed = project.run(status=1, workers=workers).stderr

    frames = [line for line in printed.splitlines() if line.startswith('  File "')]
    assert [frame.split()[-1] for frame in frames if "job.py" in frame] == ["<module>", "parse", "stars"]
    assert len(frames) <= 6
    assert "stars.txt, line 401" in printed
