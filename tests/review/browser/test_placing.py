"""Putting a muddled case right: holds, places, nodes, an immunostain and a new name."""

import re

import pytest
from playwright.sync_api import expect

from sentinode.serve.slides import scan_slides
from tests.made_slides import node, write_slide
from tests.review.browser.driving import Served, answer, choose_from, drag, keep_screenshots, press, settle, visit

pytestmark = pytest.mark.slow

LONG_NAME = "Prof. Dr. med. Annegret Müller-Lüdenscheidt, Fellow of the Royal College of Pathologists, locum"


def test_a_held_case_is_put_right_signed_and_seen_to_change(page, bundle, tmp_path):
    slides, results, table = tmp_path / "slides", tmp_path / "results", tmp_path / "cases.csv"
    write_slide(slides / "S27-0101_A1.tif", node(8, 14, [(2, 2, 3, 4)]))
    write_slide(slides / "S27-0101_B1.tif", node(6, 6, []))
    rows = ["slide,case,node,stain", "S27-0101_A1,S27-0101,A1,", "lost,S27-0101,C1,"]
    table.write_text("\n".join(rows))
    scan_slides(bundle, slides, results, cases=table, threads=1)
    holds = page.locator(".case .notice[data-state=held]")
    with Served(results) as server:
        visit(page, server, reviewer=LONG_NAME)
        expect(page.locator("tr.holds")).to_contain_text("lost is listed, and has not come. Scan it with its row")
        keep_screenshots(page, "held")
        page.locator("tbody tr").first.click()

        # One slide has no case, and another never came.
        holds.get_by_text("Open that slide").click()
        choose_from(page, ".summary", "Assign it")
        page.get_by_label("Node or block").fill("B1")
        page.get_by_label("Case", exact=True).fill("s27-0101")
        page.keyboard.press("Enter")
        expect(page.locator(".title h1")).to_have_text("S27-0101")
        holds.get_by_text("Show the slide").click()
        choose_from(page, ".summary", "Leave it out")
        answer(page, "The block was only fat.")
        expect(holds).to_have_count(0)
        expect(page.locator(".title small")).to_have_text("2 nodes, 1 positive")

        # The second slide is more of the first one's node.
        page.locator(".slide", has_text="B1").click()
        page.get_by_role("button", name="Change the nodes").click()
        page.get_by_label("Piece 1").fill("A1")
        keep_screenshots(page, "nodes")
        page.keyboard.press("Enter")
        expect(page.locator(".title small")).to_have_text("1 node, 1 positive")

        # The case waits for an immunostain, which is then read beside its H&E.
        press(page, "s")
        page.get_by_role("button", name="Wait for an immunostain").click()
        answer(page, "Keratin on A1")
        expect(page.locator(".notice")).to_contain_text("Waiting for an immunostain")
        table.write_text("\n".join([*rows, "keratin,S27-0101,A1,AE1/AE3"]))
        scan_slides(bundle, write_slide(slides / "keratin.tif", node(8, 14, [])), results, cases=table, threads=1)
        expect(page.locator(".notice")).to_contain_text("An immunostain has come")
        page.locator(".slide", has_text="S27-0101_A1").click()
        page.get_by_role("button", name="Side by side").click()
        expect(page.locator(".slide-pane").last.locator(".tissue img").first).to_be_visible()
        press(page, "p")
        expect(page.locator(".scale b")).to_have_text(["10\N{MULTIPLICATION SIGN}"] * 2)
        keep_screenshots(page, "side-by-side")
        entries = len(server.workstation.entries())
        press(page, "l")
        drag(page, (-100, 0), (100, 0))
        expect(page.locator(".length")).to_have_text(re.compile(r"0\.19[45] mm"))
        assert len(server.workstation.entries()) == entries

        # The signer overrides the category, which takes a reason.
        press(page, "s")
        page.get_by_label("Sign all the same").check()
        page.get_by_text("Override the counts").click()
        page.get_by_label("Category").select_option("pN1b")
        expect(page.locator(".block strong")).to_have_text("pN1b")
        page.get_by_role("button", name="Sign as").click()
        expect(page.get_by_label("Why", exact=True)).to_be_focused()
        page.keyboard.type("An internal mammary node.")
        page.keyboard.press("Enter")
        expect(page.locator("#conclusion")).to_have_text("pN1b")
        expect(page.get_by_role("button", name="Reopen")).to_be_in_viewport(ratio=1)
        bar, reopen = (page.locator(each).bounding_box() for each in (".decision", "button:text('Reopen')"))
        assert reopen["x"] + reopen["width"] <= bar["x"] + bar["width"]
        page.evaluate(
            "window.addEventListener('copy', (event) => (window.copied = event.clipboardData.getData('text')))"
        )
        page.get_by_role("button", name="Copy block").click()
        assert "Category: pN1b\nThe signer set the category" in page.evaluate("window.copied")

        # A new slide changes it, and then it is renamed.
        table.write_text("\n".join([*rows, "late,S27-0101,D1,"]))
        scan_slides(bundle, write_slide(slides / "late.tif", node(6, 7, [])), results, cases=table, threads=1)
        expect(page.locator(".notice[data-state=changed]")).to_contain_text("late has been added")
        expect(page.locator("#conclusion")).to_have_text("pN1mi")
        page.get_by_role("button", name="Compare").click()
        expect(page.locator(".differs", has_text="Category").locator("td")).to_have_text(["Category", "pN1b", "pN1mi"])
        keep_screenshots(page, "changed")
        page.keyboard.press("Escape")
        choose_from(page, ".bar", "Rename")
        page.get_by_label("Its new name").fill("S27-0110")
        page.keyboard.press("Enter")
        expect(page.locator(".title h1")).to_have_text("S27-0110")
        settle(page)


def test_a_link_to_a_report_signs_its_reader_in(page, results):
    with Served(results, token="secret") as server:
        page.goto(f"{server.url}/export/report.html?case=patient_001")
        answer(page, "secret")
        expect(page.locator("body")).to_contain_text("Draft: not signed off")
