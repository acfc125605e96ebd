"""A day's work in a browser, against the real command."""

import io

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from sentinode.review.workstation import Workstation
from sentinode.serve.slides import scan_slides
from tests.made import rows_of
from tests.made_review import Reviewing, decide
from tests.made_slides import node, spoil_tile, write_slide
from tests.review.browser.driving import answer, choose_from, drag, keep_screenshots, press, settle

pytestmark = pytest.mark.slow

FIRST, SECOND = "patient_001_node_0", "patient_001_node_1"
HOSTILE = "<img src=x onerror=alert(1)> & #%ü"


def middle_of_viewer(page, side=200):
    settle(page)
    box = page.locator(".viewer").first.bounding_box()
    clip = {"x": box["x"] + (box["width"] - side) / 2, "y": box["y"] + (box["height"] - side) / 2}
    shot = page.screenshot(clip=clip | {"width": side, "height": side})
    return np.asarray(Image.open(io.BytesIO(shot)).convert("RGB")).astype(int)


def test_a_days_work_with_a_restart_in_it(page, bundle, scanned, results, tmp_path):
    stage, finding, state = page.locator("#conclusion"), page.locator("#finding"), page.locator(".facts .tag").first
    with Reviewing(results, SENTINODE_TOKEN="secret") as server:
        # Sign in, and watch a slide arrive.
        page.goto(server.url)
        answer(page, "wrong")
        expect(page.locator("dialog")).to_contain_text("not the token")
        answer(page, "secret")
        expect(page.locator("tbody tr")).to_have_count(2)
        scan_slides(bundle, write_slide(tmp_path / f"{HOSTILE}.tif", node(6, 6, [])), results, threads=1)
        expect(page.locator("tbody a").last).to_have_text(HOSTILE)
        keep_screenshots(page, "worklist")
        page.keyboard.press("/")
        page.keyboard.type("node_1")
        expect(page.locator("tbody a")).to_have_text(["patient_001"])
        page.keyboard.press("Enter")

        # Accept, reject and undo. The first decision asks for a name.
        expect(finding).to_have_text("Lesion 1")
        press(page, "Enter")
        expect(page.locator(".name.current")).to_have_text("L1")
        press(page, "f")
        expect(page.locator(".name.lesion")).to_have_count(2)
        expect(page.locator(".surface .outline.lesion")).to_have_count(2)
        press(page, "a")
        answer(page, "Reviewer Å")
        expect(finding).to_have_text("Lesion 2")
        settle(page)
        page.get_by_role("button", name="Reject").dblclick()
        expect(page.locator(".summary h2")).to_have_text(SECOND)
        press(page, "u")
        expect(finding).to_have_text("Lesion 2")
        expect(state).to_have_text("Undecided")

        # Measure three steps out from full detail, where 600 px are 2.33 mm.
        press(page, "p")
        for objective in ("10", "5.1", "2.6"):
            press(page, "-")
            expect(page.locator(".scale b")).to_have_text(f"{objective}\N{MULTIPLICATION SIGN}")
        press(page, "m")
        drag(page, (-300, 0), (300, 0))
        expect(stage).to_have_text("pN1a")
        expect(page.locator(".facts")).to_contain_text("2.33 mm")
        expect(page.locator("#proposed")).to_have_text("pN1mi")
        press(page, "n")
        answer(page, HOSTILE)
        expect(page.locator(".record .note")).to_have_text(f"Reviewer Å: {HOSTILE}")

        # The server dies. A decision is not shown as saved until it is.
        settle(page)
        server.stop(kill=True)
        page.keyboard.press("r")
        expect(page.locator(".unconfirmed")).to_contain_text("Not confirmed: reject Lesion 2")
        expect(state).to_have_text("Accepted")
        keep_screenshots(page, "unsaved")
        server.start()
        expect(stage).to_have_text("pN1mi")
        expect(page.locator(".alert")).to_have_count(0)
        press(page, "j")
        press(page, "v")
        place = finding.inner_text()
        page.reload()
        expect(stage).to_have_text("pN1mi")
        expect(finding).to_have_text(place)
        expect(page.locator(".viewer").first).to_be_visible()

        # Mark what the model missed, and see a second reviewer's decision come in.
        expect(page.locator(".summary h2")).to_have_text(SECOND)
        press(page, "t")
        drag(page, (-120, -90), (120, -90), (120, 90), (-120, 90))
        expect(finding).to_have_text("Mark 1")
        expect(page.locator(".facts")).to_contain_text("0.29 mm")
        expect(page.locator(".title")).to_contain_text("2 nodes, 2 positive")
        decide(Workstation(results), "reject", SECOND, "Mark 1", reviewer="B")
        expect(page.locator(".facts")).to_contain_text("Reviewers disagree")
        keep_screenshots(page, "case")

        # Sign off, which first says what is open.
        press(page, "s")
        expect(page.locator(".open-points")).to_contain_text("disagree on Mark 1")
        page.get_by_label("Sign all the same").check()
        # Enter starts a line, and signs nothing.
        answer(page, "Discussed.")
        expect(page.get_by_label("Comment for the report")).to_have_value("Discussed.\n")
        keep_screenshots(page, "open-points")
        page.get_by_role("button", name="Sign as Reviewer Å").click()
        expect(page.locator(".decision")).to_contain_text("Signed off by Reviewer Å")

        # Take the report and the table away.
        with page.expect_popup() as popup:
            page.get_by_role("link", name="Report", exact=True).click()
        expect(popup.value.get_by_role("button", name="Print")).to_be_visible()
        expect(popup.value.locator("body")).to_contain_text(HOSTILE)
        keep_screenshots(popup.value, "report")
        popup.value.close()
        page.get_by_text("Export").click()
        with page.expect_download() as download:
            page.get_by_text("Findings (CSV)").click()
        decisions = [(row["finding"], row["decision"]) for row in rows_of(download.value.path())]
        assert {("Lesion 1", "accepted"), ("Lesion 2", "rejected"), ("Mark 1", "rejected")} <= set(decisions)

        # A rescan undoes no decision, and the case stays signed.
        page.get_by_role("button", name="Next case").click()
        expect(page.locator(".title h1")).to_have_text("offset")
        scan_slides(bundle, scanned / f"slides/{FIRST}.tif", results, smoothing_um=20, overwrite=True, threads=1)
        press(page, "w")
        page.get_by_label("Search").fill("")
        page.get_by_role("button", name="Signed off").click()
        expect(page.locator("tbody a")).to_have_text(["patient_001"])
        page.locator("tbody tr").first.click()
        expect(page.locator(".record")).to_contain_text("by Reviewer Å")
        choose_from(page, ".bar", "History")
        expect(page.locator(".history .tag")).to_have_count(5)


