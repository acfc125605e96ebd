"""What is found on slides whose content is known."""

import shutil

import numpy as np
import pytest
import shapely
import tifffile

from sentinode.data import open_data
from sentinode.errors import InputError, UnavailableError, UsageError
from sentinode.formats.bundle import Bundle, Manifest
from sentinode.formats.slide import SlideResult
from sentinode.serve import Predictor
from sentinode.serve.engines.cache import plan_for
from sentinode.serve.engines.check import check_engine
from sentinode.serve.slides import scan_slides
from sentinode.serve.slides.scoring.inference import WindowScorer
from sentinode.slides.findings.outlines import INSET_UM
from tests.made import Notes, rows_of
from tests.made_slides import (
    GLASS,
    SIDE,
    SPACING_UM,
    TILE,
    drawn_tissue,
    mosaic,
    node,
    outlines_of,
    spoil_tile,
    windows_of,
    write_leica,
    write_level,
    write_slide,
)

PATCH_MM = SIDE * SPACING_UM / 1000


def cut(pixels, windows):
    return np.stack([pixels[y - 48 : y + 48, x - 48 : x + 48] for x, y in windows[:, :2].astype(int)])


def check_lesions(folder, placed, spacing_um, *, slack_mm, inset_um=INSET_UM):
    """Each placed lesion is one found lesion, in its place and of its size, and there is no other metastasis.

    The tests' own model does not fire beyond the tumour's edge, so its outlines lie `inset_um` inside it.
    """
    found = list(zip(SlideResult.read(folder).lesions, outlines_of(folder), strict=True))
    x, y = np.broadcast_to(SIDE * SPACING_UM / np.array(spacing_um), 2)
    for row, column, height, width in placed:
        truth = shapely.box(column * x, row * y, (column + width) * x, (row + height) * y)
        truth = truth.buffer(-inset_um / np.mean(spacing_um))
        [(lesion, outline)] = [each for each in found if each[1].intersects(truth)]
        found.remove((lesion, outline))
        assert truth.contains(shapely.Point(lesion.x_level0, lesion.y_level0))
        assert outline.is_valid and outline.intersection(truth).area / outline.union(truth).area > 0.55
        assert lesion.diameter_mm == pytest.approx(np.hypot(height, width) * PATCH_MM - inset_um / 500, abs=slack_mm)
        assert lesion.area_mm2 == pytest.approx(outline.area / (x * y) * PATCH_MM**2, rel=0.01)
    assert {lesion.category for lesion, _ in found} <= {"isolated_cells"}


@pytest.mark.parametrize(
    ("spacing_um", "levels", "level"),
    [(0.243, 3, 1), (0.486, 3, 0), (0.972, 3, 0), (0.25, 1, 0), (0.25, 3, 1), (0.46, 1, 0), ((0.5, 0.7), 2, 0)],
)
def test_a_lesion_is_found_where_it_was_put_at_its_size(bundle, tmp_path, spacing_um, levels, level):
    slide = write_slide(tmp_path / "node.tif", node(), spacing_um, levels=levels)
    [row] = scan_slides(bundle, [slide], tmp_path / "out")
    assert (row.status, row.category, row.lesions) == ("ok", "micrometastasis", 1)
    assert SlideResult.read(tmp_path / "out/node").level == level
    check_lesions(tmp_path / "out/node", [(2, 3, 3, 4)], spacing_um, slack_mm=0.1)


def test_lesions_are_told_apart_and_the_largest_names_the_slide(bundle, tmp_path):
    placed = [(1, 2, 3, 23), (6, 20, 3, 3)]
    slides = [
        write_slide(tmp_path / "two.tif", node(10, 27, placed)),
        write_slide(tmp_path / "no.tif", node(lesions=())),
    ]
    two, none = scan_slides(bundle, slides, tmp_path / "out")
    assert (two.category, two.lesions, none.category, none.lesions) == ("macrometastasis", 2, "none", 0)
    assert none.probability < Manifest.read(bundle).lesion_threshold <= two.probability
    check_lesions(tmp_path / "out/two", placed, SPACING_UM, slack_mm=0.1)


@pytest.fixture(scope="module")
def real_patches(real_data):
    patches = open_data(real_data / "pcam").splits["valid"]
    return [patches[patches.truth == label][:600].pixels() for label in (0, 1)]


