from playwright.sync_api import expect

from browsing import both_widths, drawn, follow
from dashboard_runs import SECRET


def outcomes(within):
    return within.locator(".cells i").evaluate_all("cells => cells.map(cell => cell.className)")


def test_it_draws_splits_phases_prediction_and_reasons(page, visit):
    visit("/runs/mixed")

    assert outcomes(page) == ["exact", "exact", "computed", "computed", "subset", "exact"]
    assert drawn(page, "prediction") == {"time": [10, [7, 12], 8]}
    expect(page.locator(".four")).to_contain_text("25% too high, from history")
    expect(page.locator("#phases tr")).to_have_text(["scan 1.0 s", "map 7.0 s"])
    expect(page.locator("#reasons")).to_contain_text("a.log grew by 2.1 MB")

    visit("/runs/large")
    expect(page.locator("#splits rect")).to_have_count(2)


@both_widths
def test_it_draws_the_graph_and_the_splits_of_each_file(page, visit):
    visit("/runs/joined")

    parse, join = (page.locator("#steps tr").nth(row) for row in (2, 4))
    expect(parse.locator(".number:not(.extra)")).to_have_text(["1,210", "48,990", "1.5 s"])
    expect(parse).to_contain_text("3 skipped")
    expect(join.get_by_role("img", name="fed by parse, read_parquet")).to_be_visible()
    lanes = page.locator("#steps .lanes").evaluate_all(
        """rows => rows.map(row => [
            [...row.querySelectorAll(".edge")].map(edge => edge.x1.baseVal.value),
            row.querySelector("circle").cx.baseVal.value,
        ])"""
    )
    assert lanes == [[[], 6], [[6], 6], [[], 20], [[6, 20], 6], [[6], 20], [[6], 6]]
    assert outcomes(page.locator("#splits tr", has_text="april.csv")) == ["exact"] * 3
    assert outcomes(page.locator("#splits tr", has_text="may.csv")) == ["exact", "computed", "computed"]


@both_widths
def test_a_failed_run_shows_its_error_and_place_but_not_the_message(page, visit):
    visit("/runs/broken")

    expect(page.locator("#error")).to_contain_text("ValueError in parse at logs/a.log, line 8899")
    expect(page.locator("#steps tr:has(.raised)")).to_contain_text("parse")
    assert outcomes(page) == ["exact", "exact", "unfinished"]
    assert SECRET not in page.content() and "Everything was reused" not in page.content()


def test_a_failed_run_of_the_first_release_does_not_read_as_reused(page, visit):
    visit("/runs/old-failure")
    expect(page.locator("#error")).to_contain_text("This run failed")
    expect(page.locator("#splits")).to_contain_text("only the splits that were served before the run stopped")
    assert "Everything was reused" not in page.content()

    follow(page, "errors")

    expect(page.locator(".tile").nth(1)).to_have_text("Splits reused – 2 runs, 2 failed")


def test_the_short_id_opens_its_run(page, visit):
    visit("/runs/4107a1b2")
    expect(page.locator("h1")).to_have_text("team-41")

    visit("/runs/410")
    expect(page.locator("h1")).to_contain_text("several runs")
    expect(page.locator("#runs tbody tr")).to_have_count(10)
