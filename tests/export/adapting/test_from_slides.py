"""Adapting to drawn slides, on whose negative ones a striped mimic passes for tumour."""

import shutil

import numpy as np
import pytest
import shapely
from scipy.special import logit

from sentinode.cases.labels import Reviews, read_reviews
from sentinode.errors import UsageError
from sentinode.export import adapt
from sentinode.export.adapting.from_slides import adaptation, gathering
from sentinode.export.adapting.from_slides.evidence import known_slides
from sentinode.export.adapting.from_slides.judging import scanned_by
from sentinode.formats.bundle import Bundle
from sentinode.progress import SILENT
from sentinode.serve.slides import read_results, scan_slides
from sentinode.slides.annotations.cutting import Labels
from sentinode.train.runs.tuning import with_offsets
from tests.made_slides import GLASS, node, write_slide

pytestmark = pytest.mark.slow

POSITIVE = [f"positive-{number}" for number in range(4)]
NEGATIVE = [f"negative-{number}" for number in range(4)]


def drawn_slide(name, number):
    pixels = node(7, 7, [(1, 1, 4, 4)] if name in POSITIVE else [(2, 2, 2, 2)])
    if name in NEGATIVE:
        pixels[192:384:6, 192:384] //= 2

    # Slides are known by their content, so no two may be the same.
    pixels[:8, :8] = GLASS - number
    return pixels


@pytest.fixture(scope="module")
def results(bundle, tmp_path_factory):
    root = tmp_path_factory.mktemp("site")
    for number, name in enumerate(POSITIVE + NEGATIVE):
        write_slide(root / f"slides/{name}.tif", drawn_slide(name, number))
    rows = "".join(f"{name},{name[0]}{name[-1]},1\n" for name in POSITIVE + NEGATIVE)
    (root / "cases.csv").write_text(f"slide,case,node\n{rows}")
    scan_slides(bundle, root / "slides", root / "results", cases=root / "cases.csv")
    return root / "results"


@pytest.fixture(autouse=True)
def never_too_sure(monkeypatch):
    # The model is surer of drawn tumour, striped or not, than it ever is of a real mimic.
    monkeypatch.setattr(gathering, "TOO_SURE", 2)


def table(folder, positive=POSITIVE, negative=NEGATIVE):
    rows = [f"{name},tumour\n" for name in positive] + [f"{name},normal\n" for name in negative]
    (folder / "labels.csv").write_text("slide,label\n" + "".join(rows))
    return folder / "labels.csv"


def is_unchanged(adapted, bundle):
    return adapted.bundle.manifest.sha256 == Bundle.open(bundle).manifest.sha256 and not adapted.report.is_changed


def learning_only(monkeypatch, offset):
    """The new model is the old one with this much off its log-odds, so the outcome of its trial is known."""
    monkeypatch.setattr(adaptation, "learn_from_tissue", lambda start, *_: with_offsets(start, np.array([offset, 0])))


def test_a_model_that_drops_the_mimic_and_keeps_the_tumour_is_taken(bundle, results, tmp_path, monkeypatch):
    slides = {slide.name: slide for slide in read_results(results)}
    between = (logit(slides["negative-0"].spots[0].probability) + logit(slides["positive-0"].spots[0].probability)) / 2
    learning_only(monkeypatch, between * Bundle.open(bundle).manifest.temperature)
    adapted = adapt(bundle, results, tmp_path / "ours", labels=table(tmp_path), threads=1)
    assert adapted.report.is_changed and adapted.report.before.false_spots >= 4
    rows = scan_slides(adapted.bundle.folder, results.parent / "slides", tmp_path / "again")
    assert {row.slide for row in rows if row.lesions} == set(POSITIVE)
    assert {slide.result.fitted for slide in read_results(tmp_path / "again")} == {"model"}

    page = (tmp_path / "ours-changes.html").read_text()
    assert "now only a spot, on negative slides" in page and "negative-0" in page and "data:image/jpeg" in page
    assert not [path for path in adapted.bundle.folder.iterdir() if b"negative-0" in path.read_bytes()]
    assert adapt(bundle, results, tmp_path / "ours", labels=tmp_path / "labels.csv").report == adapted.report

    twice = adapt(adapted.bundle, tmp_path / "again", tmp_path / "twice", labels=tmp_path / "labels.csv", threads=1)
    assert (
        is_unchanged(twice, adapted.bundle.folder) and "learned from the cases of 8 slides" in twice.report.conclusion
    )


