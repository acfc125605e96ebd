"""A positive slide that has lost a file or a run of tiles is never `ok` without its lesion."""

import os
from functools import partial

import numpy as np
import pytest
import tifffile
from PIL import Image

from sentinode.serve.slides import scan_slides
from tests.made_scanner_files import (
    write_aperio,
    write_dicom_parts,
    write_dicom_planes,
    write_hamamatsu,
    write_hamamatsu_vms,
    write_leica_regions,
    write_trestle,
    write_ventana,
    write_zeiss,
)
from tests.made_slides import (
    GLASS,
    TILE,
    blurred,
    jpeg,
    node,
    padded,
    write_dicom,
    write_dicom_file,
    write_ome,
    write_philips,
    write_slide,
)

# The lesion lies in the third row of tiles, and so in the ninth to twelfth of the sixteen.
PIXELS = padded(node(10, 10, ((6, 3, 2, 3),)))
LESION_TILES = range(8, 12)
PLANES = [blurred(PIXELS, 3), PIXELS, blurred(PIXELS, 3)]
SEEDS = int(os.environ.get("SENTINODE_LOSSES", 4))

TIFFS = {
    "plain.tif": lambda path: write_slide(path, PIXELS, compression="jpeg"),
    "uncompressed.tif": lambda path: write_slide(path, PIXELS),
    "one-level.tif": lambda path: write_slide(path, PIXELS, levels=1, compression="jpeg"),
    "fine.tif": lambda path: write_slide(path, PIXELS, 0.243, levels=2, compression="jpeg"),
    "aperio.svs": lambda path: write_aperio(path, [PIXELS]),
    "planes.svs": lambda path: write_aperio(path, PLANES),
    "philips.tif": lambda path: write_philips(path, PIXELS, (1, 2, 4)),
    "slide.ome.tif": lambda path: write_ome(path, PIXELS, compression="zstd"),
    "hamamatsu.ndpi": lambda path: write_hamamatsu(path, [PIXELS]),
    "jpeg-xr.ndpi": lambda path: write_hamamatsu(path, [PIXELS], jpeg_xr=True),
    "leica.scn": lambda path: write_leica_regions(path, {(400, 800): [PIXELS]}),
    "ventana.bif": lambda path: write_ventana(path, PIXELS, overlap=(16, 8)),
    "trestle.tif": lambda path: write_trestle(path, PIXELS),
}
OTHERS = {
    "zeiss.czi": lambda path: write_zeiss(path, [PIXELS]),
    "hamamatsu.vms": lambda path: write_hamamatsu_vms(path, PIXELS),
    "dicom": lambda path: write_dicom(path.parent, PIXELS, factors=(1, 2, 4)),
    "dicom-parts": lambda path: write_dicom_parts(path.parent, PIXELS, frames=4),
    "dicom-parts-one-level": lambda path: write_dicom_parts(path.parent, PIXELS, frames=8, factors=[1], codec="raw"),
    "dicom-files": lambda path: write_dicom_parts(path.parent, PIXELS, frames=8, concatenated=False),
    "dicom-planes": lambda path: write_dicom_planes(path.parent, PLANES),
    "dicom-counted-planes": lambda path: write_dicom_planes(path.parent, PLANES, sparse=True, counted=True),
}


def lose_tiles(path, level, tiles, how):
    """Leave them out of the page's list, overwrite them with zeros, or point them at a tile of glass."""
    glass = jpeg(Image.new("RGB", (TILE, TILE), (GLASS,) * 3))
    with tifffile.TiffFile(path, mode="r+b") as file:
        page = pages_of(file)[level]
        offsets, lengths = np.array(page.dataoffsets), np.array(page.databytecounts)
        if how == "zeros" or "TileOffsets" not in page.tags:
            for tile in tiles:
                file.filehandle.seek(offsets[tile])
                file.filehandle.write(bytes(lengths[tile]))
            return
        offsets[tiles] = lengths[tiles] = 0
        if how == "glass":
            offsets[tiles], lengths[tiles] = file.filehandle.seek(0, os.SEEK_END), len(glass)
            file.filehandle.write(glass)
        page.tags["TileOffsets"].overwrite(offsets.tolist())
        page.tags["TileByteCounts"].overwrite(lengths.tolist())


def pages_of(file):
    return [page.aspage() for page in (*file.pages, *(file.pages.first.pages or ()))]


def lose_a_run_of_tiles(path, rng):
    with tifffile.TiffFile(path) as file:
        counts = [len(page.dataoffsets) for page in pages_of(file)]
    level = rng.integers(len(counts))
    # Nothing could tell a tile of glass from a real one in a slide of one level.
    how = rng.choice(["left-out", "zeros", "glass"][: 2 if len(counts) == 1 else 3])
    lose_tiles(path, level, list(run_in(counts[level], rng)), how)


