import html
import re
import time

from playwright.sync_api import expect

from browsing import both_widths, follow
from dashboard_runs import AWKWARD, DAY, NOW, ORDINARY
from signing_in import get


def apply(page, **fields):
    for name, value in fields.items():
        field = page.locator(f".filters [name={name}]")
        field.select_option(label=value) if name in ("status", "sort") else field.fill(value)
    follow(page, "Apply", "button")


def names(page):
    return page.locator("td.main").all_inner_texts()


def test_paging_reaches_every_run_once(server):
    address, seen = "?period=all&q=team&sort=saved", []
    while address:
        listed = get(f"{server.url}/runs{address}").data.decode()
        seen += re.findall(r'class="whole id"><a [^>]* title="(\w+)"', listed)
        address = html.unescape("".join(re.findall(r'rel="next" href="([^"]+)"', listed)))

    assert sorted(seen) == [run.id for run in ORDINARY]


@both_widths
def test_runs_are_searched_filtered_sorted_and_paged(page, visit):
    visit("/runs?period=all")
    expect(page.locator("h1")).to_have_text(f"{len(ORDINARY + AWKWARD):,} runs")

    apply(page, q="TEAM-0", sort="Most lost")
    assert names(page) == ["team-00"] * 50
    follow(page, "Next")
    assert names(page) == ["team-01"] * 50
    expect(page.locator(".paging")).to_contain_text("Page 2 of 10")

    apply(page, status="failed")
    assert names(page) == ["team-07", "team-08"]

    day = time.strftime("%Y-%m-%d", time.gmtime(NOW - 100 * DAY))
    apply(page, q="", status="any", since=day, until=day)
    assert names(page) == ["retired"]


@both_widths
def test_jobs_are_searched_filtered_sorted_and_paged(page, visit):
    visit("/jobs?period=all&sort=job")
    follow(page, "Last")
    assert names(page) == ["team-40", "team-41", "tiny"]

    apply(page, q="team", sort="Most lost")
    assert names(page) == [f"team-{job:02}" for job in range(42)]

    apply(page, status="failed")
    assert names(page) == ["team-07"]
    follow(page, "team-07")
    expect(page.locator("h1")).to_have_text("team-07")


def test_a_heading_sorts_one_way_and_then_the_other(page, visit):
    visit("/runs?job=team-03")

    for longest in ("59.0 s", "10.0 s"):
        follow(page, "Took")
        expect(page.locator("[data-label=Took]").first).to_have_text(longest)


def test_a_search_that_finds_nothing_offers_all_dates(page, visit):
    visit("/runs?q=ancient")

    follow(page, "Look at all dates")

    assert names(page) == ["retired"]
