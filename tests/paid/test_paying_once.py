"""Ordinary code around a paid client pays for each record once."""

import hashlib
import os
import signal
import time
from collections import Counter

import openai
import pytest

import cachemgr_client as cm
from paid.steps import LABELS, ONCE_EACH, TEXTS, asker, chat, labeller, texts, write_paid_job
from paid_service import PROMPT, answer
from projects import finish
from servers import Server, dead_server, wait_until
from tables import step_named


def reverse_the_input(project):
    project.write("texts.txt", "".join(f"{text}\n" for text in reversed(TEXTS)))


API_KEY = ""


def test_a_global_client_with_retries_and_a_rate_limiter_just_works(project, account, flavour):
    env = write_paid_job(
        project,
        account,
        flavour,
        setup="import tenacity, pyrate_limiter as rl; limiter = rl.Limiter(rl.Rate(99, rl.Duration.SECOND))",
        decorator="@tenacity.retry(stop=tenacity.stop_after_attempt(3))",
        before="limiter.try_acquire()" if flavour == "sync" else "await limiter.try_acquire_async()",
    )
    account.behave(faults={"text 3": [500]})

    cold = project.run(env=env)
    reverse_the_input(project)
    warm = project.run(env=env)

    assert (cold.result, warm.result) == (LABELS, LABELS[::-1])
    assert (account.charges(), cold.warnings + warm.warnings) == (ONCE_EACH, [])


@pytest.mark.slow(after=1)
def test_a_global_token_count_stops_the_run_after_one_call_with_the_name_to_ignore(project, account, flavour):
    counting = {"setup": "usage = {'tokens': 0}", "after": "usage['tokens'] += reply.usage.total_tokens"}
    env = write_paid_job(project, account, flavour, "concurrency=8", **counting)

    stopped = project.run(env=env, status=1)

    assert account.charges().total() == 1
    assert "usage" in stopped.stderr.rpartition("Error: ")[2]
    assert "ignore" in stopped.stderr.rpartition("Error: ")[2]

    write_paid_job(project, account, flavour, "concurrency=8, ignore=['usage']", **counting)
    assert project.run(env=env).result == LABELS
    assert account.charges().total() <= len(TEXTS) + 1


def test_a_kept_step_that_cannot_be_cached_stops_before_it_spends(account, flavour):
    ask, prompts = asker(account, flavour), iter(TEXTS * 2)

    def label(_):
        return ask(next(prompts))

    async def label_async(_):
        return await ask(next(prompts))

    with pytest.raises(cm.CacheError, match="prompts"):
        texts().map(cm.op(label if flavour == "sync" else label_async, keep=True)).collect()

    assert account.charges().total() <= 1


def test_a_kept_step_whose_result_cannot_be_stored_stops_after_one_call(account):
    ask = asker(account, "sync")

    with pytest.raises(cm.CacheError, match="generator"):
        texts().map(cm.op(lambda text: (word for word in ask(text).split()), keep=True)).collect()

    assert account.charges().total() == 1


def test_another_api_key_pays_nothing(account, flavour):
    for key in ("sk-first", "sk-rotated"):
        assert texts().map(cm.op(asker(account, flavour, api_key=key), keep=True)).collect() == LABELS

    assert account.charges() == ONCE_EACH


def test_another_base_url_is_another_service(paid_service, flavour):
    accounts = [paid_service.new_account() for _ in range(2)]

    for account in accounts:
        texts().map(labeller(account, flavour)).collect()

    assert [account.charges() for account in accounts] == [ONCE_EACH] * 2


@pytest.mark.parametrize(("declared", "payments"), [([], 1), (["OPENAI_API_KEY"], 2)])
def test_a_key_that_the_step_reads_from_a_variable_counts_only_if_declared(
    account, monkeypatch, declared, payments
):
    @cm.op(keep=True, env=declared)
    def label(text):
        return asker(account, "sync", api_key=os.environ["OPENAI_API_KEY"])(text)

    for key in ("sk-first", "sk-rotated"):
        monkeypatch.setenv("OPENAI_API_KEY", key)
        assert cm.from_items(TEXTS[:2]).map(label).collect() == LABELS[:2]

    assert account.charges() == dict.fromkeys(TEXTS[:2], payments)