@pytest.mark.parametrize("spacing_um", [0.972, 0.486, pytest.param(0.243, marks=pytest.mark.slow)])
def test_real_lesions_are_found_among_real_negatives(real_patches, tmp_path, spacing_um):
    placed, plan = [(2, 2, 4, 23), (9, 10, 6, 7)], np.ones((17, 27), int)
    for row, column, height, width in placed:
        plan[row : row + height, column : column + width] = 2
    slide = write_slide(tmp_path / "real.tif", mosaic(plan, *real_patches), spacing_um)
    [row] = scan_slides("pcam-small", [slide], tmp_path / "out")
    assert row.category == "macrometastasis"
    check_lesions(tmp_path / "out/real", placed, spacing_um, slack_mm=0.25, inset_um=0)


@pytest.mark.parametrize("spacing_um", [0.972, *(pytest.param(um, marks=pytest.mark.slow) for um in (0.486, 0.243))])
def test_real_negatives_have_no_metastasis(real_patches, tmp_path, spacing_um):
    slide = write_slide(tmp_path / "real.tif", mosaic(np.ones((24, 25), int), real_patches[0]), spacing_um)
    [row] = scan_slides("pcam-small", [slide], tmp_path / "out")
    assert row.category in ("none", "isolated_cells") and row.windows > 0.95 * 70 * 73


@pytest.mark.parametrize(
    ("stride", "runtime", "dense"),
    [(32, "openvino", True), (48, "onnxruntime", True), (50, "openvino", False), (96, "openvino", False)],
)
def test_windows_score_as_predict_does(bundle, predictor, tmp_path, stride, runtime, dense):
    pixels = node(7, 9)[SIDE:-20, SIDE:-7]
    slide = write_slide(tmp_path / "node.tif", pixels)
    scan_slides(bundle, [slide], tmp_path, stride=stride, precision="fp32", runtime=runtime, device="cpu")
    assert SlideResult.read(tmp_path / "node").engine["dense"] == dense
    windows = windows_of(tmp_path / "node")
    on_tissue = {(x, y) for x in range(48, 7 * SIDE, stride) for y in range(48, 5 * SIDE, stride)}
    assert on_tissue <= set(map(tuple, windows[:, :2].tolist()))
    expected = predictor.predict(cut(pixels, windows)).probability
    assert np.ptp(expected) > 0.5
    np.testing.assert_allclose(windows[:, 2], expected, atol=1e-4)


def test_dense_scores_of_real_lossless_patches_equal_predict(real_data, tmp_path):
    pixels = mosaic(np.ones((7, 7), int), open_data(real_data / "lossless").splits["train"].sample(49).pixels())
    scan_slides("pcam-small", [write_slide(tmp_path / "real.tif", pixels)], tmp_path, precision="fp32", device="cpu")
    assert SlideResult.read(tmp_path / "real").engine["dense"]
    windows = windows_of(tmp_path / "real")
    with Predictor("pcam-small", precision="fp32", device="cpu") as predictor:
        np.testing.assert_allclose(windows[:, 2], predictor.predict(cut(pixels, windows)).probability, atol=1e-3)


def test_dense_and_window_by_window_agree_in_the_fastest_precision(bundle, tmp_path):
    slide = write_slide(tmp_path / "node.tif", node())
    for dense in (True, False):
        scan_slides(bundle, [slide], tmp_path / str(dense), dense=dense)
    np.testing.assert_allclose(windows_of(tmp_path / "True/node"), windows_of(tmp_path / "False/node"), atol=0.02)


def test_a_dense_engine_is_held_to_the_stored_logits(predictor):
    manifest, stored = predictor.manifest, predictor.manifest.variants["fp32"]
    swapped = stored.model_copy(update={"probe_logits": stored.probe_logits[::-1]})
    wrong = Bundle(predictor.bundle.folder, manifest.model_copy(update={"variants": {"fp32": swapped}}))
    with WindowScorer(predictor, 32, dense=True) as scorer, pytest.raises(UnavailableError, match="wrong answers"):
        check_engine(scorer._quarter.engine, wrong, "fp32")


def test_tensorrt_builds_the_dense_graph_for_regions(bundle):
    pytest.importorskip("tensorrt_rtx")
    from sentinode.serve.runtimes.tensorrt import build_engine

    opened = Bundle.open(bundle)
    for variant in ("fp16", "int8-symmetric"):
        assert len(build_engine(plan_for(opened, variant, 1, 576))) > 100_000


