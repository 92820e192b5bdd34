import shutil
from urllib.parse import urljoin

import pytest
from playwright.sync_api import expect, sync_playwright

from cachemgr.embedded import open_embedded
from dashboard_runs import AWKWARD, ORDINARY
from items import entry
from servers import READ, TOKENS, Server


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("served"), tokens=TOKENS) as server:
        cache = open_embedded(server.folder, 10**9)
        cache.record_runs(ORDINARY + AWKWARD)
        cache.publish([entry(str(n), job="nightly") for n in range(3)])
        yield server


@pytest.fixture(scope="module")
def tab():
    """Shared, since a new one takes a new process. Until it closes, Playwright's event loop is running."""
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("the dashboard is tested in Chromium, and there is no chromium on PATH")
    expect.set_options(timeout=60_000)
    faults = []
    with sync_playwright() as playwright:
        context = playwright.chromium.launch(executable_path=chromium).new_context(ignore_https_errors=True)
        context.set_default_timeout(90_000)
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
        page.on("request", lambda request: "://127.0.0.1:" in request.url[:20] or faults.append(request.url))
        yield page, faults


@pytest.fixture
def width():
    """A test that takes `both_widths` runs on a phone too."""
    return 1280


@pytest.fixture
def page(tab, width):
    """No page may raise an error, break its content policy or ask another host for anything."""
    page, faults = tab
    page.context.clear_cookies()
    page.set_viewport_size({"width": width, "height": 700})
    faults.clear()
    yield page
    assert faults == []


@pytest.fixture
def visit(page, server):
    """Opens a path of the server, signed in."""
    page.request.post(urljoin(server.url, "/sign-in"), form={"token": READ}, max_redirects=0)
    return lambda path: page.goto(server.url + path)