def test_a_secret_that_is_used_in_the_computation_still_counts(account, monkeypatch):
    ask = asker(account, "sync")

    def masked(text):
        return hashlib.sha256((os.environ["HASHING_SECRET"] + text).encode()).hexdigest()

    job = cm.from_items(TEXTS[:2]).map(cm.op(lambda text: ask(masked(text)), keep=True))

    for salt in ("pepper", "cumin"):
        monkeypatch.setenv("HASHING_SECRET", salt)
        assert job.collect() == [answer(PROMPT, masked(text)) for text in TEXTS[:2]]


@pytest.mark.slow(after=1)
def test_a_teammate_with_a_key_of_their_own_pays_nothing(project, account, flavour, tmp_path, cache_dir):
    env = write_paid_job(project, account, flavour)
    with Server(tmp_path / "served") as server:
        project.run(env=env, server=server.url)
        reverse_the_input(project)

        theirs = project.run(env=env | {"OPENAI_API_KEY": "sk-theirs"}, server=server.url, dir="theirs")

    assert (theirs.result, account.charges()) == (LABELS[::-1], ONCE_EACH)
    stored = [path for folder in (cache_dir, server.folder) for path in folder.rglob("*") if path.is_file()]
    assert [path for path in stored if b"sk-first" in path.read_bytes()] == []


def test_a_429_in_mid_split_loses_nothing(account, flavour):
    account.behave(latency=0.01, faults={"text 25": [429]})
    with pytest.raises(Exception, match="refused text 25"):
        texts().map(labeller(account, flavour, concurrency=4)).collect()

    assert texts().map(labeller(account, flavour, concurrency=4)).collect() == LABELS
    assert account.charges() == ONCE_EACH


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM], ids=["Ctrl-C", "SIGTERM"])
@pytest.mark.slow(after=2)
def test_an_interruption_loses_only_the_calls_in_flight(project, account, flavour, ending):
    env = write_paid_job(project, account, flavour, "concurrency=4")
    account.behave(latency=0.2)
    running = project.start(env=env)
    wait_until(lambda: len(account.requests()) >= 12 or running.poll() is not None)

    os.killpg(running.pid, ending)

    assert finish(running, status=None).returncode != 0
    assert 12 <= account.charges().total() < len(TEXTS)
    account.behave()
    assert project.run(env=env).result == LABELS
    assert account.charges().total() <= len(TEXTS) + 4


def test_keep_that_is_added_to_stored_results_keeps_them(project, account, flavour):
    texts().map(labeller(account, flavour, keep=False, ttl="7d")).collect()
    texts().map(labeller(account, flavour, ttl="7d")).collect()

    project.cachemgr("prune", "--max-size", "1")

    assert cm.from_items(TEXTS[::-1]).map(labeller(account, flavour, ttl="7d")).collect() == LABELS[::-1]
    assert account.charges() == ONCE_EACH


def test_keep_adopts_what_an_undeclared_step_paid_for(account, flavour):
    with pytest.warns(cm.CacheWarning, match="keep"):
        texts().map(labeller(account, flavour, keep=False)).collect()

    assert texts().map(labeller(account, flavour)).collect() == LABELS
    assert account.charges() == ONCE_EACH


@pytest.mark.slow(after=1)
def test_results_bought_while_the_server_was_down_go_up_at_the_next_contact(account, flavour, tmp_path):
    with Server(tmp_path / "served") as server:
        server.kill()
        with cm.configure(server=server.url), pytest.warns(cm.CacheWarning):
            texts().map(labeller(account, flavour)).collect()
        server.start()
        with cm.configure(server=server.url):
            texts().map(labeller(account, flavour)).collect()

        with cm.configure(server=server.url, dir=tmp_path / "theirs"):
            assert cm.from_items(TEXTS[::-1]).map(labeller(account, flavour)).collect() == LABELS[::-1]

    assert account.charges() == ONCE_EACH


