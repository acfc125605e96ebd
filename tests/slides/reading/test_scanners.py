"""Scanners' own formats give what OpenSlide gives where it reads them, and the pixels that were put in where not."""

from functools import partial

import numpy as np
import openslide
import pytest
import tifffile
from PIL import Image

from sentinode.errors import InputError
from sentinode.slides.reading.plane import Plane
from sentinode.slides.reading.slide import Box, Slide
from tests.made_scanner_files import (
    RESOLUTION,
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
from tests.made_slides import SPACING_UM, TILE, blurred, node, padded, pyramid, write_philips
from tests.slides.reading.test_readers import difference, read_all

PIXELS = padded(node(5, 10, ((1, 2, 2, 2),)))
AS_OPENSLIDE_KNOWS = {"directions": ("RIGHT", "UP")}


def hamamatsu(path, planes=(PIXELS,), **options):
    return write_hamamatsu(path.with_suffix(".ndpi"), planes, **options)


@pytest.mark.parametrize(
    "write",
    [
        hamamatsu,
        partial(hamamatsu, listed=False, blocks=32),
        partial(hamamatsu, blocks=0),
        lambda path: write_leica_regions(path, {(400, 800): [PIXELS], (1600, 1000): [PIXELS[:400, :600]]}),
        lambda path: write_ventana(path, PIXELS, overlap=(24, 16), **AS_OPENSLIDE_KNOWS),
        lambda path: write_ventana(path, PIXELS, positions=((200, 40), (1400, 800)), **AS_OPENSLIDE_KNOWS),
        lambda path: write_zeiss(path, [PIXELS], compression=None, scenes=((-500, 40), (700, 200))),
        lambda path: write_trestle(path, PIXELS),
    ],
)
def test_places_and_pixels_are_openslides(tmp_path, write):
    path = write(tmp_path / "a.tif")
    with Slide(path) as slide, openslide.OpenSlide(path) as theirs:
        recorded = theirs.properties.get
        assert slide.sizes[0] == theirs.dimensions
        assert slide.bounds.corner == tuple(int(recorded(f"openslide.bounds-{axis}", 0)) for axis in "xy")
        assert slide.spacing_um == pytest.approx([SPACING_UM] * 2, rel=1e-4)
        for factor in (1, 2, 4):
            plane = Plane(slide, factor * SPACING_UM)
            pixels, holes = plane.read(Box(0, 0, plane.width, plane.height))
            level = theirs.get_best_level_for_downsample(factor)
            shrinking = round(factor / theirs.level_downsamples[level])
            region = theirs.read_region(slide.bounds.corner, level, (plane.width * shrinking, plane.height * shrinking))
            expected = Image.alpha_composite(Image.new("RGBA", region.size, "white"), region).convert("RGB")
            assert not holes and difference(pixels, np.asarray(expected.reduce(shrinking))) < (0.2, 1.5)[factor > 1]


@pytest.mark.parametrize("directions", [("LEFT", "UP"), ("LEFT", "DOWN")])
def test_ventanas_overlapping_tiles_are_joined_whatever_their_joints_are_called(tmp_path, directions):
    path = write_ventana(tmp_path / "a.bif", PIXELS, overlap=(24, 16), directions=directions)
    for factor, expected in zip((1, 4), pyramid(PIXELS, (1, 4)), strict=True):
        pixels, holes = read_all(path, factor * SPACING_UM)
        assert not holes and difference(pixels[: len(expected), : expected.shape[1]], expected) < 4


@pytest.mark.parametrize("compression", ["uncompressed:", "zstd0:", "zstd1:PreProcess=HiLoByteUnpack"])
@pytest.mark.parametrize("sample_type", [np.uint8, np.uint16])
def test_a_czi_from_zeisss_own_writer_gives_its_pixels(tmp_path, compression, sample_type):
    czi = pytest.importorskip("pylibCZIrw.czi")
    blue_first = (PIXELS[..., ::-1].astype(np.uint16) << (8 if sample_type == np.uint16 else 0)).astype(sample_type)
    with czi.create_czi(str(tmp_path / "a.czi"), compression_options=compression) as file:
        file.write(blue_first[:, :600].copy(), location=(-100, 7))
        file.write(blue_first[:, 500:].copy(), location=(400, 7))
        file.write_metadata(scale_x=0.972e-6, scale_y=0.972e-6)
    with Slide(tmp_path / "a.czi") as slide:
        assert slide.spacing_um == pytest.approx([SPACING_UM] * 2)
    np.testing.assert_array_equal(read_all(tmp_path / "a.czi")[0], PIXELS)


def test_a_czi_keeps_the_extent_of_its_lost_tiles_and_passes_over_a_level_that_lacks_most_of_its_own(tmp_path):
    # Level 0 has eight tiles, the next two, and the last one.
    with Slide(write_zeiss(tmp_path / "a.czi", [PIXELS], factors=(1, 2, 4), without=[8])) as slide:
        assert slide.downsamples == (1, 4)
    with Slide(write_zeiss(tmp_path / "a.czi", [PIXELS], without=range(4, 8))) as slide:
        assert slide.sizes[0] == (1024, 512)


def test_a_philips_slide_has_its_images_own_spacing(tmp_path):
    with Slide(write_philips(tmp_path / "a.tif", PIXELS, (1, 2), rounding=0.227273 / 0.226316)) as slide:
        assert slide.spacing_um == pytest.approx([SPACING_UM] * 2) and slide.downsamples == (1, 2)


@pytest.mark.parametrize("concatenated", [True, False])
def test_a_sparse_dicom_level_may_lie_in_several_files(tmp_path, concatenated):
    first, *_ = write_dicom_parts(tmp_path, PIXELS, frames=3, concatenated=concatenated, codec="raw")
    np.testing.assert_array_equal(read_all(first)[0], PIXELS)


def stack_in_tiff(path, planes, **options):
    tifffile.imwrite(path, np.stack(planes), photometric="rgb", **options)
    return path


STACKS = {
    "aperio": write_aperio,
    "depth-in-a-page": partial(stack_in_tiff, volumetric=True, tile=(1, TILE, TILE), metadata=None, **RESOLUTION),
    "ome": partial(stack_in_tiff, ome=True, tile=(TILE, TILE), metadata={"axes": "ZYXS"}),
    "hamamatsu": hamamatsu,
    "leica": lambda path, planes: write_leica_regions(path, {(400, 800): planes}),
    "zeiss": partial(write_zeiss, compression=None),
    "dicom": lambda path, planes: write_dicom_planes(path.parent, planes)[0],
    "dicom-counted": lambda path, planes: write_dicom_planes(path.parent, planes, counted=True)[0],
    "dicom-sparse": lambda path, planes: write_dicom_planes(path.parent, planes, sparse=True)[0],
}


@pytest.mark.parametrize(("number", "kind"), list(enumerate(STACKS)))
def test_the_sharpest_focal_plane_is_read_with_a_warning(tmp_path, number, kind):
    sharpest = number % 3
    noise = np.random.default_rng(0).normal(0, 3, PIXELS.shape)
    planes = [(blurred(PIXELS, abs(depth - sharpest)) + noise).clip(0, 255).astype(np.uint8) for depth in range(3)]
    path = STACKS[kind](tmp_path / "a.tif", planes)
    with Slide(path, SPACING_UM) as slide:
        [warning] = slide.warnings
    assert f"3 focal planes, and only the sharpest, number {sharpest + 1}," in str(warning)
    pixels, _ = read_all(path)
    assert np.argmin([difference(pixels, plane) for plane in planes]) == sharpest


@pytest.mark.parametrize(("factor", "causes"), [(2, ["focal_planes_missing"]), (4, [])])
def test_a_fine_level_with_more_planes_than_the_first_shows_that_one_is_missing(tmp_path, factor, causes):
    with Slide(write_aperio(tmp_path / "a.svs", [PIXELS], factors=(1, factor, factor))) as slide:
        assert [warning.code for warning in slide.warnings] == causes


def test_planes_that_openslide_cannot_reach_are_warned_of(tmp_path):
    with Slide(write_hamamatsu_vms(tmp_path / "a.vms", PIXELS, layers=3)) as slide:
        assert "3 focal planes, and only one was read. It may not be the sharpest" in str(slide.warnings[0])


def test_a_file_that_is_only_not_understood_is_not_called_damaged(tmp_path):
    unknown = write_ventana(tmp_path / "a.bif", PIXELS)
    unknown.write_bytes(unknown.read_bytes().replace(b"NumRows", b"NumROWS"))
    (tmp_path / "b.mrxs").write_bytes(b"of a later version")
    (tmp_path / "c.svs").write_bytes(b"of another maker")
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match="convert it") as refusal:
            Slide(path)
        assert "damaged" not in str(refusal.value)
