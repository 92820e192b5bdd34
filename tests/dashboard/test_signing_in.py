from playwright.sync_api import expect

from browsing import both_widths, click_bar, follow, submit
from proxies import tls_proxy
from servers import ADMIN, READ


def test_signing_in_and_out(page, server):
    assert page.goto(server.url).status == 401
    submit(page, "wrong")
    expect(page.get_by_role("alert")).to_contain_text("does not know")
    assert "nightly" not in page.content()

    submit(page, ADMIN)

    expect(page.locator("#runs")).to_contain_text("nightly")
    (cookie,) = page.context.cookies()
    assert cookie["httpOnly"] and ADMIN not in cookie["value"] + page.url + page.content()
    assert page.request.post(f"{server.url}/v1/prune").status == 401
    follow(page, "Sign out", "button")
    assert page.context.cookies() == []

    page.context.add_cookies([cookie])
    assert page.goto(f"{server.url}/runs/mixed").status == 401


@both_widths
def test_filters_last_through_signing_in_a_run_and_the_logo(page, server):
    page.goto(address := f"{server.url}/?period=7d&job=nightly")
    submit(page, "wrong")
    submit(page, READ)
    assert page.url == address

    follow(page, "mixed")
    follow(page, "cachemgr")

    assert page.url == address


def test_every_link_keeps_the_prefix_of_a_tls_proxy(page, server, tmp_path):
    with tls_proxy([server], "/tools/cache", tmp_path) as proxy:
        page.goto(f"{proxy.url}/tools/cache/jobs/nightly?period=24h")
        submit(page, READ)
        (cookie,) = page.context.cookies()
        assert (cookie["secure"], cookie["path"]) == (True, "/tools/cache")

        click_bar(page, "savings", 0)
        expect(page.locator(".heading")).to_contain_text("run mixed")
        follow(page, "This job's runs")
        follow(page, "Apply", "button")
        follow(page, "Sign out", "button")

        assert (page.url, page.context.cookies()) == (f"{proxy.url}/tools/cache/", [])
        assert [path for path, _ in proxy.seen if not path.startswith("/tools/cache/")] == []
