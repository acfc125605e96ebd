"""Each kind of slide file gives the pixels that were put in it, or a refusal that names the cause."""

import io
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import imagecodecs
import numpy as np
import openslide
import pytest
import tifffile
from PIL import Image, ImageCms

from sentinode.errors import InputError
from sentinode.progress import SILENT
from sentinode.slides.findings.tissue import Thumbnail
from sentinode.slides.reading.inputs import find_slides
from sentinode.slides.reading.plane import Plane
from sentinode.slides.reading.readers import tiles
from sentinode.slides.reading.readers.tiff import levels as tiff_levels
from sentinode.slides.reading.slide import Box, Slide
from tests.made_scanner_files import write_hamamatsu, write_ventana, write_zeiss
from tests.made_slides import (
    GLASS,
    SPACING_UM,
    TILE,
    blurred,
    node,
    padded,
    pyramid,
    spoil_tile,
    stall,
    write_dicom,
    write_dicom_file,
    write_leica,
    write_ome,
    write_philips,
    write_slide,
)

PIXELS = node(6, 7, ((2, 2, 2, 2),))
DEEP = PIXELS.astype(np.uint16) * 257
TILED = {"tile": (TILE, TILE)}


def read_all(path, spacing_um=SPACING_UM):
    with Slide(path, SPACING_UM) as slide:
        plane = Plane(slide, spacing_um)
        return plane.read(Box(0, 0, plane.width, plane.height))


def difference(first, second):
    assert first.shape == second.shape
    return np.abs(first.astype(int) - second).mean()


def tiff(path, pixels=PIXELS, **options):
    tifffile.imwrite(path, pixels, **{"photometric": "rgb", "metadata": None} | options)
    return path


def picture(path, suffix, mode="RGB", **options):
    path = path.with_suffix(suffix)
    Image.fromarray(PIXELS).convert(mode).save(path, **options)
    return path


def dicom(path, pixels=PIXELS, **options):
    return write_dicom_file(path.with_suffix(".dcm"), pixels, SPACING_UM, **options)


def aperio(path, compression, mode="RGB"):
    """As Aperio writes them: samples that only the TIFF's tags say are RGB or YCbCr, then a label."""
    samples = np.asarray(Image.fromarray(padded(PIXELS)).convert(mode))
    encoded = []
    for box in Box(0, 0, samples.shape[1], samples.shape[0]).tiles(TILE, TILE):
        tile = samples[box.slices].copy()
        if compression == "jpeg":
            # YCbCr in and out leaves the samples as they are. Cutting out the JFIF marker leaves them undeclared.
            content = imagecodecs.jpeg8_encode(tile, 95, colorspace="YCbCr", outcolorspace="YCbCr", subsampling="444")
            encoded.append(bytes(content[:2] + content[20:]))
        else:
            encoded.append(imagecodecs.jpeg2k_encode(tile, codecformat="j2k", reversible=True, mct=False))
    description = f"Aperio Image Library v11\nscan|AppMag = 10|MPP = {SPACING_UM}"
    options = {"photometric": "rgb", "metadata": None, "compressionargs": {"outcolorspace": "rgb"}}
    with tifffile.TiffWriter(path) as file:
        layout = {"shape": PIXELS.shape, "dtype": np.uint8, "compression": compression, **TILED}
        file.write(iter(encoded), description=description, **layout, **options)
        file.write(np.zeros((90, 90, 3), np.uint8), description="Aperio\nlabel 90x90", subfiletype=1, metadata=None)
    return path


def palette_tiff(path):
    image = Image.fromarray(PIXELS).quantize(dither=Image.Dither.NONE)
    image.save(path)
    return path