def test_levels_whose_factors_are_not_whole_are_chosen_with_a_tolerance(bundle, tmp_path):
    fine = np.pad(node().repeat(4, 0).repeat(4, 1), ((0, 1), (0, 1), (0, 0)), constant_values=GLASS)
    resolution = {"resolution": (1e4 / 0.243,) * 2, "resolutionunit": "CENTIMETER"}
    with tifffile.TiffWriter(tmp_path / "odd.tif") as file:
        for level, pixels in enumerate([fine, node(), node()[::4, ::4]]):
            write_level(file, level, pixels.shape[1::-1], pixels, None, **resolution)
    scan_slides(bundle, [tmp_path / "odd.tif"], tmp_path)
    result = SlideResult.read(tmp_path / "odd")
    assert result.level == 1 and 128 < result.grid.step_level0[0] < 128.1
    check_lesions(tmp_path / "odd", [(2, 3, 3, 4)], 0.243, slack_mm=0.1)


def test_a_spacing_is_never_guessed(bundle, tmp_path):
    slides = [
        write_slide(tmp_path / "none.tif", node(), recorded=False),
        write_slide(tmp_path / "coarse.tif", node(), 2),
    ]
    tifffile.imwrite(tmp_path / "dpi.tif", node(), tile=(TILE, TILE), resolution=(72, 72), resolutionunit="INCH")
    slides += [tmp_path / "dpi.tif", write_slide(tmp_path / "good.tif", node())]
    out = tmp_path / "out"
    *refused, good = scan_slides(bundle, slides, out)
    for row, cause in zip(refused, ("does not record", "too coarse", "352.8"), strict=True):
        assert (row.status, row.probability) == ("refused", None)
        assert cause in row.reason and "`spacing_um=`" in row.reason
    assert "figure with --mpp." in rows_of(out / "slides.csv")[0]["reason"]
    given = scan_slides(bundle, slides[::2], out, spacing_um=0.972)
    assert [row.probability for row in given] == [good.probability] * 2
    with pytest.raises(UsageError, match="microns per pixel"):
        scan_slides(bundle, slides, out, spacing_um=352.8)


def test_a_model_of_unknown_spacing_is_refused_until_it_is_given(bundle, tmp_path):
    manifest, slides = Manifest.read(bundle), [write_slide(tmp_path / "node.tif", node())]
    unknown = manifest.model_copy(update={"data": manifest.data.model_copy(update={"spacing_um": None})})
    copy = shutil.copytree(bundle, tmp_path / "bundle")
    unknown.sealed().write(copy)
    with pytest.raises(InputError, match="`model_spacing_um=`"):
        scan_slides(copy, slides, tmp_path / "out")
    assert not (tmp_path / "out").exists()
    assert scan_slides(copy, slides, tmp_path / "out", model_spacing_um=0.972)[0].lesions == 1


@pytest.mark.parametrize(("level", "noise"), [(255, 0), (240, 0), (240, 4), (225, 6), (0, 0)])
def test_a_blank_slide_is_no_tissue_and_not_a_negative(bundle, tmp_path, level, noise):
    pixels = np.random.default_rng(0).normal(level, noise, (1500, 1500, 3)).clip(0, 255).astype(np.uint8)
    [row] = scan_slides(bundle, [write_slide(tmp_path / "blank.tif", pixels)], tmp_path)
    assert (row.status, row.probability, row.category, row.windows) == ("no_tissue", None, None, 0)


def test_an_isolated_pale_fragment_is_scanned_and_the_glass_is_not(bundle, tmp_path):
    pixels = np.full((3000, 3000, 3), GLASS, np.uint8)
    pixels[1500:1675, 700:875] = GLASS - (GLASS - node()[SIDE:, SIDE:][:175, :175].clip(0, GLASS)) // 3
    scan_slides(bundle, [write_slide(tmp_path / "bit.tif", pixels)], tmp_path)
    centres = windows_of(tmp_path / "bit")[:, :2]
    judged = shapely.union_all(shapely.box(*(centres - 16).T, *(centres + 16).T))
    assert judged.contains(shapely.box(700, 1500, 875, 1675)) and shapely.box(630, 1430, 945, 1745).contains(judged)


