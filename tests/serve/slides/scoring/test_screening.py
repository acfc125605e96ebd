"""The tests' own model, behind a copy of itself."""

import shutil

import numpy as np
import pytest

from sentinode.errors import InputError, UsageError
from sentinode.eval.slide_report import write_report
from sentinode.formats.bundle import Manifest
from sentinode.formats.rule import FittedRule
from sentinode.formats.slide import ClearLimit, LesionRule, SlideResult
from sentinode.serve.slides import scan_slides
from sentinode.serve.slides.scoring import inquiry
from sentinode.serve.slides.scoring.inference import WindowScorer
from tests.made import rows_of
from tests.made_slides import node, spoil_tile, write_slide


def copy_of(bundle, folder, **facts):
    manifest = Manifest.read(bundle)
    changed = manifest.model_copy(update={"notes": "A copy.", "data": manifest.data.model_copy(update=facts)})
    changed.sealed().write(shutil.copytree(bundle, folder))
    return folder


@pytest.fixture(scope="module")
def screen(bundle, tmp_path_factory):
    return copy_of(bundle, tmp_path_factory.mktemp("screen") / "bundle")


@pytest.fixture(scope="module")
def slide(tmp_path_factory):
    return write_slide(tmp_path_factory.mktemp("slide") / "node.tif", node(14, 14, [(2, 2, 5, 5), (10, 9, 2, 3)]))


@pytest.fixture(scope="module")
def alone(bundle, slide, tmp_path_factory):
    out = tmp_path_factory.mktemp("alone")
    scan_slides(bundle, slide, out)
    return out / "node"


def sizes(folder):
    return [lesion.diameter_mm for lesion in SlideResult.read(folder).lesions]


def test_it_finds_what_the_model_does_alone_and_says_who_judged_what(bundle, screen, slide, alone, tmp_path):
    [row] = scan_slides(bundle, slide, tmp_path, screen=screen, report=write_report)
    result = SlideResult.read(tmp_path / "node")
    assert (row.status, row.lesions, row.warnings) == ("ok", 2, ())
    assert sizes(tmp_path / "node") == pytest.approx(sizes(alone), abs=0.02)
    assert result.judged_by["screen"] > 3 * result.judged_by["model"] and result.judged_by["interpolation"] > 50

    windows = rows_of(tmp_path / "node/windows.csv")
    pairs = zip(windows, rows_of(alone / "windows.csv"), strict=True)
    scored = [(ours["probability"], theirs["probability"]) for ours, theirs in pairs if ours["judge"] == "model"]
    assert len(scored) == result.judged_by["model"]
    np.testing.assert_allclose(*np.array(scored, float).T, atol=0.02)
    report = (tmp_path / "node/report.html").read_text()
    assert all(Manifest.read(each).sha256 in report for each in (bundle, screen))

    with pytest.raises(InputError, match="differs in: screen"):
        scan_slides(bundle, slide, tmp_path)
    scan_slides(bundle, slide, tmp_path, screen=screen, threshold=0.6, overwrite=True)
    assert SlideResult.read(tmp_path / "node").judged_by == result.judged_by


def test_the_two_may_differ_in_spacing_and_stride(bundle, slide, alone, tmp_path):
    coarser = copy_of(bundle, tmp_path / "screen", spacing_um=1.1)
    scan_slides(bundle, slide, tmp_path / "out", screen=coarser, stride=48)
    assert sizes(tmp_path / "out/node") == pytest.approx(sizes(alone), abs=0.05)


def test_a_blind_screen_is_found_out(bundle, screen, slide, alone, tmp_path, monkeypatch):
    monkeypatch.setattr(inquiry, "CLEARS_BELOW", 0.9999)
    [row] = scan_slides(bundle, slide, tmp_path, screen=screen)
    assert "The screen cleared tissue in which the model then found tumour" in row.warnings[0]
    assert sizes(tmp_path / "node") == pytest.approx(sizes(alone), abs=0.02)


def test_what_neither_can_read_or_judge_is_not_cleared(bundle, screen, tmp_path):
    slides = [write_slide(tmp_path / "torn.tif", node(lesions=()), compression="zlib")]
    spoil_tile(slides[0], 0, 2, 1)
    slides += [write_slide(tmp_path / "green.tif", node()[..., [1, 0, 2]])]
    slides += [write_slide(tmp_path / "blank.tif", np.full((500, 500, 3), 240, np.uint8))]
    behind = scan_slides(bundle, slides, tmp_path / "behind", screen=screen)
    assert [row.status for row in behind] == ["partial", "partial", "no_tissue"]
    assert [row.missed_mm2 for row in behind] == [row.missed_mm2 for row in scan_slides(bundle, slides, tmp_path / "a")]


def test_a_stopped_scan_asks_neither_model_twice(bundle, screen, slide, tmp_path, monkeypatch):
    asked, score = [], WindowScorer.logits_of_patches

    def stop_at_the_third(scorer, patches):
        asked.append(len(patches))
        if len(asked) == 3:
            raise KeyboardInterrupt
        return score(scorer, patches)

    monkeypatch.setattr(WindowScorer, "logits_of_patches", stop_at_the_third)
    monkeypatch.setattr("sentinode.progress.Pace.now_and_then", lambda _, chore: chore())
    monkeypatch.setattr("sentinode.serve.slides.scoring.screening.in_order", lambda work, jobs, _: map(work, jobs))
    with pytest.raises(KeyboardInterrupt):
        scan_slides(bundle, slide, tmp_path, screen=screen)
    monkeypatch.setattr("sentinode.serve.slides.scoring.first_look.score_windows", None)
    scan_slides(bundle, slide, tmp_path, screen=screen)
    assert sum(asked) - asked[2] == SlideResult.read(tmp_path / "node").judged_by["model"]
    assert not list((tmp_path / "node").glob(".*.npz"))


def test_a_screen_that_cannot_serve_is_refused_before_anything_is_written(bundle, screen, slide, tmp_path):
    out = tmp_path / "out"
    with pytest.raises(UsageError, match="its own screen"):
        scan_slides(bundle, slide, out, screen=bundle)
    with pytest.raises(UsageError, match="does not look for '0'"):
        scan_slides(bundle, slide, out, screen=screen, positive="0", threshold=0.6)
    with pytest.raises(InputError, match="microns per pixel"):
        scan_slides(bundle, slide, out, screen=copy_of(bundle, tmp_path / "screen", spacing_um=None))
    rule = LesionRule(threshold=0.7, clear=ClearLimit(limit=0.1, sensitivity=0.95, cases=60, stride=32))
    FittedRule(model_sha256=Manifest.read(bundle).sha256, rule=rule).write(tmp_path)
    with pytest.raises(UsageError, match="calibrates `clear` for scans with another `screen=`"):
        scan_slides(bundle, slide, out, screen=screen, rule=tmp_path)
    assert not out.exists()