LOSSLESS = {
    "tiles": partial(tiff, **TILED),
    "lzw-predictor": partial(tiff, compression="lzw", predictor=True, **TILED),
    "zstd-bigtiff": partial(tiff, compression="zstd", bigtiff=True, **TILED),
    "webp": partial(write_ome, compression="webp", compressionargs={"lossless": True}),
    "jpeg-2000": partial(write_ome, compression="jpeg2000", compressionargs={"reversible": True}),
    "planes": lambda path, pixels: tiff(path, pixels.transpose(2, 0, 1), planarconfig="separate", **TILED),
    "planes-in-strips": lambda path, pixels: tiff(path, pixels.transpose(2, 0, 1), planarconfig="separate"),
    "one-strip": tiff,
    "odd-strips": partial(tiff, rowsperstrip=7, compression="zlib"),
    "tall-strips": partial(tiff, rowsperstrip=301, compression="zlib"),
    "16-bit": lambda path, _: tiff(path, DEEP, **TILED),
    "16-bit-big-endian-strips": lambda path, _: tiff(path, DEEP & 0xFF00, byteorder=">", rowsperstrip=50),
    "page-per-colour": partial(write_ome, channels={}),
    "blue-page-first": lambda path, pixels: write_ome(path, pixels[..., ::-1], channels={"Name": ["B", "G", "R"]}),
    "coded-colours": lambda path, pixels: write_ome(
        path, pixels[..., [1, 2, 0]], channels={"Color": [16711935, 65535, -16776961]}
    ),
    "imagej": lambda path, pixels: tiff(
        path, pixels.transpose(2, 0, 1), imagej=True, photometric="minisblack", metadata={"axes": "CYX"}
    ),
    "png": lambda path, _: picture(path, ".png"),
    "opaque-png": lambda path, _: picture(path, ".png", "RGBA"),
    "bmp": lambda path, _: picture(path, ".bmp"),
    "dicom-raw": partial(dicom, codec="raw"),
    "dicom-16-bit": lambda path, _: dicom(path, DEEP, codec="raw"),
    "dicom-jpeg-ls": partial(dicom, codec="jpeg-ls"),
    "dicom-no-table": partial(dicom, codec="jpeg-2000", table=False),
    "dicom-fragments": partial(dicom, codec="jpeg-2000", fragments=3),
    "dicom-fragments-no-table": partial(dicom, codec="jpeg-2000", table=False, fragments=2),
    "dicom-rgb-called-ycbcr": partial(dicom, codec="jpeg-2000", PhotometricInterpretation="YBR_ICT"),
    "czi-jpeg-xr": lambda path, pixels: write_zeiss(path, [pixels], factors=[1]),
    "czi": lambda path, pixels: write_zeiss(path, [pixels], factors=[1], compression=None),
    "ndpi-jpeg-xr": lambda path, pixels: write_hamamatsu(path.with_suffix(".ndpi"), [pixels], jpeg_xr=True),
    "dicom-no-image-type": partial(dicom, codec="raw", ImageType=None),
}
LOSSY = {
    "jpeg": lambda path: picture(path, ".jpg", quality=95, subsampling=0),
    "jpeg-strips": lambda path: picture(path, ".tif", compression="jpeg", quality=95),
    "palette": palette_tiff,
    "ndpi-half-chroma": lambda path: write_hamamatsu(path.with_suffix(".ndpi"), [PIXELS], blocks=6, subsampling=2),
    "jpeg-page-per-colour": lambda path: write_ome(path, PIXELS, channels={}, compression="jpeg"),
    "rgb-called-ycbcr": lambda path: write_ome(path, PIXELS, compression=33003),
    "undeclared-ycbcr-jpeg": lambda path: aperio(path, "jpeg", "YCbCr"),
    "dicom-undeclared-ycbcr": partial(dicom, codec="jpeg-2000-ycbcr"),
    "dicom-ycbcr-called-rgb": partial(dicom, codec="jpeg-2000-ycbcr", PhotometricInterpretation="RGB"),
}


