"""Using the page as a reviewer does, against a workstation whose network can be made to fail."""

import asyncio
import os
import threading
from pathlib import Path

import numpy as np
from playwright.sync_api import expect
from starlette.responses import Response

from sentinode.review.routes import make_app
from sentinode.review.sessions import AccessMiddleware
from sentinode.review.workstation import Workstation
from sentinode.web.access import Access
from sentinode.web.listener import Listener


class Served:
    """A workstation on a thread. Until `mend`, the requests for a path meet the fault that `spoil` gave them."""

    def __init__(self, results, token=None):
        self.workstation = Workstation(results)
        access = Access("127.0.0.1", token)
        self._app = AccessMiddleware(make_app(self.workstation, access), access)
        self._listener = Listener(self._answer, "127.0.0.1", 0, None, None)
        self._thread = threading.Thread(target=self._listener.run)
        self.url = self._listener.url
        self.mend()

    def spoil(self, fault, path="/api/decisions"):
        """`fault` is `lost request`, `lost reply`, `late request` or `late reply`. What is late comes on `mend`."""
        self._fault, self._path = fault, path

    def mend(self):
        self.spoil(None)

    async def _answer(self, scope, receive, send):
        fault = self._fault if scope["path"].startswith(self._path) else None
        reply = []

        async def keep(message):
            reply.append(message)

        if fault == "late request":
            body = [await receive()]

            async def receive():
                return body[0]

            await self._until_mended()
        if fault != "lost request":
            await self._app(scope, receive, keep)
        if fault == "late reply":
            await self._until_mended()
        if fault in ("lost request", "lost reply"):
            return await Response(status_code=502)(scope, receive, send)
        for message in reply:
            await send(message)

    async def _until_mended(self):
        while self._fault:
            await asyncio.sleep(0.02)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self.mend()
        self._listener.stop()
        self._thread.join()


def visit(page, server, place="", reviewer="A"):
    page.goto(server.url)
    page.evaluate("name => localStorage.setItem('reviewer', name)", reviewer)
    page.evaluate("place => { location.hash = place }", place)


def settle(page):
    viewer = "[data-view=viewer]:has(.slide-pane:first-child .viewer[aria-busy=false])"
    page.wait_for_selector(f".desk[aria-busy=false]:is([data-view=sheet], {viewer})")
    page.wait_for_selector(".decision:not([aria-busy=true])")


def press(page, key):
    settle(page)
    page.keyboard.press(key)


def answer(page, text):
    page.locator("dialog :is(input:not([type=checkbox]), textarea):visible").last.fill(text)
    page.keyboard.press("Enter")


def choose_from(page, menu, item):
    page.locator(f"{menu} summary", has_text="More").click()
    page.locator(".menu[open]").get_by_text(item).click()


def drag(page, *offsets):
    """Through points that count in screen pixels from the viewer's middle."""
    expect(page.locator(".hint")).to_be_visible()
    box = page.locator(".viewer").first.bounding_box()
    points = np.add(offsets, (box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)).round().tolist()
    page.mouse.move(*points[0])
    page.mouse.down()
    for point in points[1:]:
        page.mouse.move(*point, steps=2)
    page.mouse.up()


def keep_screenshots(page, name):
    """With SENTINODE_SCREENSHOTS set to a folder, it leaves pictures of the page there."""
    folder = os.environ.get("SENTINODE_SCREENSHOTS")
    if folder:
        for scheme in ("dark", "light"):
            page.emulate_media(color_scheme=scheme)
            page.screenshot(path=Path(folder, f"{name}-{scheme}.png"))