def test_a_dead_server_does_not_stop_a_kept_step(account):
    with dead_server() as url, cm.configure(server=url), pytest.warns(cm.CacheWarning) as warned:
        assert texts().map(labeller(account, "sync", concurrency=4)).collect() == LABELS

    assert [each.category for each in warned].count(cm.CacheWarning) == 1
    assert account.charges() == ONCE_EACH


@pytest.mark.parametrize(("own", "payments"), [(None, 1), (0.3, 2)], ids=["a general ttl", "its own ttl"])
def test_only_a_steps_own_ttl_expires_kept_results(account, flavour, monkeypatch, own, payments):
    monkeypatch.setenv("CACHEMGR_TTL", "0.3")
    texts().map(labeller(account, flavour, ttl=own)).collect()
    time.sleep(0.4)

    assert texts().map(labeller(account, flavour, ttl=own)).collect() == LABELS
    assert account.charges() == dict.fromkeys(TEXTS, payments)


def test_a_plan_gives_the_calls_that_an_edited_prompt_will_cost(account, flavour):
    texts().map(labeller(account, flavour)).collect()

    unchanged = texts().map(labeller(account, flavour)).plan()
    edited = texts().map(labeller(account, flavour, prompt="Rate it")).plan()

    assert step_named(unchanged, "label").computed == 0
    assert step_named(edited, "label").computed == len(TEXTS)
    assert account.charges() == ONCE_EACH


@pytest.mark.slow(after=1)
def test_a_run_says_how_many_calls_it_will_make_before_the_first(project, account, flavour):
    env = write_paid_job(project, account, flavour)
    project.run(env=env)
    project.edit("job.py", PROMPT, "Rate it")

    edited = project.run(env=env)

    said = edited.stderr.partition("<<label>>")[0]
    assert "label" in said
    assert "40" in said
    assert edited.result == [answer("Rate it", text) for text in TEXTS]


def test_an_edit_under_an_unchanged_version_is_free_and_is_reported(account):
    ask = asker(account, "sync")
    declared = cm.op(name="reviews.label", version="1", keep=True)
    texts().map(declared(lambda text: ask(text))).collect()
    assert not any("version" in note for note in cm.last_report().advice)

    assert texts().map(declared(lambda text: ask(text).lower())).collect() == LABELS
    assert any("version" in note and "reviews.label" in note for note in cm.last_report().advice)
    assert account.charges() == ONCE_EACH


@pytest.mark.parametrize("where", ["one host", "two hosts"])
@pytest.mark.slow(after=2)
def test_two_runs_at_once_pay_for_each_record_once(project, account, flavour, tmp_path, where):
    env = write_paid_job(project, account, flavour, "concurrency=2")
    project.write("other.txt", "".join(f"{text}\n" for text in reversed(TEXTS)))
    project.write("other.py", (project.folder / "job.py").read_text().replace("texts.txt", "other.txt"))
    account.behave(latency=0.15)

    def both(theirs=None, **settings):
        running = [
            project.start(env=env, **settings),
            project.start("other.py", env=env, **settings, **({"dir": theirs} if theirs else {})),
        ]
        return [finish(process).result for process in running]

    if where == "one host":
        results = both()
    else:
        with Server(tmp_path / "served") as server:
            results = both("theirs", server=server.url)

    assert results == [LABELS, LABELS[::-1]]
    assert account.charges() == ONCE_EACH


def test_forget_buys_one_answer_again(account):
    label = cm.cached(asker(account, "sync"), keep=True)
    assert list(map(label, TEXTS[:3])) == LABELS[:3]

    label.forget(text="text 1")

    assert list(map(label, TEXTS[:3])) == LABELS[:3]
    assert account.charges() == Counter([*TEXTS[:3], "text 1"])


def test_a_key_in_a_global_of_the_users_own_is_rotated_for_nothing(account, monkeypatch):
    def job(key):
        monkeypatch.setitem(globals(), "API_KEY", key)

        @cm.op(keep=True)
        def label(text):
            with openai.OpenAI(base_url=url, api_key=API_KEY) as client:
                return client.chat.completions.create(model="small", messages=chat("", text)).id

        return cm.from_items(["a"]).map(label).collect()

    url = account.url
    assert job("sk-first") == job("sk-second")
    assert account.charges() == {"a": 1}