@pytest.mark.parametrize("kind", LOSSLESS)
def test_a_lossless_file_gives_its_pixels_at_full_and_at_half_size(tmp_path, kind):
    path = LOSSLESS[kind](tmp_path / "a.tif", PIXELS)
    for factor, expected in zip((1, 2), pyramid(PIXELS, (1, 2)), strict=True):
        pixels, holes = read_all(path, SPACING_UM * factor)
        assert not holes
        np.testing.assert_array_equal(pixels, expected)


@pytest.mark.parametrize("kind", LOSSY)
def test_a_lossy_file_gives_its_colours(tmp_path, kind):
    pixels, holes = read_all(LOSSY[kind](tmp_path / "a.tif"))
    assert not holes and difference(pixels, PIXELS) < 4


@pytest.mark.parametrize(
    "write",
    [
        lambda path: write_slide(path, PIXELS[:571, :669], compression="jpeg"),
        lambda path: write_slide(path, PIXELS, (0.9, 1.0), compression="zlib"),
        lambda path: aperio(path, "jpeg"),
        lambda path: aperio(path, 33005),
        lambda path: aperio(path, 33003, "YCbCr"),
        lambda path: write_philips(path, padded(PIXELS)),
        lambda path: write_dicom(path.parent, PIXELS)[1],
        lambda path: write_dicom(path.parent, PIXELS, codec="raw")[0],
        lambda path: dicom(path, tiles=[7, 0, 4]),
    ],
)
def test_levels_and_pixels_are_openslides(tmp_path, write):
    path = write(tmp_path / "a.tif")
    with Slide(path) as slide, openslide.OpenSlide(path) as theirs:
        assert slide.sizes == theirs.level_dimensions
        assert slide.downsamples == pytest.approx(theirs.level_downsamples)
        assert slide.spacing_um == pytest.approx([float(theirs.properties[f"openslide.mpp-{axis}"]) for axis in "xy"])
        for number, level in enumerate(slide.levels):
            region = theirs.read_region((0, 0), number, level.size)
            expected = np.asarray(Image.alpha_composite(Image.new("RGBA", level.size, "white"), region))[..., :3]
            pixels, holes = level.read(Box(0, 0, *level.size), 1)
            assert not holes and np.abs(pixels.astype(int) - expected).max() <= 1


@pytest.mark.parametrize("spacing_um", [0.243, 0.25, 0.46, 0.486, 0.5])
def test_decoding_at_reduced_scale_agrees_with_shrinking_openslides_pixels(tmp_path, spacing_um):
    path = write_slide(tmp_path / "a.tif", PIXELS[96:400, 96:400], spacing_um, levels=1, compression="jpeg")
    pixels, _ = read_all(path)
    height, width, _ = pixels.shape
    with openslide.OpenSlide(path) as theirs:
        whole = theirs.read_region((0, 0), 0, theirs.dimensions).convert("RGB")
    scale = SPACING_UM / spacing_um
    covered = (0, 0, min(whole.width, width * scale), min(whole.height, height * scale))
    method, limit = (Image.Resampling.BOX, 1) if scale == round(scale) else (Image.Resampling.HAMMING, 1.8)
    assert difference(pixels, np.asarray(whole.resize((width, height), method, covered))) < limit


def padded_tiff(path, pixels, *, own_spacing):
    with tifffile.TiffWriter(path) as file:
        for factor, level in zip((1, 4, 16), pyramid(pixels, (1, 4, 16)), strict=True):
            resolution = (1e4 / SPACING_UM / (factor if own_spacing else 1),) * 2
            tags = {"resolution": resolution, "resolutionunit": "CENTIMETER", "subfiletype": int(factor > 1)}
            file.write(padded(level), compression="zstd", metadata=None, **tags, **TILED)
    return path


