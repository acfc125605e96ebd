"""What the models that left cases out make of the atlas's whole nodes, and of small deposits placed in them.

python benchmarks/real_nodes.py REBUILT [--bundle BUNDLE]

REBUILT is the folder that recipes/pcam_small.py wrote. Each node is scanned by the model that did not learn from its
case. A deposit is a disc of carcinoma from a case of the same fold, so that model has seen neither. With --bundle,
that one scans them all.
"""

import argparse
import sys
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import shapely
import tifffile

sys.path.insert(0, str(Path(__file__).parents[1]))

from sentinode.arrays import Pixels
from sentinode.formats.bundle import Bundle, bundle_folder
from sentinode.serve.slides import read_results, scan_slides
from sentinode.serve.slides.settings import default_threshold
from sentinode.slides.results.stored import StoredSlide
from tests.made_slides import SPACING_UM, write_slide

#: By fold: whole nodes, the benign ones among them that get deposits, and regions of carcinoma.
WHOLE = {1: ("venous-invasion", (7, 10, 11, 12)), 2: ("anthracosis", (1, 2, 3))}
HOSTS = {1: ("venous-invasion", (7, 9)), 2: ("anthracosis", (1, 2))}
DONORS = {1: ("venous-invasion", (1, 3, 6)), 2: ("carcinogenesis", (1, 3, 5))}
DEPOSITS_MM = (0.15, 0.3)


def paths(rebuilt: Path, case: str, numbers: tuple[int, ...]) -> list[Path]:
    return [rebuilt / f"regions/listed/{case}-{number}.tif" for number in numbers]


def scan(bundle: Path, slides: list[Path], out: Path) -> dict[str, StoredSlide]:
    """At the shipped model's threshold."""
    threshold = default_threshold(Bundle.open(bundle_folder("pcam-small")).manifest.lesion_threshold)
    scan_slides(bundle, slides, out, threshold=threshold)
    return {slide.name: slide for slide in read_results(out)}


def with_deposit(node: Pixels, centre: tuple[int, int], tumour: Pixels, diameter_mm: float) -> Pixels:
    """The node, with a disc from the middle of `tumour` at this x and y."""
    radius = round(500 * diameter_mm / SPACING_UM)
    down, across = np.ogrid[-radius:radius, -radius:radius]
    inside = np.hypot(down, across) <= radius
    top, left = np.array(tumour.shape[:2]) // 2 - radius
    pixels = node.copy()
    x, y = centre
    target = pixels[y - radius : y + radius, x - radius : x + radius]
    target[inside] = tumour[top : top + 2 * radius, left : left + 2 * radius][inside]
    return pixels


def place_in_node(slide: StoredSlide, rng: np.random.Generator) -> tuple[int, int]:
    """A random x and y well inside the largest node."""
    node = shapely.Polygon(slide.result.nodes[0]).buffer(-300 / SPACING_UM)
    while True:
        x, y = rng.uniform(node.bounds[:2], node.bounds[2:]).astype(int).tolist()
        if shapely.contains_xy(node, x, y):
            return x, y


def whole_nodes(bundle: Path, slides: list[Path], out: Path) -> None:
    for name, slide in scan(bundle, slides, out).items():
        result = slide.result
        sizes = ", ".join(f"{lesion.diameter_mm:.2f}" for lesion in result.lesions[:3]) or "none"
        print(
            f"{name}: {result.summary.status}, {len(result.nodes)} nodes, {result.spots_found} spots, lesions: {sizes}"
        )


def placed(bundle: Path, hosts: list[Path], donors: list[Path], scratch: Path) -> None:
    rng = np.random.default_rng(0)
    plain = scan(bundle, hosts, scratch / "hosts")
    for diameter_mm in DEPOSITS_MM:
        places = {}
        for host, donor in product(hosts, donors):
            centre = place_in_node(plain[host.stem], rng)
            pixels = with_deposit(tifffile.imread(host), centre, tifffile.imread(donor), diameter_mm)
            places[write_slide(scratch / f"{diameter_mm}-{host.stem}-{donor.stem}.tif", pixels)] = centre
        slides = scan(bundle, list(places), scratch / str(diameter_mm))
        found = []
        for path, centre in places.items():
            slide = slides[path.stem]
            reach = (500 * diameter_mm + 50) / SPACING_UM
            near = [
                f"{spot.kind} {rank} of {spot.diameter_mm or 0:.2f} mm"
                for rank, spot in enumerate(slide.spots, 1)
                if np.hypot(spot.x_level0 - centre[0], spot.y_level0 - centre[1]) <= reach
            ]
            found.append(near[0] if near else "MISSED")
        print(f"Deposits of {diameter_mm} mm, with each one's rank: {'; '.join(found)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rebuilt", type=Path)
    parser.add_argument("--bundle", type=bundle_folder)
    options = parser.parse_args()
    for fold in WHOLE:
        bundle = options.bundle or options.rebuilt / f"bundles/without-fold-{fold}"
        with tempfile.TemporaryDirectory() as scratch:
            whole_nodes(bundle, paths(options.rebuilt, *WHOLE[fold]), Path(scratch) / "whole")
            placed(bundle, paths(options.rebuilt, *HOSTS[fold]), paths(options.rebuilt, *DONORS[fold]), Path(scratch))


if __name__ == "__main__":
    main()
