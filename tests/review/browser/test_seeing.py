"""A decision lands only on what the reviewer has before them."""

import numpy as np
import pytest
from playwright.sync_api import expect

from sentinode.serve.slides import scan_slides
from tests.made_review import decisions
from tests.made_slides import node, write_slide
from tests.review.browser.driving import Served, press, settle, visit

pytestmark = pytest.mark.slow


@pytest.fixture
def server(bundle, tmp_path):
    """A slide with more lesions than a screen holds."""
    lesions = [(2 + 7 * row, 2 + 7 * column, 2, 2) for row, column in np.ndindex(4, 5)]
    write_slide(tmp_path / "slides/node.tif", node(28, 35, lesions))
    scan_slides(bundle, tmp_path / "slides", tmp_path / "results", threads=1)
    with Served(tmp_path / "results") as served:
        yield served


def test_a_finding_that_is_not_drawn_or_is_scrolled_away_is_not_decided_on(page, server):
    server.spoil("late reply", "/api/close-up")
    visit(page, server, "slide=node")
    expect(page.locator("#finding")).to_have_text("Lesion 1")
    page.wait_for_timeout(600)
    page.keyboard.press("r")
    expect(page.locator("#toast")).to_contain_text("still being drawn")
    server.mend()
    settle(page)

    first = page.locator(".card").first
    page.locator(".card").last.scroll_into_view_if_needed()
    expect(first).not_to_be_in_viewport()
    press(page, "r")
    expect(page.locator("#toast")).to_have_text("Look at Lesion 1 first.")
    expect(first).to_be_in_viewport()
    assert not decisions(server.workstation)
    press(page, "r")
    expect(page.locator(".card.rejected")).to_have_count(1)


def test_a_card_with_no_picture_is_decided_on_only_in_the_viewer(page, server, tmp_path):
    server.spoil("late request", "/api/close-up")
    visit(page, server, "slide=node")
    expect(page.locator(".card .thumbnail").first).to_be_attached()
    (tmp_path / "slides/node.tif").unlink()
    server.mend()
    expect(page.locator(".card").first.locator(".failed").first).to_be_visible()
    page.wait_for_timeout(600)
    page.keyboard.press("r")
    expect(page.locator(".desk")).to_have_attribute("data-view", "viewer")
    assert not decisions(server.workstation)
    expect(page.get_by_text("The slide is not fully shown")).to_be_visible()
    page.keyboard.press("r")
    expect(page.locator(".card.rejected")).to_have_count(1)


def test_findings_whose_file_has_gone_are_not_seen_until_it_is_back(page, server, tmp_path):
    visit(page, server, "slide=node")
    settle(page)
    slide = tmp_path / "slides/node.tif"
    moved = slide.rename(tmp_path / "moved.tif")
    last = page.locator(".card").last
    last.scroll_into_view_if_needed()
    expect(last.locator(".failed").first).to_be_visible()
    page.wait_for_timeout(600)
    press(page, "x")
    expect(last).to_contain_class("dismissed")
    moved.rename(slide)
    expect(last.locator("img").first).to_be_visible()


def test_the_contact_sheet_works_in_a_window_that_is_lower_than_a_card(page, server):
    page.set_viewport_size({"width": 700, "height": 400})
    visit(page, server, "slide=node")
    press(page, "r")
    expect(page.locator(".card.rejected")).to_have_count(1)