@pytest.mark.parametrize("shape", [(2560, 2560), (2048, 2048), (1400, 4700)])
@pytest.mark.parametrize(
    "write",
    [
        lambda path, pixels: write_dicom(path.parent, pixels, factors=(1, 4, 16), pad=True)[2],
        partial(padded_tiff, own_spacing=True),
        partial(padded_tiff, own_spacing=False),
        write_philips,
    ],
)
def test_tissue_is_found_in_its_place_when_levels_are_padded(tmp_path, write, shape):
    pixels = np.full((*shape, 3), GLASS, np.uint8)
    pixels[-400:-100, -400:-100] = PIXELS[100:400, 100:400]
    with Slide(write(tmp_path / "a.tif", pixels)) as slide:
        assert set(slide.downsamples) <= {1, 4, 16}
        thumbnail = Thumbnail(Plane(slide, SPACING_UM), 1, SILENT)
    centre = thumbnail.plane.to_level0(np.argwhere(thumbnail.tissue).mean(axis=0)[::-1] + 0.5)
    np.testing.assert_allclose(centre, np.subtract(shape[::-1], 250), atol=16)


def two_regions(path, **options):
    with tifffile.TiffWriter(path, **options) as file:
        for pixels in (PIXELS, PIXELS[:500, :300]):
            file.write(pixels, metadata={"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5} if options else None, **TILED)
    return path


def with_compression(path, scheme):
    with tifffile.TiffFile(tiff(path, **TILED), mode="r+b") as file:
        file.pages.first.tags["Compression"].overwrite(scheme)
    return path


def written(path, content):
    path.write_bytes(content)
    return path


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda path: tiff(path, DEEP >> 4, **TILED), "12-bit values in a 16-bit"),
        (lambda path: write_ome(path, DEEP >> 2, channels={}), "14-bit values in a 16-bit"),
        (lambda path: dicom(path, DEEP >> 4, codec="raw"), "12-bit values in a 16-bit"),
        (lambda path: dicom(path, DEEP >> 4, codec="raw", BitsStored=12), "12-bit values in a 16-bit"),
        (lambda path: tiff(path, PIXELS[..., 0], photometric="minisblack", **TILED), "is grey"),
        (lambda path: tiff(path, PIXELS.transpose(2, 0, 1), photometric="minisblack", **TILED), "is grey"),
        (lambda path: picture(path, ".png", "L"), "is grey"),
        (lambda path: dicom(path, SamplesPerPixel=1), "is grey"),
        (lambda path: picture(path, ".tif", "CMYK"), "CMYK"),
        (lambda path: tiff(path, PIXELS.astype(np.float32), **TILED), "floating-point"),
        (lambda path: write_ome(path, PIXELS, channels={"Name": ["DAPI", "FITC", "Cy5"]}), "fluorescence"),
        (lambda path: write_ome(path, PIXELS[..., [0, 1, 2, 0, 1]], channels={}), "5 channels"),
        (lambda path: write_ome(path, 255 - PIXELS.clip(200), channels={}), "fluorescence"),
        (lambda path: with_compression(path, 34661), "JBIG.*Convert"),
        (lambda path: with_compression(path, 6), "old-style JPEG.*Convert"),
        (partial(dicom, codec="video"), "MPEG-4.*Convert"),
        (lambda path: written(path.with_suffix(".isyntax"), b"<DataObject"), "iSyntax.*Convert"),
        (two_regions, "2 separate images"),
        (partial(two_regions, ome=True), "2 separate images"),
        (partial(dicom, ImageType=["ORIGINAL", "PRIMARY", "LABEL", "NONE"]), "label"),
        (partial(dicom, SOPClassUID="1.2.840.10008.5.1.4.1.1.2", Modality="CT"), "not a whole-slide"),
        (lambda path: tiff(path, None, shape=(12_000, 12_000, 3), dtype="u1", tile=(12_000, 12_000)), "limit"),
        (lambda path: path, "does not exist"),
        (lambda path: written(path, b""), "is empty"),
    ],
)
def test_a_sound_file_that_cannot_be_scanned_is_refused_with_its_cause(tmp_path, write, cause):
    with pytest.raises(InputError, match=cause) as refusal, Slide(write(tmp_path / "a.tif"), SPACING_UM) as slide:
        Thumbnail(Plane(slide, SPACING_UM), 1, SILENT)
    assert "damaged" not in str(refusal.value)


