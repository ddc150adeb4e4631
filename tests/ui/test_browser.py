import shutil
import socket
import threading

import pytest
import uvicorn
from playwright.sync_api import expect, sync_playwright

from afterword.tasks.ops.review.waiting import waiting_decisions
from tests.ui.sample import MARKUP

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on PATH")
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=CHROMIUM) as started:
        yield started


@pytest.fixture
def open_tab(browser, page):
    """A tab fails the test if it reports an error, such as a breach of the content policy."""
    server, contexts, errors = uvicorn.Server(uvicorn.Config(page.app, log_level="error", lifespan="off")), [], []

    def new_tab(**options):
        contexts.append(browser.new_context(base_url=f"http://127.0.0.1:{listener.getsockname()[1]}", **options))
        tab = contexts[-1].new_page()
        tab.on("pageerror", lambda error: errors.append(error))
        tab.on("console", lambda message: "status of 400" in message.text or errors.append(message.text))
        return tab

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        yield new_tab
        for context in contexts:
            context.close()
        server.should_exit = True
        thread.join()
    assert errors == []


def decided(workspace):
    return [(made.action, [change.context_id for change in made.changes]) for made in waiting_decisions(workspace)]


def press(tab, keys):
    """The last key sends a form."""
    for key in keys[:-1]:
        tab.keyboard.press(key)
    with tab.expect_navigation():
        tab.keyboard.press(keys[-1])


def test_a_reviewer_works_through_the_queue_by_keyboard_and_in_bulk(open_tab, named, workspace):
    tab, both = open_tab(), [named["balance"], named["fee"]]
    tab.goto("/review")
    press(tab, "jjkr")
    expect(tab.locator(f"[data-id={named['fee']}]")).to_be_focused()
    press(tab, "u")
    press(tab, "*p")
    expect(tab.locator("[data-empty]")).to_be_visible()
    press(tab, "u")
    assert decided(workspace) == [("rejected", both[:1]), ("undone", both[:1]), ("pinned", both), ("undone", both)]
    for key in "jje":
        tab.keyboard.press(key)
    tab.keyboard.press("Tab")
    tab.keyboard.press("Control+A")
    tab.keyboard.type("ask our repair desk")
    press(tab, ["Tab", "Enter"])
    edited = waiting_decisions(workspace)[-1]
    assert (len(decided(workspace)), edited.changes[0].after.response) == (5, "ask our repair desk")


def test_without_the_script_a_reviewer_decides_in_bulk_and_keeps_what_an_error_refused(open_tab, named, workspace):
    tab = open_tab(java_script_enabled=False)
    tab.goto("/review")
    card = tab.locator(f"[data-id={named['fee']}]")
    card.locator("summary").click()
    card.locator("[name=text]").fill(MARKUP)
    card.locator("details button").click()
    expect(tab.get_by_role("alert")).to_be_visible()
    expect(card.locator("[name=text]")).to_have_value(MARKUP)
    for box in tab.locator("input.select").all():
        box.check()
    tab.locator("#bulk [name=reason]").press("Enter")
    tab.locator("#bulk [value=rejected]").click()
    expect(tab.locator("[data-decided=rejected]")).to_be_visible()
    assert decided(workspace) == [("rejected", [named["balance"], named["fee"]])]


def test_every_screen_fits_a_narrow_window_runs_no_logged_markup_and_has_a_dark_look(open_tab, page, named):
    tab = open_tab(viewport={"width": 360, "height": 700}, color_scheme="dark")
    lists = "/review?tab=private", "/contexts", "/interactions", "/playground", "/versions?from=1&to=2", "/run"
    for path in (*lists, f"/context?id={named['markup']}", "/conversation?id=order", "/"):
        page.read(path)
        tab.goto(path)
        assert tab.evaluate("[document.documentElement.scrollWidth, document.title == 'ran']") == [360, False], path
    brightness = "[document.body, document.querySelector('.chart text')].map(e => getComputedStyle(e))"
    brightness = f"(([page, text]) => [page.backgroundColor, text.fill].map(c => +c.match(/\\d+/)))({brightness})"
    dark = tab.evaluate(brightness)
    tab.emulate_media(color_scheme="light")
    light = tab.evaluate(brightness)
    assert dark[0] < 60 < 128 < dark[1] and light[1] < 128 < 200 < light[0]
