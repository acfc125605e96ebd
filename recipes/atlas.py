"""Regions of the Pathology Atlas, cut from its Deep Zoom tiles and saved as slides at PCam's spacing.

A table of regions has the columns `repo,image,spacing_um,x,y,width,height,label,content`, with places in pixels of the
whole image. Each repository is one case.
"""

import csv
import io
import math
import subprocess
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import tifffile
from PIL import Image

from sentinode.data.layouts import PCAM_SPACING_UM
from sentinode.errors import InputError
from sentinode.system.atomic import replacing


@dataclass(frozen=True)
class Region:
    """A region that has been cut."""

    path: Path
    case: str
    #: `normal`, `tumour`, `epithelium`, or `mixed` for a whole node with tumour in it.
    label: str
    content: str


def cut_regions(clones: Path, table: Path, out: Path) -> list[Region]:
    """Cut each of the table's regions that `out` lacks. They are numbered within their cases."""
    out.mkdir(parents=True, exist_ok=True)
    numbers: Counter[str] = Counter()
    regions = []
    with table.open(newline="", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            case = row["repo"]
            numbers[case] += 1
            path = out / f"{case}-{numbers[case]}.tif"
            if not path.exists():
                _save(_picture(_clone_of(case, clones), row), path)
            regions.append(Region(path, case, row["label"], row["content"]))
    return regions


def _clone_of(case: str, clones: Path) -> Path:
    for folder in (clones / case, *clones.glob(f"*+{case}/repo")):
        if folder.is_dir():
            return folder
    raise InputError(f"{clones} has no clone of {case}. Clone https://github.com/pathologyatlas/{case} there.")


def _files(clone: Path, names: Sequence[str]) -> Iterator[bytes]:
    """Their contents at the clone's head, so that it needs no checkout."""
    request = "".join(f"HEAD:{name}\n" for name in names).encode()
    answer = subprocess.run(["git", "-C", clone, "cat-file", "--batch"], input=request, capture_output=True, check=True)
    stream = io.BytesIO(answer.stdout)
    for name in names:
        size = stream.readline().split()[-1]
        if not size.isdigit():
            raise InputError(f"{clone} lacks {name}.")
        yield stream.read(int(size))
        stream.readline()


def _picture(clone: Path, row: dict[str, str]) -> Image.Image:
    [description] = _files(clone, [f"{row['image']}.dzi"])
    pyramid = ElementTree.fromstring(description)
    tile_px, overlap_px = int(pyramid.attrib["TileSize"]), int(pyramid.attrib["Overlap"])
    whole = np.array([int(pyramid[0].attrib["Width"]), int(pyramid[0].attrib["Height"])])
    # A level that is a twentieth too coarse will do.
    shrink = PCAM_SPACING_UM / float(row["spacing_um"])
    levels_down = max(0, int(math.log2(1.05 * shrink)))
    level = math.ceil(math.log2(whole.max())) - levels_down
    corner = np.array([int(row["x"]), int(row["y"])])
    start = corner // 2**levels_down
    stop = np.minimum(corner + np.array([int(row["width"]), int(row["height"])]), whole) // 2**levels_down

    tiles = list(product(*map(range, start // tile_px, -(-stop // tile_px))))
    names = [f"{row['image']}_files/{level}/{column}_{line}.{pyramid.attrib['Format']}" for column, line in tiles]
    picture = Image.new("RGB", tuple(stop - start))
    for place, content in zip(tiles, _files(clone, names), strict=True):
        tile_corner = np.maximum(np.multiply(place, tile_px) - overlap_px, 0)
        picture.paste(Image.open(io.BytesIO(content)), tuple((tile_corner - start).tolist()))
    size = ((stop - start) * 2**levels_down / shrink).round().astype(int)
    return picture.resize(tuple(size.tolist()), Image.Resampling.LANCZOS)


def _save(picture: Image.Image, path: Path) -> None:
    with replacing(path) as scratch:
        tifffile.imwrite(
            scratch,
            np.asarray(picture),
            tile=(256, 256),
            compression="jpeg",
            compressionargs={"level": 90},
            resolution=(10_000 / PCAM_SPACING_UM, 10_000 / PCAM_SPACING_UM),
            resolutionunit="CENTIMETER",
        )