STORED = {
    "tiles": partial(tiff, **TILED),
    "strips": tiff,
    "pyramid": lambda path: write_slide(path, PIXELS),
    "jpeg-tiles": lambda path: write_slide(path, PIXELS, compression="jpeg"),
    "jpeg-2000": lambda path: write_ome(path, PIXELS, compression="jpeg2000"),
    "lzw": partial(tiff, compression="lzw", **TILED),
    "dicom-raw": partial(dicom, codec="raw"),
    "dicom-jpeg": dicom,
    "dicom-jpeg-2000": partial(dicom, codec="jpeg-2000", table=False),
    "leica": lambda path: write_leica(path, PIXELS, (9, 9)),
    "ndpi": lambda path: write_hamamatsu(path.with_suffix(".ndpi"), [padded(PIXELS)]),
    "ventana": lambda path: write_ventana(path, PIXELS),
    "czi": lambda path: write_zeiss(path, [PIXELS]),
    "jpeg": lambda path: picture(path, ".jpg"),
    "png": lambda path: picture(path, ".png"),
    "bmp": lambda path: picture(path, ".bmp"),
}


@pytest.mark.parametrize("kind", STORED)
@pytest.mark.parametrize("spoil", [stall, lambda path, share: os.truncate(path, int(path.stat().st_size * share))])
def test_a_copy_that_stalled_or_was_cut_short_is_refused_or_has_holes(tmp_path, kind, spoil):
    path = STORED[kind](tmp_path / "a.tif")
    whole, holes = read_all(path)
    assert not holes
    for share in (0.5, 0.0003):
        spoil(path, share)
        try:
            pixels, holes = read_all(path)
        except InputError as error:
            assert "Copy" in str(error)
            continue
        for hole in holes:
            pixels[hole.slices] = whole[hole.slices]
        assert holes and difference(pixels, whole) == 0


def spoiled_dicom(path):
    content = dicom(path).read_bytes()
    frames = content.split(b"\xff\xd8\xff")
    frames[5] = b"\xa5" * len(frames[5][:-8]) + frames[5][-8:]
    return written(path.with_suffix(".dcm"), b"\xff\xd8\xff".join(frames))


def spoiled_tiff(path, compression):
    spoil_tile(tiff(path, compression=compression, **TILED), 0, 1, 1)
    return path