def test_what_was_never_scanned_is_glass(bundle, predictor, tmp_path):
    tile = mosaic(np.ones((3, 3), int), drawn_tissue()[0])[:TILE, :TILE]
    with tifffile.TiffWriter(tmp_path / "sparse.tif") as file:
        write_level(file, 0, (4 * TILE,) * 2, (tile if number in (0, 15) else None for number in range(16)), "zlib")
    scan_slides(bundle, [tmp_path / "sparse.tif"], tmp_path, spacing_um=0.972, precision="fp32", device="cpu")
    on_white = np.full((4 * TILE, 4 * TILE, 3), 255, np.uint8)
    on_white[:TILE, :TILE] = on_white[-TILE:, -TILE:] = tile
    windows = windows_of(tmp_path / "sparse")
    assert (np.abs(windows[:, :2] - 2 * TILE) > TILE - 64).all()
    np.testing.assert_allclose(windows[:, 2], predictor.predict(cut(on_white, windows)).probability, atol=1e-4)


def test_a_corrupt_tile_costs_only_its_own_windows(bundle, tmp_path):
    slides = [write_slide(tmp_path / f"{name}.tif", node(), compression="zlib") for name in ("whole", "bad", "coarse")]
    spoil_tile(slides[1], 0, 2, 1)
    spoil_tile(slides[2], 2, 0, 0)
    whole, bad, coarse = scan_slides(bundle, slides, tmp_path, precision="fp32")
    assert (whole.status, bad.status) == ("ok", "partial")
    every = windows_of(tmp_path / "whole")
    touching = (np.abs(every[:, :2] - (2.5 * TILE, 1.5 * TILE)) < TILE / 2 + 48).all(axis=1)
    np.testing.assert_allclose(windows_of(tmp_path / "bad"), every[~touching], atol=1e-5)
    unreadable_mm2 = SlideResult.read(tmp_path / "bad").missed_mm2["unreadable"]
    assert unreadable_mm2 == pytest.approx(touching.sum() * (32 * SPACING_UM / 1000) ** 2, rel=1e-3)
    assert bad.missed_mm2 >= unreadable_mm2
    assert (coarse.status, coarse.windows) == ("ok", whole.windows), coarse


def with_zeros(path, level, tiles):
    """Overwrite these tiles of an uncompressed slide, as a download with a part missing does."""
    with tifffile.TiffFile(path) as file:
        page = file.pages[level]
    with path.open("r+b") as file:
        for tile in tiles:
            file.seek(page.dataoffsets[tile])
            file.write(bytes(page.databytecounts[tile]))
    return path


@pytest.mark.parametrize("levels", [1, 3])
def test_zeros_in_an_uncompressed_file_are_lost_data_and_not_ink(bundle, tmp_path, levels):
    slide = with_zeros(write_slide(tmp_path / "node.tif", node(lesions=()), levels=levels), 0, [5, 6])
    [row] = scan_slides(bundle, slide, tmp_path / "out")
    assert (row.status, row.verdict) == ("partial", "incomplete") and "Copy the file again" in row.reason
    missed_mm2 = SlideResult.read(tmp_path / "out/node").missed_mm2
    assert missed_mm2["unreadable"] >= 2 * (TILE * SPACING_UM / 1000) ** 2 and "ink" not in missed_mm2
    assert any("save the slide with compression" in warning for warning in row.warnings)

    write_slide(slide, node(lesions=()), levels=levels)
    [row] = scan_slides(bundle, slide, tmp_path / "out")
    assert (row.slide, row.status) == ("node", "ok")


def test_zeros_in_the_thumbnails_level_hide_no_tissue(bundle, tmp_path):
    slide = with_zeros(write_slide(tmp_path / "node.tif", node(), 0.243), 2, [0])
    slide.write_bytes(slide.read_bytes() + b"The file does not end in zeros.")
    [row] = scan_slides(bundle, slide, tmp_path / "out")
    assert (row.status, row.lesions) == ("ok", 1)


def test_a_black_margin_in_an_uncompressed_file_is_glass(bundle, tmp_path):
    pixels = np.pad(node(), ((TILE, 0), (TILE, TILE), (0, 0)))
    [row] = scan_slides(bundle, write_slide(tmp_path / "node.tif", pixels), tmp_path / "out")
    assert (row.status, row.lesions) == ("ok", 1)


def test_a_scale_bar_and_a_frame_in_an_uncompressed_file_are_not_lost_data(bundle, tmp_path):
    pixels = node().copy()
    pixels[400:410, 300:500] = 0
    pixels[:2] = 0
    [row] = scan_slides(bundle, write_slide(tmp_path / "node.tif", pixels), tmp_path / "out")
    assert (row.status, row.lesions) == ("ok", 1)


