"""What the lesion rule finds, misses and measures on real tissue.

DATA has `folders/` (the PCam subset as class folders) and `tissue/` (masked regions, tiles and artefacts).
Choose on `--split valid`, and read `--split test` only to report.
"""

import argparse
import sys
import tempfile
import time
from collections import Counter
from itertools import product
from pathlib import Path

import numpy as np
import shapely
from PIL import Image
from scipy import ndimage

sys.path.insert(0, str(Path(__file__).parents[1]))

from sentinode.arrays import Pixels
from sentinode.data import open_data
from sentinode.formats.slide import Grid, LesionRule
from sentinode.serve.slides import read_results, scan_slides
from sentinode.slides.findings.heat_map import ScoreMap
from sentinode.slides.findings.lesions import interpret
from sentinode.slides.reading.slide import Box
from sentinode.slides.results.stored import StoredSlide
from tests.made_slides import SIDE, SPACING_UM, mosaic, write_slide

DISCS_MM = (0.15, 0.18, 0.25, 0.5, 1.0, 1.95, 2.5)
BLURS_UM = (1, 2, 3, 4, 5)


class Bench:
    """The real tissue, and a way to scan pictures of it."""

    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self.options = options
        self.scratch = scratch
        patches = open_data(options.data / "folders").splits[options.split]
        shuffled = patches[np.random.default_rng(0).permutation(len(patches))]
        self.normal = shuffled[shuffled.truth == 0].pixels()
        self.tumour = shuffled[shuffled.truth == 1].pixels()
        self.regions = {}
        for path in sorted((options.data / "tissue/regions").glob("*.jpg")):
            mask = np.asarray(Image.open(path.with_name(f"{path.stem}_mask.png")).convert("L")) > 127
            self.regions[path.stem] = (np.asarray(Image.open(path)), mask)

    def scan(self, part: str, pictures: dict[str, Pixels], **settings: object) -> dict[str, StoredSlide]:
        """The results of pictures at 0.972 um."""
        folder = self.scratch / part
        slides = [write_slide(folder / f"{name}.tif", pixels, levels=2) for name, pixels in pictures.items()]
        out = folder / "results"
        scan_slides(self.options.bundle, slides, out, threads=self.options.threads, overwrite=True, **settings)
        return {slide.name: slide for slide in read_results(out)}

    def textures(self, *, tumour: bool, least_px: int) -> list[Pixels]:
        """From each region, the largest square that is all tumour or all normal, if it is large enough."""
        squares = []
        for pixels, mask in self.regions.values():
            room = ndimage.distance_transform_cdt(np.pad(mask == tumour, 1))[1:-1, 1:-1]
            row, column = np.unravel_index(room.argmax(), room.shape)
            # The masks are drawn in steps of 16 px.
            reach = room.max() - 16
            if 2 * reach >= least_px:
                squares.append(pixels[row - reach : row + reach, column - reach : column + reach])
        return squares

    def known_textures(self, *, tumour: bool) -> list[Pixels]:
        """The textures in which the model gets 95% of the windows right."""
        textures = self.textures(tumour=tumour, least_px=160)
        pictures = {str(number): spread(texture, 2 * len(texture)) for number, texture in enumerate(textures)}
        known = []
        for name, slide in self.scan(f"textures-{tumour}", pictures).items():
            scores = slide.maps().probability
            if np.mean((scores[~np.isnan(scores)] >= 0.5) == tumour) >= 0.95:
                known.append(textures[int(name)])
        print(f"The model knows {len(known)} of {len(textures)} textures of {'tumour' if tumour else 'normal tissue'}")
        return known


def spread(texture: Pixels, side: int) -> Pixels:
    """A square of any size, from mirror images of the texture."""
    extra = max(0, side - len(texture))
    return np.pad(texture, ((0, extra), (0, extra), (0, 0)), "symmetric")[:side, :side]


def with_disc(normal: Pixels, tumour: Pixels, diameter_mm: float) -> Pixels:
    radius = 500 * diameter_mm / SPACING_UM
    side = round(2 * radius) + 500
    rows, columns = np.ogrid[:side, :side]
    inside = np.hypot(rows - side / 2, columns - side / 2) <= radius
    return np.where(inside[..., np.newaxis], spread(tumour, side), spread(normal, side))