@pytest.mark.parametrize(
    "write",
    [spoiled_dicom, *(partial(spoiled_tiff, compression=name) for name in ("jpeg", "zlib", "jpeg2000", "webp"))],
)
def test_a_corrupt_tile_is_one_hole(tmp_path, write):
    path = write(tmp_path / "a.tif")
    pixels, holes = read_all(path)
    assert holes == [Box(TILE, TILE, TILE, TILE)]
    pixels[holes[0].slices] = PIXELS[holes[0].slices]
    assert difference(pixels, PIXELS) < 4
    assert read_all(path, SPACING_UM * 2)[1] == [Box(*(TILE // 2,) * 4)]


@pytest.mark.filterwarnings("ignore")
def test_a_damaged_header_is_refused_and_never_a_traceback(tmp_path):
    rng, small = np.random.default_rng(0), PIXELS[:300, :300]
    paths = [
        write_slide(tmp_path / "a.tif", small, compression="jpeg"),
        write_ome(tmp_path / "b.tif", small, channels={}, compression="zlib"),
        dicom(tmp_path / "c.dcm", small),
    ]
    refused = 0
    for path in paths:
        sound = np.frombuffer(path.read_bytes(), np.uint8)
        for _ in range(40):
            content = sound.copy()
            content[rng.integers(0, 800, 3)] = rng.integers(0, 256, 3)
            path.write_bytes(content.tobytes())
            try:
                with Slide(path, SPACING_UM) as slide:
                    Plane(slide, SPACING_UM).read(Box(0, 0, 64, 64))
            except InputError:
                refused += 1
    assert refused > 10


def test_a_dicom_level_may_be_spread_over_files_and_hold_several_focal_planes(tmp_path):
    planes = np.concatenate([padded(blurred(PIXELS)), padded(PIXELS), padded(blurred(PIXELS))])
    shared = {"TotalPixelMatrixRows": 576, "TotalPixelMatrixColumns": 672, "TotalPixelMatrixFocalPlanes": 3}
    shared |= {"SeriesInstanceUID": "1.2", "ConcatenationUID": "1.3", "codec": "raw"}
    first = dicom(tmp_path / "a", planes[: 4 * TILE], ConcatenationFrameOffsetNumber=0, **shared)
    second = dicom(tmp_path / "b", planes[4 * TILE :], ConcatenationFrameOffsetNumber=12, **shared)
    np.testing.assert_array_equal(read_all(second)[0], PIXELS)
    with Slide(first) as slide:
        assert "3 focal planes" in str(slide.warnings[0])
    second.unlink()
    assert min(hole.y for hole in read_all(first)[1]) == TILE
    with Slide(first) as slide:
        assert "Only 2 of its 3 focal planes" in str(slide.warnings[0])


def test_a_dicom_slide_says_whose_it_is(tmp_path):
    dicom(tmp_path / "a", AccessionNumber="0042", ContainerIdentifier="S27-1 A1", PatientID="")
    tiff(tmp_path / "b.tif", **TILED)
    in_dicom, in_tiff = find_slides(tmp_path)
    assert in_tiff.identifiers == (None, None, None)
    with Slide(in_dicom.path) as slide:
        assert slide.identifiers == in_dicom.identifiers == ("0042", "S27-1 A1", None)


def test_labels_are_never_levels(tmp_path):
    *_, label = write_dicom(tmp_path, PIXELS, label=True)
    with Slide(label) as slide:
        assert slide.sizes == ((672, 576), (168, 144))
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as file:
        for name, pixels in (("macro image", PIXELS.repeat(2, 0)), ("scan", PIXELS), ("label", PIXELS[::2, ::2])):
            file.write(pixels, metadata={"Name": name}, **TILED)
    with Slide(tmp_path / "a.ome.tif", SPACING_UM) as slide:
        assert slide.sizes == ((672, 576),)


def test_a_given_spacing_fills_in_and_overrides_only_when_forced(tmp_path):
    in_nanometres = {"PhysicalSizeX": 500, "PhysicalSizeXUnit": "nm", "PhysicalSizeY": 0.6}
    recorded = tiff(tmp_path / "a.ome.tif", metadata=in_nanometres, resolution=(72, 72), **TILED)
    with Slide(recorded, 0.25) as slide:
        assert (slide.spacing_um, slide.warnings) == ((0.5, 0.6), ())
    with Slide(recorded, 0.25, force_spacing=True) as slide:
        assert slide.spacing_um == (0.25, 0.25) and "records 0.5 µm" in str(slide.warnings[0])
    for dots_per_inch in (72, 600):
        printed = tiff(tmp_path / "b.tif", resolution=(dots_per_inch,) * 2, resolutionunit="INCH")
        with pytest.raises(InputError, match=r"no scanner's.*`spacing_um=`"):
            Slide(printed)
        with Slide(printed, 0.25) as slide:
            assert (slide.spacing_um, slide.warnings) == ((0.25, 0.25), ())


def test_a_wide_gamut_profile_is_applied_and_srgb_is_left_alone(tmp_path):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB"))
    wide = imagecodecs.cms_profile("adobergb")
    stored = imagecodecs.cms_transform(PIXELS, srgb.tobytes(), wide, colorspace="rgb", outcolorspace="rgb")
    assert difference(stored, PIXELS) > 2
    assert difference(read_all(tiff(tmp_path / "a.tif", stored, iccprofile=wide, **TILED))[0], PIXELS) < 0.5
    every_kind = np.random.default_rng(0).integers(0, 256, (300, 301, 3), np.uint8)
    every_kind[0, :2] = [[0], [255]]
    by_lcms = ImageCms.profileToProfile(Image.fromarray(every_kind), io.BytesIO(wide), srgb)
    for _ in ("worked out", "looked up"):
        np.testing.assert_array_equal(read_all(tiff(tmp_path / "c.tif", every_kind, iccprofile=wide))[0], by_lcms)
    for profile in (srgb.tobytes(), b"no profile"):
        assert difference(read_all(tiff(tmp_path / "b.tif", iccprofile=profile, **TILED))[0], PIXELS) == 0


def test_threads_that_read_overlapping_regions_decode_each_tile_once_in_bounded_memory(tmp_path, monkeypatch):
    decoded, decode = [], tiff_levels.decode_jpeg

    def counting(content, reduction, **options):
        decoded.append(reduction)
        return decode(content, reduction, **options)

    monkeypatch.setattr(tiff_levels, "decode_jpeg", counting)
    boxes = [Box(x, y, 160, 160) for y in range(0, 400, 128) for x in range(0, 512, 128)]
    with Slide(write_slide(tmp_path / "a.tif", PIXELS, 0.486, compression="jpeg")) as slide:
        plane = Plane(slide, SPACING_UM)
        with ThreadPoolExecutor(4) as pool:
            regions = list(pool.map(plane.read, boxes))
        assert decoded == [2] * 25
        whole, _ = plane.read(Box(0, 0, plane.width, plane.height))
        assert all((pixels == whole[box.slices]).all() for (pixels, _), box in zip(regions, boxes, strict=True))
    monkeypatch.setattr(tiles, "CACHE_BYTES", 10 * 128 * 128 * 3)
    with Slide(tmp_path / "a.tif") as slide:
        decoded.clear()
        for _ in range(2):
            Plane(slide, SPACING_UM).read(Box(0, 0, 672, 576))
        assert len(decoded) == 2 * 30


def test_a_tiff_imports_no_other_formats_library(tmp_path):
    program = (
        "import sys, pathlib; from sentinode.slides.reading import inputs, slide;"
        "slide.Slide(inputs.find_slides(sys.argv[1])[0].path); print({'openslide', 'pydicom'} & set(sys.modules))"
    )
    write_slide(tmp_path / "a.tif", PIXELS, compression="jpeg")
    assert subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True) == "set()\n"


def test_a_name_that_is_not_utf_8_is_read(tmp_path):
    tiff(tmp_path / os.fsdecode(b"n\xf6de.tif"), **TILED)
    [slide] = find_slides(tmp_path)
    np.testing.assert_array_equal(read_all(slide.path)[0], PIXELS)


@pytest.mark.parametrize("name", ["CMU-1-Small-Region.svs", "TCGA-CR-7395-01A-01-TS1.svs", "sm_image.dcm"])
def test_real_files_give_openslides_pixels(real_data, name):
    path = real_data / "slides" / name
    if not path.exists():
        pytest.skip("the test data has no slides")
    with Slide(path, 0.5) as slide, openslide.OpenSlide(path) as theirs:
        width, height = slide.sizes[0]
        box = Box(width // 2, height // 2, min(600, width // 2), min(600, height // 2))
        expected = theirs.read_region(box[:2], 0, box[2:]).convert("RGB")
        np.testing.assert_array_equal(slide.levels[0].read(box, 1)[0], np.asarray(expected))