def test_outlines_count_from_the_bounds_and_tables_from_the_origin(bundle, tmp_path):
    slides = [write_slide(tmp_path / "plain.tif", node()), write_leica(tmp_path / "leica.scn", node(), (1000, 500))]
    scan_slides(bundle, slides, tmp_path)
    assert SlideResult.read(tmp_path / "leica").grid.bounds_level0 == (1000, 500, 960, 768)
    assert outlines_of(tmp_path / "leica") == outlines_of(tmp_path / "plain") != []
    leica, plain = (SlideResult.read(tmp_path / name).overview_level0 for name in ("leica", "plain"))
    np.testing.assert_allclose(np.subtract(leica, plain), (1000, 500, 1000, 500), atol=1e-6)
    np.testing.assert_allclose(
        windows_of(tmp_path / "leica"), np.add(windows_of(tmp_path / "plain"), (1000, 500, 0)), atol=1e-6
    )
    leica, plain = (np.loadtxt(tmp_path / name / f"{name}.csv", delimiter=",") for name in ("leica", "plain"))
    np.testing.assert_allclose(leica, np.add(plain, (0, 1000, 500)), atol=1e-6)


def test_a_strange_stain_is_warned_of(bundle, tmp_path):
    slides = [write_slide(tmp_path / "usual.tif", node()), write_slide(tmp_path / "green.tif", node()[..., [1, 0, 2]])]
    notes = Notes()
    scan_slides(bundle, slides, tmp_path, progress=notes)
    assert "green: The tissue's colour" in notes and not SlideResult.read(tmp_path / "usual").summary.warnings


def test_too_many_windows_are_refused_from_the_header(bundle, tmp_path):
    tile = node()[:TILE, :TILE]
    with tifffile.TiffWriter(tmp_path / "wide.tif") as file:
        write_level(file, 0, (7000, 7000), iter([tile, *[None] * (28 * 28 - 2), tile]), "zlib")
    [row] = scan_slides(bundle, [tmp_path / "wide.tif"], tmp_path, stride=1, spacing_um=0.972)
    assert row.status == "refused" and "`stride=`" in row.reason


def test_lesions_of_another_class_need_a_threshold(bundle, tmp_path):
    slides = [write_slide(tmp_path / "node.tif", node())]
    with pytest.raises(UsageError, match="`threshold=`"):
        scan_slides(bundle, slides, tmp_path / "0", positive="0", stride=96)
    for name in "01":
        scan_slides(bundle, slides, tmp_path / name, positive=name, threshold=0.6, stride=96)
    np.testing.assert_allclose(
        windows_of(tmp_path / "0/node")[:, 2], 1 - windows_of(tmp_path / "1/node")[:, 2], atol=1e-9
    )


@pytest.mark.parametrize("stride", [32, 48])
def test_whole_regions_quarters_and_single_windows_give_the_same_scores(predictor, stride):
    with WindowScorer(predictor, stride, dense=True) as scorer:
        region = node(14, 14)[SIDE:, SIDE:][: (scorer.span - 1) * stride + SIDE, : (scorer.span - 1) * stride + SIDE]
        tops, lefts = np.mgrid[: scorer.span, : scorer.span].reshape(2, -1) * stride
        whole = scorer.logits(region, tops, lefts)
        ragged = tops + lefts < 1000
        np.testing.assert_allclose(scorer.logits(region, tops[ragged], lefts[ragged]), whole[ragged], atol=1e-4)
        assert scorer._whole is not None
    singly = predictor.predict(cut(region, np.column_stack([lefts, tops])[::37] + 48)).logits
    np.testing.assert_allclose(whole[::37], singly, atol=1e-4)


def test_auto_keeps_a_folders_precision_and_takes_a_result_in_any(bundle, tmp_path):
    first, second, third = (write_slide(tmp_path / f"{rows}.tif", node(rows)) for rows in (7, 8, 9))
    out = tmp_path / "out"
    scan_slides(bundle, first, out, precision="fp32")
    scan_slides(bundle, second, out)
    scan_slides(bundle, third, out, precision="int8")
    assert [row.status for row in scan_slides(bundle, [first, second, third], out)] == ["ok"] * 3
    assert [SlideResult.read(out / name).engine["precision"] for name in "789"] == ["fp32", "fp32", "int8"]