def lose_a_run_of_bytes(path, rng):
    content = bytearray(path.read_bytes())
    run = run_in(len(content), rng)
    content[run.start : run.stop] = bytes(len(run))
    path.write_bytes(content)


def run_in(count, rng):
    """Most take in the lesion, which lies a little after the middle."""
    start = rng.integers(count * 0.6 + 1) % count
    return range(start, rng.integers(start, count) + 1)


def is_sound(row):
    return row.status == "ok" and row.verdict == "lesion" and row.largest_mm > 0.2


@pytest.mark.slow
@pytest.mark.parametrize("name", TIFFS | OTHERS)
def test_no_one_loss_leaves_a_slide_ok_without_its_lesion(bundle, tmp_path, name):
    whole = tmp_path / "slides" / "whole"
    whole.mkdir(parents=True)
    (TIFFS | OTHERS)[name](whole / name)
    files = sorted(whole.iterdir())
    losses = []
    for file in files:
        losses += [(file, os.unlink), (file, partial(os.truncate, length=0))]
    for seed in range(SEEDS):
        rng = np.random.default_rng([seed, *name.encode()])
        losses.append((files[rng.integers(len(files))], partial(lose_a_run_of_bytes, rng=rng)))
        if name in TIFFS:
            losses.append((files[0], partial(lose_a_run_of_tiles, rng=rng)))
        if name == "zeiss.czi":
            losses.append((files[0], partial(write_zeiss, planes=[PIXELS], without=run_in(17, rng))))
    for number, (spoiled, lose) in enumerate(losses):
        folder = whole.with_name(f"loss-{number}")
        folder.mkdir()
        for file in files:
            (folder / file.name).write_bytes(file.read_bytes())
        lose(folder / spoiled.name)

    rows = scan_slides(bundle, [whole.parent], tmp_path / "out")
    assert [is_sound(row) for row in rows if f"{os.sep}whole{os.sep}" in row.source] == [True]
    assert [row.source for row in rows if row.status == "ok" and not is_sound(row)] == []
    assert any(row.status != "ok" for row in rows)


def test_what_one_level_lacks_another_shows(bundle, tmp_path):
    slides = tmp_path / "slides"
    for how in ("left-out", "glass"):
        lose_tiles(write_slide(slides / f"fine-{how}.tif", PIXELS, compression="jpeg"), 0, list(LESION_TILES), how)
        lose_tiles(write_slide(slides / f"coarse-{how}.tif", PIXELS, compression="jpeg"), 2, [0], how)
    rows = {row.slide: row for row in scan_slides(bundle, [slides], tmp_path / "out")}
    for how in ("left-out", "glass"):
        assert is_sound(rows[f"coarse-{how}"])
        row = rows[f"fine-{how}"]
        assert (row.status, row.verdict) == ("partial", "incomplete") and "blank or corrupt" in row.reason
        # The tiles held 0.19 mm2 of tissue, and each window that touches them is missed too.
        assert 0.19 < row.missed_mm2 < 0.35


def test_gaps_with_nothing_to_compare_are_in_doubt_unless_glass_surrounds_them(bundle, tmp_path):
    slides = tmp_path / "slides"
    write_dicom_parts(slides / "last-part-lost", PIXELS, frames=8, factors=[1])[-1].unlink()
    write_dicom_file(slides / "cut-off.dcm", PIXELS, 0.972, tiles=range(8))
    wide = np.pad(PIXELS, ((0, TILE), (0, 0), (0, 0)), constant_values=GLASS)
    write_dicom_file(slides / "glass-left-out.dcm", wide, 0.972, tiles=range(16))
    rows = {row.slide: row for row in scan_slides(bundle, [slides], tmp_path / "out")}
    assert is_sound(rows.pop("glass-left-out")) and len(rows) == 2
    for row in rows.values():
        assert (row.status, row.verdict) == ("partial", "incomplete") and "no other level shows" in row.reason


@pytest.mark.slow
def test_the_sample_files_give_their_lesion_unless_they_have_lost_a_part(real_data, tmp_path):
    kinds = ("dicom-part-lost", "dicom-level-in-two-files", "dicom-no-image-type", "focal-planes", "sound-but-unread")
    folders = [real_data / "cases" / kind for kind in kinds]
    if not all(folder.exists() for folder in folders):
        pytest.skip("the test data has no sample files")
    rows = scan_slides("pcam-small", folders, tmp_path)
    assert len(rows) == 15
    for row in rows:
        if "dicom-part-lost" in row.source:
            assert row.status == "partial" and row.verdict != "clear", row.source
        else:
            # The two CZI files are smaller than the lesion.
            assert row.status == "ok" and (is_sound(row) or row.source.endswith(".czi")), row.source
            assert any("sharpest" in warning for warning in row.warnings) == ("planes" in row.source), row.source
