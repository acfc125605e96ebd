"""The workstation: tiles, the contact sheet and the next finding, in Chromium, on a slide of 100,000 x 200,000 px.

python benchmarks/review.py PATCHES [--scratch FOLDER] [--screenshots FOLDER]

PATCHES has the class folders 0/ and 1/. With --scratch, the slide and the results are kept for the next run.
"""

import argparse
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np
from environments import ROOT
from playwright.sync_api import Browser, Page, sync_playwright
from slide_making import make_slide

from sentinode.formats.slide import SlideResult
from sentinode.review.tiles import TILE_PX
from sentinode.serve.slides import scan_slides
from sentinode.system.machine import cpu_name, usable_cores

sys.path.append(str(ROOT))
from tests.made import command
from tests.made_review import Reviewing

SIZE = (100_000, 200_000)
#: 63 mm2. It ends where a tile of the coarsest level does, so that all levels show the same tissue.
TISSUE = (32_768, 32_768)
SCREEN = {"width": 1920, "height": 1080}
STEPS = 20
#: True once a finding's tiles are all there.
FINDING_DRAWN = "() => document.querySelector('.viewer[aria-busy=false] .tissue img')"
#: True once every card in the window has its pictures.
SHEET_DRAWN = """() => {
  const isInView = (box) => box.width > 0 && box.top < innerHeight - 100;
  const frames = [...document.querySelectorAll(".card .thumbnail")];
  const inView = frames.filter((frame) => isInView(frame.getBoundingClientRect()));
  return inView.length > 0 && inView.every((frame) => frame.firstChild?.naturalWidth);
}"""

#: The milliseconds from a key press until any decision is saved, and the next finding's tiles are all drawn.
TIME_A_KEY = """async (key) => {
  const frame = () => new Promise(requestAnimationFrame);
  const current = () => document.querySelector("#finding").textContent;
  const isBusy = (part) => document.querySelector(part).ariaBusy === "true";
  const before = current();
  const started = performance.now();
  document.body.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
  while (current() === before || isBusy(".viewer") || isBusy(".decision")) await frame();
  await frame();
  await frame();
  return performance.now() - started;
}"""


def prepare(patches: Path, scratch: Path) -> None:
    """The large slide and its results."""
    if SlideResult.is_in(scratch / "results/large"):
        return
    slide = make_slide(scratch / "slides/large.tif", patches, SIZE, TISSUE)
    scan_slides("pcam-small", slide, scratch / "results")


def report(what: str, times_ms: list[float]) -> None:
    median, high = np.percentile(times_ms, [50, 95])
    print(f"  {what}: median {median:.0f} ms, 95th percentile {high:.0f} ms, of {len(times_ms)}", flush=True)


def time_tiles(server: Reviewing) -> None:
    """Tiles of tissue, at every zoom alike, from the request to the last byte. Only the coarsest few repeat."""
    chance = random.Random(0)
    times_ms = []
    with httpx.Client(base_url=server.url, headers=server.headers) as client:
        zooms = client.get("/api/geometry", params={"slide": "large"}).json()["max_zoom_out"] + 1
        for number in range(20 * zooms):
            zoom_out = number % zooms
            column, row = (chance.randrange(side) // (TILE_PX << zoom_out) for side in TISSUE)
            started = time.perf_counter()
            tile = {"slide": "large", "zoom_out": zoom_out, "column": column, "row": row}
            client.get("/api/tile", params=tile).raise_for_status()
            times_ms.append(1000 * (time.perf_counter() - started))
    report("A tile", times_ms)


@contextmanager
def opened(browser: Browser, url: str, ready: str) -> Iterator[tuple[Page, float]]:
    """A page with nothing cached, and the milliseconds until the script `ready` gave true."""
    with browser.new_context(viewport=SCREEN) as context:
        context.add_init_script("localStorage.setItem('reviewer', 'benchmark')")
        page = context.new_page()
        page.goto(url, wait_until="commit")
        page.wait_for_function(ready, polling="raf")
        yield page, page.evaluate("new Promise(requestAnimationFrame).then(() => performance.now())")


def time_findings(browser: Browser, server: Reviewing, screenshots: Path | None) -> None:
    with opened(browser, server.page("slide=large"), SHEET_DRAWN) as (_, opening_ms):
        print(f"  The slide opens on its contact sheet in {opening_ms:.0f} ms")
    url = server.page("slide=large&view=viewer")
    with opened(browser, url, FINDING_DRAWN) as (page, opening_ms):
        print(f"  The slide opens on its first finding in {opening_ms:.0f} ms")
        report("The next finding, with no pause", [page.evaluate(TIME_A_KEY, "j") for _ in range(STEPS)])
    with opened(browser, url, FINDING_DRAWN) as (page, _):
        times_ms = []
        for _ in range(STEPS):
            time.sleep(0.5)
            times_ms.append(page.evaluate(TIME_A_KEY, "r"))
        report("A decision saved and the next finding, after a look of 0.5 s", times_ms)
        if screenshots is not None:
            for scheme, keys in (("light", ""), ("dark", "fh")):
                page.emulate_media(color_scheme=scheme)
                page.keyboard.type(keys)
                page.wait_for_timeout(1000)
                page.screenshot(path=screenshots / f"{scheme}.png")


@contextmanager
def scanning(scratch: Path) -> Iterator[None]:
    """A scan on all the cores, at a stride that makes it outlast the timings."""
    with tempfile.TemporaryDirectory() as out:
        words = command("slide", "pcam-small", scratch / "slides", "--out", out, "--stride", 16, "--no-dense")
        with subprocess.Popen(words, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True) as scan:
            try:
                next(line for line in scan.stderr if line.startswith("Running on"))
                yield
                if scan.poll() is not None:
                    print("  The scan ended before the timings did, so they are too good.")
            finally:
                scan.kill()


def time_viewer(browser: Browser, scratch: Path, screenshots: Path | None) -> None:
    for name in ("review.sqlite", ".ledger"):
        (scratch / "results" / name).unlink(missing_ok=True)
    with Reviewing(scratch / "results") as server:
        time_tiles(server)
        time_findings(browser, server, screenshots)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patches", type=Path)
    parser.add_argument("--scratch", type=Path)
    parser.add_argument("--screenshots", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary, sync_playwright() as playwright:
        scratch = options.scratch or Path(temporary)
        prepare(options.patches, scratch)
        result = SlideResult.read(scratch / "results/large")
        print(f"{cpu_name()}, {usable_cores()} cores. {len(result.lesions)} lesions, {len(result.spots)} spots.")
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        print("With nothing else running")
        time_viewer(browser, scratch, options.screenshots)
        print("While a scan runs")
        with scanning(scratch):
            time_viewer(browser, scratch, None)


if __name__ == "__main__":
    main()
