"""What any TIFF's pages say of themselves."""

from collections import defaultdict
from collections.abc import Iterable

from tifffile import RESUNIT, TiffFile, TiffPage

from sentinode.slides.reading.readers.interface import Spacing

_MICRONS_IN = {RESUNIT.INCH: 25_400, RESUNIT.CENTIMETER: 10_000, RESUNIT.MILLIMETER: 1000, RESUNIT.MICROMETER: 1}


def all_pages(tiff: TiffFile) -> list[TiffPage]:
    """Every page that has an image, with those in the first one's sub-directories."""
    pages = [page.aspage() for page in (*tiff.pages, *(tiff.pages.first.pages or ()))]
    return [page for page in pages if page.shape]


def by_size(pages: Iterable[TiffPage]) -> list[list[TiffPage]]:
    """The pages of each size, in their own order. The largest come first."""
    groups = defaultdict(list)
    for page in pages:
        groups[page.imagewidth, page.imagelength].append(page)
    return sorted(groups.values(), key=lambda group: group[0].imagewidth * group[0].imagelength, reverse=True)


def tagged_spacing(page: TiffPage) -> Spacing | None:
    """From its resolution tags."""
    across, down = page.resolution
    unit_um = _MICRONS_IN.get(RESUNIT(page.resolutionunit))
    if unit_um is None or not across or not down:
        return None
    # Writers put 1 where they have no figure. Only in microns could that be a real one.
    if unit_um != 1 and min(across, down) <= 1:
        return None
    return unit_um / across, unit_um / down
