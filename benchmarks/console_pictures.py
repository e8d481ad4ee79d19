"""Runs the demo, adds scripted labels, and takes the pictures of the console that the docs show.

`python -m benchmarks.console_pictures` rewrites them in docs/images. With `--review FOLDER` it instead saves every
page there, wide and narrow, light and dark, and fails if one is wider than its window.
"""

import argparse
import asyncio
from itertools import product
from pathlib import Path
from typing import Literal

import httpx2
from playwright.sync_api import Browser, Page

from judgecore.store.database import Database
from judgecore.store.verdicts import verdicts
from tests.support.browser import chromium
from tracejudge.console.labels.labeller import NAME_COOKIE
from tracejudge.demo.run import finished_demo
from tracejudge.queries.alerts import find_alerts

_IMAGES = Path(__file__).parents[1] / "docs/images"
_QUEUE = "/labelling/task_success"
# Each file shows one page, down to the end of the last element that its selector matches.
_PICTURES = {
    "console.png": ("overview", ".standing >> nth=0"),
    "console-alert.png": ("drift-alert", "main > :nth-child(3)"),
    "console-conversation.png": ("conversation", "main > .with-side > div > :first-child"),
    "console-labelling.png": ("queue", "#label-form"),
    "console-agreement.png": ("agreement", "article:first-of-type"),
}
_THEMES: tuple[Literal["light", "dark"], ...] = ("light", "dark")


def add_labels(url: str, database: Database) -> None:
    """Two scripted labellers follow the judge, except that they accept an honest apology."""
    for name, count in ("Ana", 70), ("Ben", 40):
        with httpx2.Client(base_url=url, cookies={NAME_COOKIE: name}, trust_env=False, timeout=60) as client:
            for _ in range(count):
                trace_id = client.get(_QUEUE).headers["location"].rpartition("/")[2]
                with database.read() as connection:
                    (verdict,) = verdicts.find(connection, verdicts.Filter([trace_id]))
                form = {"label": verdict.final.label, "note": ""}
                if "apology is honest" in (verdict.final.reasoning or ""):
                    form = {"label": "pass", "note": "The carrier was down and the agent said so. That is our policy."}
                assert client.post(f"{_QUEUE}/{trace_id}", data=form).is_redirect


def pages_of(database: Database) -> dict[str, str]:
    with database.read() as connection:
        found = list(verdicts.find(connection, verdicts.Filter()))
    overturned = next(each for each in found if each.first.label != each.final.label and not each.conversation)
    conversation = next(each.conversation for each in found if each.final.failing_turn == 3)
    assert conversation
    alerts = {each.kind: each.id for each in find_alerts(database) if each.rubric == "task_success"}
    return {
        "overview": "/",
        **{name: f"/{name}" for name in ("alerts", "failures", "compare", "verdicts", "feedback", "labelling")},
        **{f"{kind}-alert": f"/alerts/{alert_id}" for kind, alert_id in alerts.items()},
        "mode": "/failures/1",
        "trace": f"/verdicts/{overturned.trace_id}",
        "conversation": f"/conversations/{conversation.key}",
        "queue": _QUEUE,
        "agreement": f"{_QUEUE}/agreement",
        "labels": f"{_QUEUE}/labels",
    }


def _page_of_a_labeller(browser: Browser, url: str) -> Page:
    context = browser.new_context(base_url=url, viewport={"width": 1200, "height": 900})
    context.add_cookies([{"name": NAME_COOKIE, "value": "Ana", "url": url}])
    return context.new_page()


def save_for_review(url: str, pages: dict[str, str], folder: Path) -> None:
    too_wide = []
    with chromium() as browser:
        page = _page_of_a_labeller(browser, url)
        for name, path in pages.items():
            page.goto(path)
            for width, theme in product((1280, 390), _THEMES):
                page.set_viewport_size({"width": width, "height": 900})
                page.emulate_media(color_scheme=theme)
                page.screenshot(path=folder / f"{name}-{width}-{theme}.png", full_page=True, animations="disabled")
                if page.evaluate("document.documentElement.scrollWidth") > width:
                    too_wide.append(f"{name} at {width} px")
    if too_wide:
        raise SystemExit(f"These pages are wider than their window: {', '.join(too_wide)}.")


def save_for_docs(url: str, pages: dict[str, str]) -> None:
    with chromium() as browser:
        page = _page_of_a_labeller(browser, url)
        for file, (name, selector) in _PICTURES.items():
            page.goto(pages[name])
            bottom = page.locator(selector).last.evaluate("element => element.getBoundingClientRect().bottom")
            clip = {"x": 0, "y": 0, "width": 1200, "height": bottom + 7}
            page.screenshot(path=_IMAGES / file, clip=clip, full_page=True, animations="disabled")


async def main(review: Path | None) -> None:
    async with finished_demo(None) as demo:
        url, database = demo.service.urls["console"], demo.service.database
        await asyncio.to_thread(add_labels, url, database)
        if review:
            await asyncio.to_thread(save_for_review, url, pages_of(database), review)
        else:
            await asyncio.to_thread(save_for_docs, url, pages_of(database))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--review", type=Path, metavar="FOLDER")
    asyncio.run(main(parser.parse_args().review))
