"""Pyramidal slides with patches at known places, and annotations of them."""

import io
import json
from functools import cache

import numpy as np
import tifffile
from PIL import Image, ImageFilter
from shapely.geometry import shape

from sentinode.data.synthetic import draw_patch

SPACING_UM, SIDE, GLASS, TILE = 0.972, 96, 243, 256


def mosaic(plan, normal, tumour=None):
    """Pixels at 0.972 um for a [rows,columns] plan, where 0 is glass, 1 a normal patch and 2 a tumour patch."""
    plan = np.asarray(plan)
    cells = np.full((*plan.shape, SIDE, SIDE, 3), GLASS, np.uint8)
    for kind, patches in ((1, normal), (2, tumour)):
        count = (plan == kind).sum()
        if count:
            cells[plan == kind] = patches[np.arange(count) % len(patches)]
    return cells.transpose(0, 2, 1, 3, 4).reshape(len(plan) * SIDE, -1, 3)


def write_slide(path, pixels, spacing_um=SPACING_UM, *, levels=3, recorded=True, compression=None):
    """A tiled TIFF of `pixels`, which are at 0.972 um, as a scanner of `spacing_um` (or x and y) saw them."""
    spacing = np.broadcast_to(spacing_um, 2)
    image, scale = Image.fromarray(pixels), SPACING_UM / spacing
    # Repeating pixels is what a pyramid's averaging undoes exactly.
    method = Image.Resampling.NEAREST if np.allclose(scale, scale.round()) else Image.Resampling.BICUBIC
    image = image.resize((image.size * scale).round().astype(int).tolist(), method)
    resolution = {"resolution": (1e4 / spacing).tolist(), "resolutionunit": "CENTIMETER"} if recorded else {}
    path.parent.mkdir(parents=True, exist_ok=True)
    with tifffile.TiffWriter(path) as file:
        for level in range(levels):
            write_level(file, level, image.size, _tiles(image, compression), compression, **resolution)
            image = image.reduce(4)
    return path


def write_leica(path, pixels, corner):
    """A Leica slide at 0.972 um, of which only `pixels` were scanned, with their top left at `corner`."""
    height, width, _ = pixels.shape
    x, y, across, down = (round(length * SPACING_UM * 1000) for length in (*corner, width, height))
    description = f"""<?xml version="1.0"?><scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">
    <collection sizeX="{2 * x + across}" sizeY="{2 * y + down}"><barcode>QQ==</barcode><image>
    <creationDate>2020-01-01</creationDate><device model="SCN400" version="1"/>
    <pixels sizeX="{width}" sizeY="{height}"><dimension sizeX="{width}" sizeY="{height}" r="0" ifd="0"/></pixels>
    <view sizeX="{across}" sizeY="{down}" offsetX="{x}" offsetY="{y}"/>
    <scanSettings><objectiveSettings><objective>10</objective></objectiveSettings><illuminationSettings>
    <numericalAperture>0.4</numericalAperture><illuminationSource>brightfield</illuminationSource>
    </illuminationSettings></scanSettings></image></collection></scn>"""
    resolution = {"resolution": (1e4 / SPACING_UM,) * 2, "resolutionunit": "CENTIMETER"}
    with tifffile.TiffWriter(path) as file:
        tiles = _tiles(Image.fromarray(pixels), None)
        write_level(file, 0, (width, height), tiles, None, description=description, **resolution)
    return path


def padded(pixels):
    """Filled out with glass to whole tiles."""
    height, width, _ = pixels.shape
    return np.pad(pixels, ((0, -height % TILE), (0, -width % TILE), (0, 0)), constant_values=GLASS)


def blurred(pixels, radius=2):
    return np.asarray(Image.fromarray(pixels).filter(ImageFilter.GaussianBlur(radius)))


def pyramid(pixels, factors):
    return [np.asarray(Image.fromarray(pixels).reduce(factor)) for factor in factors]


def write_ome(path, pixels, *, channels=None, factors=(1, 4), **options):
    """An OME-TIFF whose spacing is only in its XML. With `channels`, OME's account of them, each is a page."""
    metadata = {"PhysicalSizeX": SPACING_UM, "PhysicalSizeY": SPACING_UM, "axes": "YXS"}
    options = {"tile": (TILE, TILE), "photometric": "rgb"} | options
    levels = [pixels[::factor, ::factor] for factor in factors]
    if channels is not None:
        metadata |= {"axes": "CYX", "Channel": channels}
        options["photometric"] = "minisblack"
        levels = [level.transpose(2, 0, 1) for level in levels]
    with tifffile.TiffWriter(path, ome=True) as file:
        file.write(levels[0], metadata=metadata, subifds=len(levels) - 1, **options)
        for level in levels[1:]:
            file.write(level, subfiletype=1, **options)
    return path


