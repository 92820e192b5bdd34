"""What a server shows of real jobs that change, fail, are killed or miss it."""

import html
import re
import signal

from logs import JOB, SLOW_JOB, log_lines, with_log_job
from projects import finish, read_marks
from servers import READ, TOKENS, WRITE, Server
from signing_in import get


def settings(server, job):
    return {"server": server.url, "token": WRITE, "job": job, "policy": "always", "workers": 1}


def latest(server, job):
    """The run, and the text of its page."""
    [run] = server.client(READ).runs(job=job, limit=1)
    page = get(f"{server.url}/runs/{run.id[:8]}").data.decode()
    return run, " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page)).split())


def test_a_bad_line_shows_with_its_step_and_place_and_its_text_stays_at_home(server, log_job):
    log_job.run(**settings(server, "bad-line"))
    log_job.append("access.log", "/page/1 hunter2 0\n")

    log_job.run(status=1, **settings(server, "bad-line"))

    run, page = latest(server, "bad-line")
    assert re.search(r"ValueError in parse at \S*access\.log, line 2001", page)
    assert re.search(r"[1-9]\d* unfinished", page) and "Everything was reused" not in page
    assert get(f"{server.url}/v1/savings?job=bad-line").json()["exact_rate"] == 0
    here = log_job.cachemgr("explain", run.id[:8]).stdout
    there = log_job.cachemgr("explain", run.id[:8], "--remote", server=server.url, token=READ).stdout
    for told in (here, there):
        assert all(part in told for part in ("ValueError", "parse", "line 2001"))
    assert "hunter2" in here and "hunter2" not in there + page + repr(run)


def test_three_changed_files_of_four_show_by_name_with_each_steps_records(server, project):
    for seed, name in enumerate("abcd"):
        project.write(f"{name}.log", log_lines(200, seed + 10))
    project.write_job(JOB.replace("access.log", "*.log"))
    project.run(**settings(server, "four-files"))
    for name in "abd":
        project.append(f"{name}.log", f"/{name} 404 0\n")

    parsed = project.run(**settings(server, "four-files")).calls["parse"]

    _, page = latest(server, "four-files")
    redone = {name: int(count) > 0 for name, count in re.findall(r"(\w)\.log (\d+) \d+ ", page)}
    assert redone == {"a": True, "b": True, "c": False, "d": True}
    assert re.search(rf"parse map [^%]*% {parsed} {803 - parsed} ", page)


def test_an_edit_run_from_a_fresh_directory_is_explained_and_predicted(server, project, tmp_path):
    with_log_job(project).write("access.log", log_lines(seed=3))
    project.run(dir=tmp_path / "first", **settings(server, "ci"))
    project.edit("job.py", ">= 400", ">= 500")

    project.run(dir=tmp_path / "second", **settings(server, "ci"))

    run, page = latest(server, "ci")
    assert {reason.kind for reason in run.reasons} == {"code-changed"}
    assert re.search(r"% too (high|low)", page)


def test_a_run_without_its_input_appears(server, project):
    project.write_job(JOB)

    project.run(status=1, **settings(server, "no-input"))

    run, page = latest(server, "no-input")
    assert run.status == "failed" and run.error.type in page


def test_a_terminated_run_appears(server, project):
    with_log_job(project, SLOW_JOB.replace("0.001", "0.05"))
    process = project.start(**settings(server, "terminated"))
    read_marks(process, "parse", 3)

    process.send_signal(signal.SIGTERM)

    assert finish(process, status=None).returncode in (-signal.SIGTERM, 128 + signal.SIGTERM)
    run, page = latest(server, "terminated")
    assert run.status == "killed" and "killed" in page


def test_a_run_made_while_the_server_was_down_appears_at_the_next_contact(log_job, tmp_path):
    with Server(tmp_path / "served", TOKENS) as server:
        server.kill()
        missed = log_job.run(**settings(server, "outage")).report.id
        server.start()

        following = log_job.run(**settings(server, "outage")).report.id

        assert [run.id for run in server.client(READ).runs()] == [following, missed]