def blurred(pixels: Pixels, sigma_um: float) -> Pixels:
    return ndimage.gaussian_filter(pixels, sigma_um / SPACING_UM, axes=(0, 1))


def verdicts(slides: dict[str, StoredSlide]) -> dict[str, int]:
    return dict(Counter(slide.result.summary.verdict for slide in slides.values()))


def regions(bench: Bench) -> None:
    """Each masked region as a slide."""
    slides = bench.scan("regions", {name: pixels for name, (pixels, _) in bench.regions.items()})
    for has_tumour in (True, False):
        chosen = {name: slides[name] for name, (_, mask) in bench.regions.items() if mask.any() == has_tumour}
        print(f"Regions {'with' if has_tumour else 'without'} tumour: {verdicts(chosen)}")


def normal(bench: Bench) -> None:
    """A mosaic of every normal patch."""
    side = int(np.ceil(len(bench.normal) ** 0.5))
    slide = bench.scan("normal", {"all": mosaic(np.ones((side, side), int), bench.normal)})["all"]
    row = slide.result.summary
    suspicious = sum(spot.kind == "suspicious" for spot in slide.spots)
    print(
        f"Normal patches, {row.scanned_mm2:.1f} mm2, {row.status}: {row.lesions} lesions, "
        f"{suspicious / row.scanned_mm2:.1f} suspicious spots per mm2, slide's probability {row.probability:.3f}"
    )


def placed(bench: Bench) -> None:
    """25 squares of tumour patches among normal ones."""
    for side in (2, 4):
        pitch = side + 4
        corners = list(product(range(2, 5 * pitch, pitch), repeat=2))
        plan = np.ones((5 * pitch, 5 * pitch), int)
        for x, y in corners:
            plan[y : y + side, x : x + side] = 2
        slide = bench.scan(f"placed-{side}", {"all": mosaic(plan, bench.normal, bench.tumour)})["all"]
        squares = [shapely.box(*np.array([x, y, x + side, y + side]) * SIDE) for x, y in corners]
        spots = [shapely.Point(spot.x_level0, spot.y_level0) for spot in slide.spots if spot.kind == "suspicious"]
        as_lesion = [any(map(square.intersects, slide.outlines)) for square in squares]
        as_spot = [any(map(square.intersects, spots)) for square in squares]
        false_lesions = sum(not any(map(outline.intersects, squares)) for outline in slide.outlines)
        print(
            f"Placed, {side * SIDE * SPACING_UM / 1000 * 2**0.5:.2f} mm: {sum(as_lesion)} of 25 are lesions, "
            f"{np.logical_or(as_lesion, as_spot).sum()} are lesions or suspicious; {false_lesions} false lesions"
        )


def discs(bench: Bench) -> None:
    """Discs of one region's tumour in another's normal tissue. It tests measuring, so the model must know both."""
    tumours = bench.known_textures(tumour=True)
    normals = bench.known_textures(tumour=False)
    pictures = {}
    for size, diameter_mm in enumerate(DISCS_MM):
        for pair in range(bench.options.pairs):
            number = size * bench.options.pairs + pair
            tissues = normals[number % len(normals)], tumours[number % len(tumours)]
            pictures[f"{diameter_mm}-{pair}"] = with_disc(*tissues, diameter_mm)
    for stride in bench.options.strides:
        slides = bench.scan(f"discs-{stride}", pictures, stride=stride)
        for diameter_mm in DISCS_MM:
            sizes = [slides[f"{diameter_mm}-{pair}"].result.summary.largest_mm for pair in range(bench.options.pairs)]
            errors = ", ".join("no lesion" if size is None else f"{size - diameter_mm:+.3f}" for size in sizes)
            print(f"Disc of {diameter_mm} mm, stride {stride}, error in mm: {errors}")