def write_philips(path, pixels, factors=(1, 4, 16), rounding=1):
    """A Philips TIFF at 0.972 um. Its levels are padded, and only its XML has their scales, off by `rounding`."""

    def spacing(factor):
        side = f"&quot;{SPACING_UM * factor / 1000:.9g}&quot;"
        return f'<Attribute Name="DICOM_PIXEL_SPACING" PMSVR="IDoubleArray">{side} {side}</Attribute>'

    levels = "".join(
        f'<DataObject ObjectType="PixelDataRepresentation">{spacing(n * rounding)}</DataObject>' for n in factors
    )
    description = f"""<?xml version="1.0" encoding="UTF-8" ?><DataObject ObjectType="DPUfsImport">
    <Attribute Name="PIM_DP_SCANNED_IMAGES"><Array><DataObject ObjectType="DPScannedImage">
    <Attribute Name="PIM_DP_IMAGE_TYPE">WSI</Attribute>{spacing(1)}
    <Attribute Name="PIIM_PIXEL_DATA_REPRESENTATION_SEQUENCE"><Array>{levels}</Array></Attribute>
    </DataObject></Array></Attribute></DataObject>"""
    with tifffile.TiffWriter(path) as file:
        for number, level in enumerate(pyramid(pixels, factors)):
            image = Image.fromarray(padded(level))
            tags = {"software": "Philips DP v1.0", "description": None if number else description}
            write_level(file, number, image.size, _tiles(image, "jpeg"), "jpeg", **tags)
    return path


def write_dicom(folder, pixels, *, factors=(1, 4), names="{}.dcm", label=False, pad=False, **options):
    """A DICOM series at 0.972 um, as a list of files: the levels, and then any label. `names` gets their numbers."""
    from pydicom.uid import generate_uid

    series = {"SeriesInstanceUID": generate_uid(), "StudyInstanceUID": generate_uid()}
    series["FrameOfReferenceUID"] = generate_uid()
    files = []
    for factor, level in zip(factors, pyramid(pixels, factors), strict=True):
        path = folder / names.format(len(files))
        files.append(write_dicom_file(path, padded(level) if pad else level, SPACING_UM * factor, **series | options))
    if label:
        photograph, kind = np.zeros((TILE, TILE, 3), np.uint8), ["ORIGINAL", "PRIMARY", "LABEL", "NONE"]
        files.append(write_dicom_file(folder / names.format(len(files)), photograph, 50, ImageType=kind, **series))
    return files


def write_dicom_file(path, pixels, spacing_um, *, codec="jpeg", tiles=None, table=True, fragments=1, **tags):
    """One level. `tiles` are the numbers of those to store, each with its place; `tags` replace the usual ones."""
    import imagecodecs
    from pydicom import Dataset, FileMetaDataset, encaps, uid

    def item(**values):
        dataset = Dataset()
        dataset.update(values)
        return dataset

    def jpeg_2000(tile, mode):
        samples = np.asarray(Image.fromarray(tile).convert(mode))
        return imagecodecs.jpeg2k_encode(samples, codecformat="j2k", reversible=True, mct=False)

    syntax, colours, encode = {
        "jpeg": (uid.JPEGBaseline8Bit, "YBR_FULL_422", lambda tile: jpeg(Image.fromarray(tile))),
        "raw": (uid.ExplicitVRLittleEndian, "RGB", np.ndarray.tobytes),
        "jpeg-2000": (uid.JPEG2000Lossless, "RGB", lambda tile: jpeg_2000(tile, "RGB")),
        "jpeg-2000-ycbcr": (uid.JPEG2000, "YBR_ICT", lambda tile: jpeg_2000(tile, "YCbCr")),
        "jpeg-ls": (uid.JPEGLSLossless, "RGB", imagecodecs.jpegls_encode),
        "video": (uid.MPEG4HP41, "YBR_FULL_422", lambda tile: b"film"),
    }[codec]
    (height, width, _), whole, bits = pixels.shape, padded(pixels), pixels.itemsize * 8
    corners = [(x, y) for y in range(0, height, TILE) for x in range(0, width, TILE)]
    corners = corners if tiles is None else [corners[number] for number in tiles]
    frames = [encode(whole[y : y + TILE, x : x + TILE].copy()) for x, y in corners]
    measures = item(PixelSpacing=[f"{spacing_um / 1000:.8f}"] * 2, SliceThickness=0.001)
    dataset = item(
        SOPClassUID=uid.VLWholeSlideMicroscopyImageStorage,
        SOPInstanceUID=uid.generate_uid(),
        SeriesInstanceUID=uid.generate_uid(),
        Modality="SM",
        ImageType=["ORIGINAL", "PRIMARY", "VOLUME", "NONE"],
        DimensionOrganizationType="TILED_FULL" if tiles is None else "TILED_SPARSE",
        TotalPixelMatrixColumns=width,
        TotalPixelMatrixRows=height,
        TotalPixelMatrixFocalPlanes=1,
        Rows=TILE,
        Columns=TILE,
        NumberOfFrames=len(frames),
        SamplesPerPixel=3,
        PhotometricInterpretation=colours,
        PlanarConfiguration=0,
        BitsAllocated=bits,
        BitsStored=bits,
        HighBit=bits - 1,
        PixelRepresentation=0,
        SharedFunctionalGroupsSequence=[item(PixelMeasuresSequence=[measures])],
        PixelData=b"".join(frames) if codec == "raw" else encaps.encapsulate(frames, fragments, has_bot=table),
    )
    if tiles is not None:
        places = [
            item(ColumnPositionInTotalImagePixelMatrix=x + 1, RowPositionInTotalImagePixelMatrix=y + 1)
            for x, y in corners
        ]
        dataset.PerFrameFunctionalGroupsSequence = [item(PlanePositionSlideSequence=[place]) for place in places]
    dataset.update(tags)
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = syntax
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def stall(path, share):
    """Leave the file as a copy does that stopped after this share of it: at full length, with zeros at the end."""
    content = path.read_bytes()
    path.write_bytes(content[: int(len(content) * share)].ljust(len(content), b"\0"))
    return path


