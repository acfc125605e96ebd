"""How many keys, clicks and drags a case takes, from the worklist to its signed report.

The tissue is drawn, unless SENTINODE_TEST_NODES names a folder of real nodes: `benign-1.tif` to `benign-3.tif`, and
`tumour.tif`, in which the shipped model finds one deposit in pieces.
"""

import os
import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect

from sentinode.serve.slides import scan_slides
from tests.made_slides import node, write_slide
from tests.review.browser.driving import Served, keep_screenshots, press, settle, visit

pytestmark = pytest.mark.slow


@pytest.fixture
def scan_case(request, tmp_path):
    def scan(*names):
        real = os.environ.get("SENTINODE_TEST_NODES")
        (tmp_path / "slides").mkdir()
        for number, name in enumerate(names):
            path = tmp_path / f"slides/S27-0101_{'ABC'[number]}1.tif"
            if real:
                shutil.copy(Path(real, f"{name}.tif"), path)
            elif name == "tumour":
                write_slide(path, node(8, 30, [(2, 2, 3, 7), (2, 11, 3, 7), (2, 20, 3, 7)]))
            else:
                write_slide(path, node(8, 8 + number, []))
        model = "pcam-small" if real else request.getfixturevalue("bundle")
        scan_slides(model, tmp_path / "slides", tmp_path / "results", name_pattern="{case}_{node}", threads=1)
        return tmp_path / "results"

    return scan


class Reviewer:
    """Counts what they do."""

    def __init__(self, page, server):
        self.page, self.server, self.actions = page, server, []
        visit(page, server)
        self.click(page.get_by_role("link", name="S27-0101"))

    def press(self, key):
        self.actions.append(key)
        press(self.page, key)
        settle(self.page)

    def click(self, control):
        self.actions.append(str(control))
        control.click()

    def finish_the_slides(self):
        """X on each, and I where the model could not judge the tissue."""
        for _ in range(12):
            settle(self.page)
            if self.page.locator(".slides .done").count() == 3:
                return
            self.press("x" if self.page.locator("button.finish").count() else "i")

    def sign(self, *answers):
        self.press("s")
        expect(self.page.locator("dialog")).to_contain_text("Nothing is left open.")
        self.click(self.page.get_by_role("button", name="All", exact=True))
        for answer in answers:
            self.click(self.page.get_by_label(answer))
        keep_screenshots(self.page, "sign-off")
        self.click(self.page.get_by_role("button", name="Sign as A"))
        expect(self.page.locator(".signature")).to_contain_text("Signed off by A")
        print(f"{len(self.actions)} actions")  # noqa: T201 - `pytest -s` shows the figure
        signed = self.server.workstation.case("S27-0101").signed.sign_off
        assert signed.open_points == signed.holds == ()
        return signed

    def read_the_report(self):
        self.page.goto(f"{self.server.url}/export/report.html?case=S27-0101")
        if self.page.context.browser.browser_type.name == "chromium":
            assert len(re.findall(rb"/Type /Page\b", self.page.pdf(format="Letter"))) == 1
        return self.page.locator("body").inner_text()


def test_a_negative_case_of_three_slides_takes_at_most_12_actions(page, scan_case):
    with Served(scan_case("benign-1", "benign-2", "benign-3")) as server:
        reviewer = Reviewer(page, server)
        settle(page)
        keep_screenshots(page, "contact-sheet")
        reviewer.finish_the_slides()
        assert reviewer.sign("Left", "No known neoadjuvant").category == "pN0(sn)"
        assert len(reviewer.actions) <= 12
        report = reviewer.read_the_report()
        assert report.count("No tumour") == 3 and "Suspicious" not in report


def test_a_positive_case_with_a_tumour_in_pieces_takes_at_most_20_actions(page, scan_case):
    with Served(scan_case("tumour", "benign-1", "benign-2")) as server:
        pieces = server.workstation.slide("S27-0101_A1").result.lesions
        assert len(pieces) > 1
        reviewer = Reviewer(page, server)
        reviewer.press("c")
        reviewer.click(page.get_by_role("button", name="All lesions"))
        reviewer.press("d")
        expect(page.locator(".card.joined")).to_have_count(len(pieces))
        reviewer.press("y")
        reviewer.finish_the_slides()
        signed = reviewer.sign("Right", "effect present", "Not identified")
        assert signed.category == "ypN1a(sn)" and signed.synoptic.found.largest_mm > pieces[0].diameter_mm
        assert len(reviewer.actions) <= 20
        assert "Extranodal extension\tNot identified" in reviewer.read_the_report()
