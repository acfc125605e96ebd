"""Slides at 0.972 um in scanners' own formats. Each of `planes` is the pixels of a focal plane."""

import io
import struct

import imagecodecs
import numpy as np
import tifffile
from PIL import Image

from tests.made_slides import GLASS, SPACING_UM, TILE, _tiles, padded, pyramid, write_dicom_file, write_level

RESOLUTION = {"resolution": (1e4 / SPACING_UM,) * 2, "resolutionunit": "CENTIMETER"}


def write_page(file, pixels, level=0, **tags):
    image = Image.fromarray(pixels)
    write_level(file, level, image.size, _tiles(image, "jpeg"), "jpeg", **tags)


def write_aperio(path, planes, factors=(1, 4)):
    with tifffile.TiffWriter(path) as file:
        for depth, plane in enumerate(planes):
            for level in pyramid(plane, factors):
                write_page(file, level, description=f"Aperio GT450\nscan|MPP = {SPACING_UM}|OffsetZ = {depth}")
    return path


def write_trestle(path, pixels):
    with tifffile.TiffWriter(path) as file:
        for level in pyramid(pixels, (1, 4)):
            tags = {"software": "MedScan", "description": "OverlapsXY=0 0 0 0;Objective Power=10"}
            write_page(file, level, resolution=(SPACING_UM, SPACING_UM), **tags)
    return path


def restarted_jpeg(pixels, blocks, subsampling=0):
    content = io.BytesIO()
    Image.fromarray(pixels).save(content, "JPEG", quality=90, subsampling=subsampling, restart_marker_blocks=blocks)
    return content.getvalue()


def write_hamamatsu(path, planes, *, factors=(1, 4), jpeg_xr=False, listed=True, blocks=8, subsampling=0):
    """An NDPI file. With `listed`, each page says where its JPEG's restart intervals start."""
    content = bytearray(b"II*\0" + bytes(8))
    link = 4

    def stored(data):
        content.extend(data + bytes(len(data) % 2))
        return len(content) - len(data) - len(data) % 2

    def add_page(pixels, magnification, factor, depth):
        nonlocal link
        image = imagecodecs.jpegxr_encode(pixels) if jpeg_xr else restarted_jpeg(pixels, blocks, subsampling)
        height, width, _ = pixels.shape
        resolution = (5, "I", [round(1e7 / SPACING_UM / factor), 1000])
        tags = {256: (4, "I", [width]), 257: (4, "I", [height]), 258: (3, "H", [8, 8, 8])}
        tags |= {259: (3, "H", [22610 if jpeg_xr else 7]), 262: (3, "H", [2 if jpeg_xr else 6])}
        tags |= {271: (2, "B", b"Hamamatsu\0"), 273: (4, "I", [stored(image)]), 277: (3, "H", [3])}
        tags |= {278: (4, "I", [height]), 279: (4, "I", [len(image)]), 282: resolution, 283: resolution}
        tags |= {296: (3, "H", [3]), 65420: (4, "I", [1]), 65421: (11, "f", [magnification]), 65424: (9, "i", [depth])}
        if listed and not jpeg_xr:
            data = np.frombuffer(image, np.uint8)
            first = image.index(b"\xff\xda") + 14
            markers = np.flatnonzero((data[:-1] == 0xFF) & (data[1:] >> 3 == 0xD0 >> 3))
            tags[65426] = (4, "I", [first, *(markers[markers >= first] + 2).tolist()])
        entries = b""
        for code, (kind, letter, values) in tags.items():
            value = struct.pack(f"<{len(values)}{letter}", *values)
            value = value if len(value) <= 4 else struct.pack("<I", stored(value))
            entries += struct.pack("<HHI4s", code, kind, 1 if kind == 5 else len(values), value)
        start = stored(struct.pack("<H", len(tags)) + entries + bytes(8 + 4 * len(tags)))
        content[link : link + 8] = struct.pack("<Q", start)
        link = start + 2 + len(entries)

    for factor in factors:
        for depth, plane in enumerate(planes):
            add_page(*pyramid(plane, [factor]), 10 / factor, factor, 1000 * depth)
    add_page(np.zeros((128, 128, 3), np.uint8), -1, 50, 0)
    path.write_bytes(content)
    return path


