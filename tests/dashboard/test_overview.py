import re

import pytest
from playwright.sync_api import expect

import cachemgr_client as cm
from browsing import axis_colour, both_widths, click_bar, cut_off, drawn, follow
from cachemgr_estimator.units import parse_size
from dashboard_runs import LONG_NAME, MARKUP
from servers import Server


def test_an_empty_dashboard_says_how_to_fill_it_and_then_shows_real_runs(page, tmp_path):
    (tmp_path / "a.log").write_text("".join(f"line {n} of {n % 7}\n" for n in range(2000)))
    with Server(tmp_path / "served") as server:
        page.goto(server.url)
        expect(page.locator("pre")).to_contain_text(f"export CACHEMGR_SERVER={server.url}\n")

        for _ in range(2):
            with cm.configure(server=server.url, job="words", policy="always", workers=1):
                cm.read_text(tmp_path / "a.log", split_size="8KB").flat_map(str.split).count()
                splits = cm.last_report().splits_exact
        page.reload()

        assert drawn(page, "rates") == {"exact": [0, 100], "subset": [0, 0], "computed": [100, 0]}
        total = page.locator(".tile", has_text="Space used").locator(".figure").inner_text()
        expect(page.locator("#space tr:has(td)")).to_have_text([f"words {total}"])
        expect(page.locator("#misses")).to_contain_text("first-run")
        page.locator("#runs td a").first.click()
        expect(page.locator(".cells .exact")).to_have_count(splits)


@both_widths
def test_every_figure_is_in_view_beside_a_long_name(page, visit):
    for path in ("/", f"/?job={LONG_NAME}", "/jobs", f"/runs?job={LONG_NAME}", "/runs/joined", "/runs/long"):
        visit(path)

        assert LONG_NAME in page.locator("main").text_content()
        assert cut_off(page) == [], path


def test_the_space_by_job_adds_up_to_the_space_used(page, visit):
    visit("/")

    total = page.locator(".tile", has_text="Space used").locator(".figure").inner_text()
    parts = page.locator("#space td.number").all_inner_texts()
    assert sum(map(parse_size, parts)) == pytest.approx(parse_size(total), abs=100_000)

    visit("/?job=nightly")
    expect(page.locator(".figure").last).to_have_text(parts[0])


@both_widths
def test_a_jobs_page_charts_its_time_reuse_and_prediction_error(page, visit):
    visit("/?job=team-08&period=24h")
    assert drawn(page, "times") == {"took": [11, 10], "failed": [None, None], "predicted": [13.75, 5]}
    assert drawn(page, "errors") == {"too high": [25, None], "too low": [None, -50]}
    assert drawn(page, "rates") == {"exact": [90, 90], "subset": [0, 0], "computed": [10, 10]}

    click_bar(page, "times", 0)

    expect(page.locator(".heading")).to_contain_text("run 0801a1b2c3d4e5f6")


def test_a_loss_shows_as_a_loss_and_nearly_all_is_not_all(page, visit):
    visit("/?job=tiny")
    expect(page.locator(".tile").first).to_contain_text("Compute time lost 3.0 s")
    assert drawn(page, "savings") == {"saved": [None], "lost": [-3]}

    visit("/?job=nearly all")
    expect(page.locator(".figure").nth(1)).to_have_text("99.7%")


@both_widths
def test_many_runs_share_bars_that_lead_to_them(page, visit):
    visit("/?job=hourly")
    bars = drawn(page, "savings")["saved"]
    assert sum(bars) == 120 and len(bars) <= 21

    click_bar(page, "savings", 3)
    expect(page.locator("h1")).to_have_text("6 runs")
    follow(page, "Apply", "button")
    expect(page.locator("h1")).to_have_text("6 runs")

    follow(page, "24h")
    expect(page.locator("h1")).to_have_text("24 runs")


def test_a_run_dated_in_the_future_does_not_stretch_the_chart(page, visit):
    visit("/?job=skewed&period=24h")

    assert sum(drawn(page, "savings")["saved"]) == 90
    expect(page.get_by_role("heading", name="Savings over time")).to_contain_text("per hour")
    expect(page.locator("main")).to_contain_text("leave out 1 run dated in the future")


def test_charts_follow_the_theme(page, visit):
    page.emulate_media(color_scheme="light")
    visit("/?job=tiny")
    assert axis_colour(page, "savings") == "#626e7d"

    page.emulate_media(color_scheme="dark")
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")

    assert axis_colour(page, "savings") == "#97a3b3"


@both_widths
def test_a_mistyped_job_is_not_an_idle_one(page, visit):
    assert visit("/runs?job=nightyl").status == 404
    expect(page.locator("h1")).to_have_text("No job is called “nightyl”.")
    follow(page, "nightly")
    expect(page.locator("h1")).to_have_text("nightly")

    assert visit("/jobs/retired").status == 200
    expect(page.locator("main")).to_contain_text("No run used the cache in this period")
    follow(page, "Show every run")
    expect(page.locator("#runs tbody tr")).to_have_text([re.compile("retired")])


@pytest.mark.parametrize(
    ("path", "status", "message"),
    [
        ("/no/such/page", 404, "There is no such page."),
        ("/sign-in", 405, "There is no such page."),
        ("/runs/unknown", 404, "No run with this id"),
        ("/?since=yesterday", 422, "A date must be written as"),
        ("/runs?sort=rowid", 422, "The order must be one of"),
        ("/jobs?page=0", 422, "The page must be"),
    ],
)
def test_a_wrong_address_gives_a_page(page, visit, path, status, message):
    assert visit(path).status == status
    expect(page.locator("h1")).to_contain_text(message)


def test_users_text_stays_text(page, visit):
    visit("/")
    expect(page.locator("#operations")).to_contain_text(MARKUP)
    follow(page, "caf\\udce9")
    expect(page.locator("#runs")).to_contain_text("undecoda")

    follow(page, "Jobs")
    page.get_by_label("Search").fill(MARKUP)
    follow(page, "Apply", "button")
    follow(page, MARKUP)
    expect(page.locator("h1")).to_have_text(MARKUP)
    page.locator("#runs td a").first.click()

    expect(page.locator("#reasons td")).to_have_text([MARKUP, MARKUP, MARKUP, "–"])
    for section in ("#error", "#steps", "#splits"):
        expect(page.locator(section)).to_contain_text(MARKUP)
    expect(page.locator("main img, main script")).to_have_count(0)
    assert page.evaluate("window.ran") is None
