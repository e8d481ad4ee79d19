"""A real headless Chromium, driven by Playwright."""

from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.support.programs import program

_STAY_OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


@contextmanager
def chromium():
    """Yields a Playwright browser. Playwright keeps an event loop running in this thread until the block ends."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=program("chromium", apt="chromium"), args=["--disable-gpu", *_STAY_OFFLINE]
        )
        try:
            yield browser
        finally:
            browser.close()