def test_a_model_that_loses_a_positive_slide_is_not_taken(bundle, results, tmp_path, monkeypatch):
    learning_only(monkeypatch, 50)
    signed = Reviews(signed={name: name in POSITIVE for name in POSITIVE + NEGATIVE})
    monkeypatch.setattr(adaptation, "read_reviews", lambda _: signed)
    adapted = adapt(bundle, results, tmp_path / "ours", threads=1)
    assert is_unchanged(adapted, bundle) and adapted.report.after.false_spots == 0
    assert "lost 4 positive slides" in adapted.report.conclusion


@pytest.mark.parametrize(
    ("positive", "negative", "words"),
    [
        ([], NEGATIVE, "negative slides from 4 cases, and such positive ones from 0"),
        (POSITIVE[:2] + NEGATIVE[:2], POSITIVE[2:] + NEGATIVE[2:], "each diagnosis is beside its own slide"),
    ],
)
def test_negatives_alone_or_shuffled_diagnoses_change_nothing(bundle, results, tmp_path, positive, negative, words):
    adapted = adapt(bundle, results, tmp_path / "ours", labels=table(tmp_path, positive, negative))
    assert is_unchanged(adapted, bundle) and words in adapted.report.conclusion


def test_a_cases_diagnosis_stands_for_its_slides(results, tmp_path):
    (tmp_path / "stages.csv").write_text("case,stage\np0,pN1a(sn)\nn0,pN0(i-)\nn9,pN0\n")
    slides, refused = known_slides(read_results(results), tmp_path / "stages.csv", None, read_reviews(results), SILENT)
    assert {slide.name: slide.has_tumour for slide in slides} == {"positive-0": True, "negative-0": False}
    assert [refusal.source for refusal in refused] == ["n9"]


def test_slides_that_would_mislead_are_not_learned_from(bundle, results, tmp_path):
    shutil.copytree(results.parent / "slides", tmp_path / "slides", ignore=shutil.ignore_patterns("positive-*"))
    scan_slides(bundle, tmp_path / "slides", tmp_path / "results")
    rows = "".join(f"{name},n,1,{'CK' if name == 'negative-0' else 'HE'}\n" for name in NEGATIVE)
    (tmp_path / "cases.csv").write_text(f"slide,case,node,stain\n{rows}")
    scan_slides(bundle, tmp_path / "slides", tmp_path / "results", cases=tmp_path / "cases.csv")
    (tmp_path / "slides/negative-1.tif").unlink()
    reviews = read_reviews(tmp_path / "results")
    reviews.labels["negative-2"] = Labels(shapely.box(0, 0, 99, 99), rest_is_normal=False)

    slides, refused = known_slides(read_results(tmp_path / "results"), table(tmp_path, []), None, reviews, SILENT)
    assert [(slide.name, slide.case) for slide in slides] == [("negative-3", "n")]
    moved, contradicted = sorted(refused)
    assert "has been moved" in moved.reason and "diagnosed as normal" in contradicted.reason


def test_a_scan_with_another_stride_is_repeated_apart_from_the_real_ledger(bundle, results, tmp_path, monkeypatch):
    monkeypatch.setenv("SENTINODE_LEDGER", str(tmp_path / "local.sqlite"))
    scan_slides(bundle, results.parent / "slides/positive-0.tif", tmp_path / "results", stride=96)
    labels = table(tmp_path, ["positive-0"], [])
    slides, _ = known_slides(read_results(tmp_path / "results"), labels, None, Reviews(), SILENT)
    scans = scanned_by(Bundle.open(bundle), slides, tmp_path / "scratch", 1, SILENT)
    assert scans["positive-0"].settings.stride == 32


def test_each_kind_of_data_refuses_the_others_options(bundle, results, folders, tmp_path):
    with pytest.raises(UsageError, match="no signed case"):
        adapt(bundle, results, tmp_path / "ours")
    with pytest.raises(UsageError, match="is for labelled patches"):
        adapt(bundle, results, tmp_path / "ours", sensitivity=0.9)
    with pytest.raises(UsageError, match="is for the results"):
        adapt(bundle, folders, tmp_path / "ours", labels=table(tmp_path))
