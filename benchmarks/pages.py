"""The seconds to write each page, and to open it in Chromium, on a small and a large input.

python benchmarks/pages.py PATCHES [--scratch FOLDER] [--only small|large] [--pages reports|workstation]

PATCHES has the class folders 0/ and 1/. With --scratch, the inputs are kept for the next run.
"""

import argparse
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from page_inputs import CROWDED_SLIDE, LONG_CASE, SIZES, make_inputs
from playwright.sync_api import Browser, sync_playwright

from review import FINDING_DRAWN, TIME_A_KEY, opened
from sentinode.eval import evaluate
from sentinode.eval.slide_evaluation import evaluate_slides
from sentinode.eval.slide_report import write_index, write_report
from sentinode.eval.sweep_report import write_sweep_report
from sentinode.formats.slide import REPORT
from sentinode.progress import Progress
from sentinode.serve import Predictor
from sentinode.slides.results.stored import StoredSlide
from sentinode.system.machine import cpu_name, usable_cores
from tests.made_review import Reviewing

#: What was timed, and its seconds.
Timings = Iterator[tuple[str, float]]


class ScoringClock(Progress):
    """Times the first pass of scoring, from the end of the step before it."""

    seconds = 0.0

    def update(self, task: str, done: int, total: int) -> None:
        if task != "Scoring":
            self._started = time.perf_counter()
        elif done == total and not self.seconds:
            self.seconds = time.perf_counter() - self._started


def seconds_of(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def seconds_to_open(browser: Browser, url: str, ready: str = "footer") -> float:
    with opened(browser, url, ready) as (_, opening_ms):
        return opening_ms / 1000


def time_reports(browser: Browser, inputs: Path) -> Timings:
    """Writing a report includes working out its figures, and for patches scoring them."""
    out = Path(tempfile.mkdtemp(dir=inputs, prefix="out"))

    scoring = ScoringClock()

    def patch_report() -> Path:
        with Predictor(inputs / "release/bundle", progress=scoring) as predictor:
            return evaluate(predictor, inputs / "patches.npz", out / "patches").report

    def slide_report() -> Path:
        slide = StoredSlide.open(inputs / "crowded" / CROWDED_SLIDE)
        write_report(slide)
        return slide.folder / REPORT

    def against_diagnoses() -> Path:
        return evaluate_slides("pcam-small", inputs / "many", out=out / "many", labels=inputs / "diagnoses.csv").report

    def against_annotations() -> Path:
        return evaluate_slides("pcam-small", inputs / "crowded", inputs / "annotations", out / "crowded").report

    writers = {
        "Patch report": patch_report,
        "Sweep report": lambda: write_sweep_report(inputs / "sweep"),
        "Slide report": slide_report,
        "Index of slides": lambda: write_index(inputs / "many"),
        "Evaluation against diagnoses": against_diagnoses,
        "Evaluation against annotations": against_annotations,
    }
    for name, write in writers.items():
        started = time.perf_counter()
        page = write()
        yield f"{name}: writing", time.perf_counter() - started
        yield f"{name}: opening", seconds_to_open(browser, page.as_uri())
    yield "Patch report: scoring alone", scoring.seconds


def seconds_to_fetch(server: Reviewing, path: str, **parameters: str) -> float:
    return seconds_of(lambda: server.get(path, **parameters).raise_for_status())


def time_many_slides(browser: Browser, inputs: Path) -> Timings:
    started = time.perf_counter()
    with Reviewing(inputs / "many") as server:
        yield "Workstation: starting", time.perf_counter() - started
        yield "Worklist", seconds_to_open(browser, server.url, "tbody tr")
        yield "Case", seconds_to_open(browser, f"{server.url}/#case={LONG_CASE}", FINDING_DRAWN)
        yield "Signed report", seconds_to_open(browser, f"{server.url}/export/report.html?case={LONG_CASE}")
        for table in ("cases.csv", "decisions.csv", "findings.csv"):
            yield table, seconds_to_fetch(server, f"/export/{table}")


def time_crowded_slide(browser: Browser, inputs: Path) -> Timings:
    (inputs / "crowded/review.sqlite").unlink(missing_ok=True)
    with Reviewing(inputs / "crowded") as server:
        with opened(browser, f"{server.url}/#slide={CROWDED_SLIDE}", FINDING_DRAWN) as (page, opening_ms):
            yield "Crowded slide: opening", opening_ms / 1000
            for name, key in (("the next finding", "j"), ("a decision, and the next finding", "a")):
                time.sleep(0.5)
                yield f"Crowded slide: {name}", page.evaluate(TIME_A_KEY, key) / 1000
        report = f"{server.url}/export/report.html?slide={CROWDED_SLIDE}"
        yield "Crowded slide: its report", seconds_to_open(browser, report)
        yield "Crowded slide: GeoJSON", seconds_to_fetch(server, "/export/findings.geojson", slide=CROWDED_SLIDE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("patches", type=Path)
    parser.add_argument("--scratch", type=Path)
    parser.add_argument("--only", choices=SIZES)
    parser.add_argument("--pages", choices=["reports", "workstation"])
    options = parser.parse_args()
    timers = []
    if options.pages != "workstation":
        timers += [time_reports]
    if options.pages != "reports":
        timers += [time_many_slides, time_crowded_slide]
    print(f"{cpu_name()}, {usable_cores()} cores")
    with tempfile.TemporaryDirectory() as temporary, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for name in [options.only] if options.only else SIZES:
            inputs = (options.scratch or Path(temporary)).resolve() / name
            make_inputs(inputs, SIZES[name], options.patches)
            print(f"The {name} input")
            for timer in timers:
                for what, seconds in timer(browser, inputs):
                    print(f"  {what}: {seconds:.2f} s", flush=True)


if __name__ == "__main__":
    main()