def blur(bench: Bench) -> None:
    """Normal tissue out of focus: all of it, and one field with sharp tumour beside it."""
    tissues = {
        "patches": mosaic(np.ones((16, 16), int), bench.normal),
        "region": spread(max(bench.textures(tumour=False, least_px=0), key=len), 16 * SIDE),
    }
    tumour = spread(max(bench.textures(tumour=True, least_px=0), key=len), 4 * SIDE)
    field = Box(0, 0, 9 * SIDE, 9 * SIDE)
    beside = Box(10 * SIDE, 2 * SIDE, 4 * SIDE, 4 * SIDE)
    everywhere = {}
    in_a_field = {}
    for (name, pixels), sigma_um in product(tissues.items(), BLURS_UM):
        everywhere[f"{name}-{sigma_um}"] = blurred(pixels, sigma_um)
        mixed = pixels.copy()
        mixed[field.slices] = everywhere[f"{name}-{sigma_um}"][field.slices]
        mixed[beside.slices] = tumour
        in_a_field[f"{name}-{sigma_um}"] = mixed
    square = shapely.box(beside.x, beside.y, beside.x + beside.width, beside.y + beside.height)
    whole = bench.scan("blur", everywhere)
    part = bench.scan("blur-field", in_a_field)
    for name in everywhere:
        row = whole[name].result.summary
        on_tumour = [outline.intersects(square) for outline in part[name].outlines]
        print(
            f"Blur, {name} um: all over it is {row.status}, {row.verdict}; in a field the tumour beside it is "
            f"{'found' if any(on_tumour) else 'MISSED'}, with {on_tumour.count(False)} false lesions"
        )


def artefacts(bench: Bench) -> None:
    """What must not be clear, and sharp tissue that must not be called out of focus."""
    tissue = bench.options.data / "tissue"
    pictures = {path.stem: np.asarray(Image.open(path).convert("RGB")) for path in tissue.glob("artefacts/no-tissue*")}
    healthy = max(bench.textures(tumour=False, least_px=0), key=len)
    pictures["grey"] = np.asarray(Image.fromarray(healthy).convert("L").convert("RGB"))
    for name, slide in sorted(bench.scan("artefacts", pictures).items()):
        print(f"{name}: {slide.result.summary.status}, {slide.result.summary.verdict}")
    tiles = {path.stem: np.asarray(Image.open(path).convert("RGB")) for path in tissue.glob("five-hospitals/*")}
    slides = bench.scan("hospitals", {name: spread(pixels, 384) for name, pixels in tiles.items()})
    out_of_focus = sum("blurred" in slide.result.missed_mm2 for slide in slides.values())
    statuses = dict(Counter(slide.result.summary.status for slide in slides.values()))
    print(f"Five hospitals' tiles: {statuses}; {out_of_focus} with any window out of focus")


def outlining(bench: Bench) -> None:
    """The rule on one lace-like lesion that covers the slide."""
    for side in (250, 500, 1000, 2000):
        geometry = {"first_centre_level0": (48, 48), "step_level0": (32, 32), "spacing_um": (SPACING_UM, SPACING_UM)}
        grid = Grid(rows=side, columns=side, bounds_level0=(0, 0, 32 * side, 32 * side), **geometry)
        odds = np.random.default_rng(0).normal(1.5, 4, (side, side)).astype(np.float32)
        started = time.process_time()
        interpret(ScoreMap(grid, odds), LesionRule(threshold=0.75))
        print(f"A lace of {side**2 * grid.cell_mm2:.0f} mm2: {time.process_time() - started:.2f} s")


def main() -> None:
    parts = {part.__name__: part for part in (regions, normal, placed, discs, blur, artefacts, outlining)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--parts", nargs="*", choices=parts, default=list(parts))
    parser.add_argument("--split", choices=("valid", "test"), default="valid")
    parser.add_argument("--bundle", default="pcam-small")
    parser.add_argument("--pairs", type=int, default=4, help="pairs of tissues for each size of disc")
    parser.add_argument("--strides", nargs="*", type=int, default=[32], help="for the discs")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--keep", type=Path, help="a folder to leave the slides and results in")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(options, options.keep or Path(scratch))
        for name in options.parts:
            parts[name](bench)


if __name__ == "__main__":
    main()