def write_hamamatsu_vms(path, pixels, layers=1):
    """An index, the JPEGs of the left and the right half, and a map."""
    height, width, _ = pixels.shape
    images = {"ImageFile": pixels[:, : width // 2], "ImageFile(1,0)": pixels[:, width // 2 :]}
    images["MapFile"] = pyramid(pixels, [8])[0]
    lines = ["[Virtual Microscope Specimen]", f"NoLayers={layers}", "NoJpegColumns=2", "NoJpegRows=1"]
    for number, (key, image) in enumerate(images.items()):
        path.with_name(f"{path.stem}-{number}.jpg").write_bytes(restarted_jpeg(image, 8))
        lines.append(f"{key}={path.stem}-{number}.jpg")
    lines += [f"PhysicalWidth={width * 972}", f"PhysicalHeight={height * 972}", ""]
    path.write_text("\n".join(lines))
    return path


def write_leica_regions(path, regions, factors=(1, 4)):
    """An SCN file with a photograph of the glass. `regions` has the planes that were scanned at each corner."""
    glass = f'sizeX="{20_000 * 972}" sizeY="{20_000 * 972}"'
    settings = """<creationDate>2020-01-01</creationDate><device model="SCN400" version="1"/><scanSettings>
    <objectiveSettings><objective>10</objective></objectiveSettings><illuminationSettings>
    <numericalAperture>0.4</numericalAperture><illuminationSource>brightfield</illuminationSource>
    </illuminationSettings></scanSettings>"""
    pages = [np.zeros((TILE, TILE, 3), np.uint8)]
    images = f"""<image>{settings}<pixels><dimension sizeX="{TILE}" sizeY="{TILE}" r="0" ifd="0"/></pixels>
    <view {glass} offsetX="0" offsetY="0"/></image>"""
    for (x, y), planes in regions.items():
        height, width, _ = planes[0].shape
        listed = ""
        for depth, plane in enumerate(planes):
            for number, level in enumerate(pyramid(plane, factors)):
                size = f'sizeX="{level.shape[1]}" sizeY="{level.shape[0]}"'
                listed += f'<dimension {size} r="{number}" z="{depth}" ifd="{len(pages)}"/>'
                pages.append(level)
        view = f'sizeX="{width * 972}" sizeY="{height * 972}" offsetX="{x * 972}" offsetY="{y * 972}"'
        images += f"<image>{settings}<pixels>{listed}</pixels><view {view}/></image>"
    description = f"""<?xml version="1.0"?><scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">
    <collection {glass}>{images}</collection></scn>"""
    with tifffile.TiffWriter(path) as file:
        for number, page in enumerate(pages):
            write_page(file, page, description=None if number else description, **RESOLUTION)
    return path


def write_ventana(path, pixels, *, overlap=(0, 0), directions=("LEFT", "UP"), positions=((0, 0),)):
    """A BIF file with an area of `pixels` at each position. Each tile repeats `overlap` pixels of its neighbours."""
    across, down = TILE - overlap[0], TILE - overlap[1]
    rows, columns = -(-pixels.shape[0] // down), -(-pixels.shape[1] // across)
    pixels = np.pad(pixels, ((0, 2 * TILE), (0, 2 * TILE), (0, 0)), constant_values=GLASS)
    tiles = [
        [pixels[row * down :, column * across :][:TILE, :TILE] for column in range(columns)] for row in range(rows)
    ]
    stored = np.hstack([np.vstack([np.hstack(row) for row in tiles])] * len(positions))

    def number(row, column):
        """Tiles are numbered to and fro, from the bottom."""
        from_bottom = rows - 1 - row
        return from_bottom * columns + (columns - column if from_bottom % 2 else column + 1)

    joints = ""
    for row, column in np.ndindex(rows, columns):
        joint = f'<TileJointInfo Confidence="100" Tile1="{number(row, column)}" Tile2="{{}}" Direction="{{}}" '
        joint += 'OverlapX="{}" OverlapY="{}"/>'
        if column + 1 < columns:
            joints += joint.format(number(row, column + 1), directions[0], overlap[0], 0)
        if row:
            joints += joint.format(number(row - 1, column), directions[1], 0, overlap[1])
    layout = f'AOIScanned="1" Width="{TILE}" Height="{TILE}" NumRows="{rows}" NumCols="{columns}"'
    areas = "".join(f'<ImageInfo {layout} Pos-X="{x}" Pos-Y="{y}">{joints}</ImageInfo>' for x, y in positions)
    origins = "".join(f'<AOI{n} OriginX="{n * columns * TILE}" OriginY="0"/>' for n in range(len(positions)))
    joining = f"<EncodeInfo><SlideStitchInfo>{areas}</SlideStitchInfo><AoiOrigin>{origins}</AoiOrigin></EncodeInfo>"
    scanner = f'<Metadata><iScan Magnification="10" ScanRes="{SPACING_UM}"/></Metadata>'
    with tifffile.TiffWriter(path, bigtiff=True) as file:
        label = np.zeros((TILE, TILE, 3), np.uint8)
        write_page(file, label, description="Label_Image", extratags=[(700, 1, None, scanner.encode())])
        for level, image in enumerate(pyramid(stored, (1, 2, 4))):
            xml = [] if level else [(700, 1, None, joining.encode())]
            write_page(file, image, description=f"level={level} mag={10 / 2**level} quality=90", extratags=xml)
    return path


def write_zeiss(path, planes, *, compression="jpeg-xr", factors=(1, 4), scenes=((-5000, 3000),), without=()):
    """A CZI with a scene at each corner, in tiles that overlap. Those numbered in `without` are left out."""

    def segment(name, content):
        return struct.pack("<16sqq", name, len(content), len(content)) + content

    scheme, encode = {
        None: (0, lambda tile: tile[..., ::-1].tobytes()),
        "jpeg-xr": (4, lambda tile: imagecodecs.jpegxr_encode(np.ascontiguousarray(tile))),
    }[compression]
    tiles = []
    for scene, (left, top) in enumerate(scenes):
        for depth, plane in enumerate(planes):
            for factor, level in zip(factors, pyramid(plane, factors), strict=True):
                for y, x in np.ndindex(-(-level.shape[0] // TILE), -(-level.shape[1] // TILE)):
                    tile = level[y * TILE :, x * TILE :][: TILE + 16, : TILE + 16]
                    height, width, _ = tile.shape
                    axes = [(b"X", left + x * TILE * factor, width * factor, 0, width)]
                    axes += [(b"Y", top + y * TILE * factor, height * factor, 0, height)]
                    indices = {b"C": 0, b"S": scene, b"M": len(tiles)} | ({b"Z": depth} if len(planes) > 1 else {})
                    tiles.append((encode(tile), axes + [(axis, index, 1, 0, 1) for axis, index in indices.items()]))
    body, entries = bytearray(), []
    for number, (stored, axes) in enumerate(tiles):
        if number not in without:
            entry = struct.pack("<2siqiiB5xi", b"DV", 3, 544 + len(body), 0, scheme, 0, len(axes))
            entries.append(entry + b"".join(struct.pack("<4siifi", *axis) for axis in axes))
            header = struct.pack("<iiq", 0, 0, len(stored)) + entries[-1]
            body += segment(b"ZISRAWSUBBLOCK", header.ljust(256, b"\0") + stored)
    directory = segment(b"ZISRAWDIRECTORY", struct.pack("<i124x", len(entries)) + b"".join(entries))
    distances = "".join(f'<Distance Id="{axis}"><Value>{SPACING_UM}e-6</Value></Distance>' for axis in "XY")
    height, width = np.ptp(scenes, axis=0)[::-1] + planes[0].shape[:2]
    xml = f"""<ImageDocument><Metadata><Information><Image><SizeX>{width}</SizeX><SizeY>{height}</SizeY>
    <SizeS>{len(scenes)}</SizeS></Image></Information><Scaling><Items>{distances}</Items></Scaling></Metadata>
    </ImageDocument>"""
    metadata = segment(b"ZISRAWMETADATA", struct.pack("<ii248x", len(xml), 0) + xml.encode())
    places = (544 + len(body), 544 + len(body) + len(directory))
    header = struct.pack("<ii8x32siqqiq", 1, 0, b"x" * 32, 0, *places, 0, places[1] + len(metadata)).ljust(512, b"\0")
    attachments = segment(b"ZISRAWATTDIR", struct.pack("<i252x", 0))
    path.write_bytes(segment(b"ZISRAWFILE", header) + body + directory + metadata + attachments)
    return path


def write_dicom_parts(folder, pixels, *, factors=(1, 4), frames=5, concatenated=True, codec="jpeg", **tags):
    """A series of sparse levels, in files of so many frames, with no total recorded. Returns the files."""
    files = []
    for factor, level in zip(factors, pyramid(pixels, factors), strict=True):
        count = padded(level).size // (3 * TILE**2)
        for part, first in enumerate(range(0, count, frames), 1):
            own = {"SeriesInstanceUID": "1.2", "tiles": range(first, min(count, first + frames)), "codec": codec}
            if concatenated:
                own |= {"ConcatenationUID": f"1.3.{factor}", "InConcatenationNumber": part}
            path = folder / f"{len(files)}.dcm"
            files.append(write_dicom_file(path, level, SPACING_UM * factor, **own | tags))
    return files


def write_dicom_planes(folder, planes, *, sparse=False, counted=False):
    """A file for each plane, and a coarse level of the first. With `counted`, each says how many planes there are."""
    from pydicom import Dataset

    files = []
    for depth, plane in enumerate(planes):
        origin = Dataset()
        origin.ZOffsetInSlideCoordinateSystem = 2 * depth
        tags = {
            "TotalPixelMatrixOriginSequence": [origin],
            "TotalPixelMatrixFocalPlanes": len(planes) if counted else 1,
        }
        tiles = range(padded(plane).size // (3 * TILE**2)) if sparse else None
        # The names are not in the order of the depths.
        path = folder / f"{9 - depth}.dcm"
        files.append(write_dicom_file(path, plane, SPACING_UM, tiles=tiles, SeriesInstanceUID="1.2", **tags))
    [coarse] = pyramid(planes[0], [4])
    return [*files, write_dicom_file(folder / "0.dcm", coarse, 4 * SPACING_UM, SeriesInstanceUID="1.2")]