def jpeg(image):
    content = io.BytesIO()
    image.save(content, "JPEG", quality=90, subsampling=2)
    return content.getvalue()


def _tiles(image, compression):
    for top in range(0, image.height, TILE):
        for left in range(0, image.width, TILE):
            tile = image.crop((left, top, left + TILE, top + TILE))
            yield jpeg(tile) if compression == "jpeg" else np.asarray(tile)


def write_level(file, level, size, tiles, compression, **tags):
    """One level, from its tiles: arrays or, for `jpeg`, encoded ones."""
    if compression == "jpeg":
        tags |= {"photometric": "ycbcr", "subsampling": (2, 2)}
    dimensions = (size[1], size[0], 3)
    tags = {"photometric": "rgb", "subfiletype": int(level > 0), "metadata": None} | tags
    file.write(tiles, shape=dimensions, dtype=np.uint8, tile=(TILE, TILE), compression=compression, **tags)


def spoil_tile(path, level, column, row):
    """Overwrite one compressed tile with nonsense."""
    with tifffile.TiffFile(path) as file:
        page = file.pages[level]
        number = row * -(-page.imagewidth // TILE) + column
        offset, size = page.dataoffsets[number], page.databytecounts[number]
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(b"\xa5" * size)


def rectangle(left, top, right, bottom):
    return [(left, top), (right, top), (right, bottom), (left, bottom)]


def write_asap(path, *marks):
    """Each mark is a group's name and its points."""
    annotations = "".join(
        f'<Annotation Name="{number}" Type="Polygon" PartOfGroup="{group}"><Coordinates>\n'
        + "".join(f'<Coordinate Order="{order}" X="{x}" Y="{y}" />\n' for order, (x, y) in enumerate(points))
        + "</Coordinates></Annotation>\n"
        for number, (group, points) in enumerate(marks)
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        f'<?xml version="1.0"?>\n<ASAP_Annotations><Annotations>\n{annotations}</Annotations></ASAP_Annotations>\n'
    )
    return path


def write_qupath(path, *marks):
    """Each mark is a class's name, or None, and its points."""
    features = [
        {
            "type": "Feature",
            "geometry": {"type": "Polygon", "coordinates": [[*points, points[0]]]},
            "properties": {"objectType": "annotation"}
            | ({"classification": {"name": name, "color": [200, 0, 0]}} if name else {}),
        }
        for name, points in marks
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return path


@cache
def drawn_tissue():
    """Normal patches, and patches with tumour cells from edge to edge."""
    rng = np.random.default_rng(7)
    normal = np.stack([draw_patch(rng, False) for _ in range(37)])
    small = np.stack([draw_patch(rng, True, SIDE // 2, SIDE // 2) for _ in range(4 * 11)])
    return normal, small.reshape(-1, 2, 2, 48, 48, 3).transpose(0, 1, 3, 2, 4, 5).reshape(-1, SIDE, SIDE, 3)


def node(rows=8, columns=10, lesions=((2, 3, 3, 4),)):
    """Drawn tissue with a rim of glass. Each lesion is a row, a column, a height and a width, in patches."""
    plan = np.pad(np.ones((rows - 2, columns - 2), int), 1)
    for row, column, height, width in lesions:
        plan[row : row + height, column : column + width] = 2
    return mosaic(plan, *drawn_tissue())


def windows_of(folder):
    """[N,3]: x, y and probability."""
    return np.loadtxt(folder / "windows.csv", delimiter=",", skiprows=1, ndmin=2)


def outlines_of(folder):
    return [shape(each["geometry"]) for each in json.loads((folder / "lesions.geojson").read_text())["features"]]
