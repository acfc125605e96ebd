"""No page shows a flag, a setting or a backtick, whoever wrote the message."""

import re

from sentinode.causes import Cause
from sentinode.eval.slide_report import write_index, write_report
from sentinode.formats import slide_migration
from sentinode.review.workstation import Workstation
from sentinode.serve.slides import scan_slides
from tests.made_results import scores_with, store_refused, store_slide
from tests.made_slides import node, write_slide
from tests.review.conftest import client_of

NOT_FOR_PAGES = re.compile(r"`|(?<!\w)--[a-z]|spacing_um|\d um\b")


def text_of(page):
    return re.sub(r"<style>.*?</style>|<[^>]+>", " ", page, flags=re.DOTALL)


def pages_about(results, slide):
    """The text of the index and of the report for signing, and what the workstation says of the slide."""
    client = client_of(Workstation(results))
    case = client.get("/api/case", params={"slide": slide}).json()
    return [
        text_of(write_index(results).read_text()),
        text_of(client.get("/export/report.html", params={"slide": slide}).text),
        " ".join(case["slides"][0]["limits"]),
        " ".join(point["text"] for point in case["open_points"]),
    ]


def test_a_slide_that_records_no_spacing_shows_the_cause_and_no_setting(bundle, tmp_path):
    slide = write_slide(tmp_path / "bare.tif", node(6, 6, []), recorded=False)
    [row] = scan_slides(bundle, slide, tmp_path / "results", threads=1)
    assert NOT_FOR_PAGES.search(row.reason)
    for text in pages_about(tmp_path / "results", "bare"):
        assert "does not record its microns per pixel." in text
        assert not NOT_FOR_PAGES.search(text)


def test_the_first_releases_messages_lose_their_flags_and_keep_their_warning(tmp_path):
    reason = "does not record its microns per pixel. Give the scanner's figure with --mpp."
    store_refused(tmp_path, "bare", slide_migration.cause(reason))
    warning = (
        "The file records 0.25 um per pixel, and was read as 0.5, from --mpp. "
        "If the file is right, this result is wrong: leave --mpp out for this slide."
    )
    slide = store_slide(tmp_path, "forced", scores_with(0.99), cautions=(slide_migration.cause(warning),))
    write_report(slide)
    for text in [text_of((slide.folder / "report.html").read_text()), *pages_about(tmp_path, "forced")]:
        assert "0.25 µm per pixel, and was read as 0.5. If the file is right, this result is wrong." in text
        assert not NOT_FOR_PAGES.search(text)
    assert not NOT_FOR_PAGES.search(" ".join(pages_about(tmp_path, "bare")))


def test_a_name_in_a_message_keeps_its_units(tmp_path):
    reason = "has no readable record: /scans/levels 4 um/3 mm2/slide.json is damaged."
    store_refused(tmp_path, "node", reason)
    assert all(reason in text for text in pages_about(tmp_path, "node"))


def test_a_reviewer_gets_the_colour_warning_and_no_command_to_run(tmp_path):
    cause = "The tissue's colour is 2.0 standard deviations from the training data's."
    store_slide(tmp_path, "node", scores_with(0.99), cautions=(Cause.of("colour_drift", deviations=2.0),))
    _, _, limits, open_points = pages_about(tmp_path, "node")
    assert limits.endswith(cause) and open_points.endswith(cause)


def test_errors_reach_the_browser_with_no_backtick(workstation):
    error = client_of(workstation, "secret").get("/api/worklist").json()["error"]
    assert "Authorization: Bearer TOKEN" in error and not NOT_FOR_PAGES.search(error)