def test_the_viewer_shows_the_right_pixels_and_layers_and_says_when_it_cannot(page, bundle, tmp_path):
    pixels = node(8, 14, [(2, 2, 3, 4)])
    slide = write_slide(tmp_path / "node.tif", pixels, compression="jpeg")
    spoil_tile(slide, 0, 4, 1)
    scan_slides(bundle, slide, tmp_path / "results", threads=1)
    lesion = Workstation(tmp_path / "results").slide("node").result.lesions[0]
    with Reviewing(tmp_path / "results") as server:
        page.goto(server.page("slide=node"))
        press(page, "o")
        settle(page)
        # Within one frame, so that the zoom has been asked for and has not yet begun.
        keydown = "document.body.dispatchEvent(new KeyboardEvent('keydown', {key, bubbles: true}))"
        page.evaluate(f"for (const key of '-p') {keydown}")
        page.wait_for_timeout(500)
        shown = middle_of_viewer(page)
        # To within a pixel, it is the tissue at the lesion's peak.
        corners = [(lesion.x_level0 - 100 + dx, lesion.y_level0 - 100 + dy) for dx in (-1, 0, 1) for dy in (-1, 0, 1)]
        assert min(np.abs(shown - pixels[y : y + 200, x : x + 200]).mean() for x, y in corners) < 6
        press(page, "h")
        expect(page.locator(".heat canvas").first).to_be_visible()
        assert middle_of_viewer(page)[..., 2].mean() < shown[..., 2].mean() - 40
        press(page, "f")
        expect(page.locator(".unjudged canvas").first).to_be_visible()
        expect(page.locator(".limits")).to_contain_text("corrupt tiles")
        keep_screenshots(page, "layers")

        slide.rename(tmp_path / "archived.tif")
        page.reload()
        expect(page.locator(".message").first).to_contain_text("give the file to the scan again")
        keep_screenshots(page, "moved")
        scan_slides(bundle, tmp_path / "archived.tif", tmp_path / "results", threads=1)
        expect(page.locator(".tissue img").first).to_be_visible()
        expect(page.locator(".message").first).to_be_hidden()
