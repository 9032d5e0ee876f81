"""A report in Chromium, with no network."""

import contextlib
import re
import shutil

import pytest
from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
OFFLINE = ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-background-networking"]
# Vega's remark on a chart whose points have no interval, ideal or yardstick.
NO_INTERVAL = re.compile(r'Infinite extent for field "(ci_|line"|yardstick")')
CLIPPED = """() => [
    ...[document.documentElement, ...document.querySelectorAll(".scroll, .canvas, td, th")]
        .filter(box => box.scrollWidth > box.clientWidth + 1)
        .map(box => (box.closest("figure") ?? box).querySelector("h3").textContent),
    ...[...document.querySelectorAll("svg text")].filter(text => {
        const [own, frame] = [text, text.ownerSVGElement].map(element => element.getBoundingClientRect());
        const isOutside = own.left < frame.left - 2 || own.right > frame.right + 2 || own.bottom > frame.bottom + 2;
        return text.textContent.endsWith("…") || (own.width && isOutside && getComputedStyle(text).opacity !== "0");
    }).map(text => text.textContent),
]"""
SMALLEST_TEXT = """() => Math.min(...[...document.querySelectorAll("svg text")].map(text => {
    const {a, b} = text.getScreenCTM();
    return parseFloat(getComputedStyle(text).fontSize) * Math.hypot(a, b);
}))"""


@contextlib.contextmanager
def opened(path):
    """At 1,280 pixels, once every chart is drawn. A complaint in the console fails the test."""
    if not CHROMIUM:
        pytest.skip("needs Chromium")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=CHROMIUM, args=OFFLINE) as browser,
    ):
        page, complaints = browser.new_page(viewport={"width": 1280, "height": 900}), []
        page.set_default_timeout(180_000)
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", complaints.append)
        page.goto(path.as_uri())
        resize(page, 1280)
        yield page
        complaints = [text for text in complaints if not NO_INTERVAL.search(text)]
        assert complaints == [], complaints


def resize(page, width):
    """The page hears of a new size in one frame, and starts to draw in the next."""
    page.set_viewport_size({"width": width, "height": 900})
    page.evaluate("async () => { for (let i = 0; i < 3; i++) await new Promise(requestAnimationFrame); }")
    page.wait_for_function("() => !document.querySelector('.chart:not(.drawn)')")


def check_layout(page):
    assert page.locator(".stacked").count() == 0
    for width in (390, 1280):
        resize(page, width)
        clipped = page.evaluate(CLIPPED)
        assert clipped == [], clipped
        assert page.evaluate(SMALLEST_TEXT) >= 9.9
