"""What the dashboard's tests do in a browser."""

import pytest

both_widths = pytest.mark.parametrize("width", [1280, 390])

_CUT_OFF = """() =>
    [...document.querySelectorAll("td.number:not(.extra), .figure, header a, .filters *:not(option)")]
    .filter(cell => cell.type !== "hidden")
    .filter(cell => {
        const box = cell.getBoundingClientRect();
        const room = (cell.closest(".card") ?? document.body).getBoundingClientRect();
        return !box.width || box.left < room.left || box.right > Math.min(room.right, innerWidth);
    })
    .map(cell => cell.outerHTML)
    .concat(document.documentElement.scrollWidth > innerWidth ? ["the page scrolls sideways"] : [])"""


def cut_off(page):
    """The figures and controls that cannot be seen without scrolling sideways."""
    return page.evaluate(_CUT_OFF)


def follow(page, name, role="link", within="body"):
    with page.expect_navigation():
        page.locator(within).get_by_role(role, name=name, exact=True).first.click()


def submit(page, token):
    page.get_by_label("Token").fill(token)
    follow(page, "Sign in", "button")


def _of_chart(page, kind, script):
    page.wait_for_load_state()
    return page.locator(f"[data-chart={kind}]").evaluate(
        f"canvas => (chart => {script})(Chart.getChart(canvas))"
    )


def drawn(page, kind):
    """The series of a chart, as Chart.js holds them."""
    return dict(_of_chart(page, kind, "chart.data.datasets.map(set => [set.label, set.data])"))


def axis_colour(page, kind):
    return _of_chart(page, kind, "chart.scales.x.options.ticks.color")


def click_bar(page, kind, index):
    x = _of_chart(page, kind, f"chart.scales.x.getPixelForValue({index})")
    with page.expect_navigation():
        page.locator(f"[data-chart={kind}]").click(position={"x": x, "y": 60})
