"""The pixels of TIFF pages: in tiles or strips, with the colours together, in planes or on a page each."""

import math
from collections.abc import Sequence

import numpy as np
from tifffile import COMPRESSION, PHOTOMETRIC, PLANARCONFIG, SAMPLEFORMAT, TIFF, TiffPage

from sentinode.causes import FileError
from sentinode.slides.reading.readers.interface import unsupported_compression
from sentinode.slides.reading.readers.samples import Samples, decode_jpeg
from sentinode.slides.reading.readers.stored_bytes import StoredBytes
from sentinode.slides.reading.readers.tiles import TileCache, TiledLevel

_JPEG_2000 = (
    COMPRESSION.APERIO_JP2000_YCBC,
    COMPRESSION.JPEG_2000_LOSSY,
    COMPRESSION.APERIO_JP2000_RGB,
    COMPRESSION.JPEG2000,
)
# These decoders return RGB, whatever was stored.
_IMAGE_CODECS = (COMPRESSION.JPEG, COMPRESSION.WEBP, COMPRESSION.JPEGXL, COMPRESSION.JPEGXR, COMPRESSION.JPEGXR_NDPI)
# Thin strips are decoded in bands of about this height.
_BAND_ROWS = 64


class TiffLevel(TiledLevel):
    """One page in colour, or three grey ones in the order red, green, blue. `depth` counts the planes in a page."""

    def __init__(self, pages: Sequence[TiffPage], file: StoredBytes, cache: TileCache, depth: int = 0) -> None:
        self._pages = pages
        self._file = file
        layout = pages[0]
        self._layout = layout
        _check_samples(layout, len(pages))
        self.is_uncompressed = layout.compression == COMPRESSION.NONE
        self._is_raw = self.is_uncompressed and layout.predictor == 1
        self._is_jpeg = layout.compression == COMPRESSION.JPEG and layout.bitspersample == 8
        self._planes = layout.samplesperpixel if layout.planarconfig == PLANARCONFIG.SEPARATE else 1
        self._pixel_bytes = layout.samplesperpixel // self._planes * layout.bitspersample // 8
        size = (layout.imagewidth, layout.imagelength)
        super().__init__(size, self._tile_size(), cache)
        self._segments_per_plane = math.prod(layout.chunked) // self._planes
        layer, self._depth_in_segment = divmod(depth, layout.tiledepth)
        self._first_segment = layer * self._segments_per_plane // math.ceil(layout.imagedepth / layout.tiledepth)
        for page in pages:
            if min(len(page.dataoffsets), len(page.databytecounts)) < math.prod(layout.chunked):
                raise ValueError("its list of tiles is incomplete")
        self.decodes_reduced = self._is_jpeg and layout.is_tiled
        if layout.compression in _JPEG_2000 or (self._is_jpeg and layout.photometric == PHOTOMETRIC.RGB):
            self.is_ycbcr = None
        elif layout.photometric == PHOTOMETRIC.YCBCR:
            self.is_ycbcr = self._planes > 1 or layout.compression not in _IMAGE_CODECS

    def _tile_size(self) -> tuple[int, int]:
        layout = self._layout
        if layout.is_tiled:
            return layout.tilewidth, layout.tilelength
        if self._is_raw:
            return layout.imagewidth, _BAND_ROWS
        rows = layout.rowsperstrip
        if rows < 4 * _BAND_ROWS:
            # A multiple of eight rows can be shrunk by every reduction.
            rows = math.lcm(rows, 8)
            rows *= max(1, _BAND_ROWS // rows)
        return layout.imagewidth, min(rows, layout.imagelength)

    def stored_sizes(self) -> Sequence[int]:
        count = self.columns * self.rows
        if not self._layout.is_tiled:
            return [sum(self._layout.databytecounts) // count or 1] * count
        return self._layout.databytecounts[self._first_segment : self._first_segment + count]

    def decode(self, number: int, reduction: int) -> Samples | None:
        channels = []
        for page in self._pages:
            for plane in range(self._planes):
                first = plane * self._segments_per_plane + self._first_segment
                if not self._layout.is_tiled:
                    channels.append(self._band(page, first, number))
                elif page.databytecounts[first + number]:
                    channels.append(self._tile(page, first + number, number, reduction))
        if not channels:
            return None
        samples = channels[0] if len(channels) == 1 else np.concatenate(channels, axis=2)
        if self._layout.photometric == PHOTOMETRIC.PALETTE:
            return self._palette()[samples[..., 0]]
        return samples

    def _palette(self) -> Samples:
        colours = np.asarray(self._layout.colormap).T
        # The standard asks for 16 bits, and some writers store 8.
        return colours if colours.max() > 255 else colours.astype(np.uint8)

    def _tile(self, page: TiffPage, segment: int, number: int, reduction: int) -> Samples:
        padding = 0
        if self._is_raw:
            tile_width, _ = self.tile
            used_width, used_height = self.used_size(number)
            pixels_up_to_last_used = (used_height - 1) * tile_width + used_width
            padding = max(0, page.databytecounts[segment] - pixels_up_to_last_used * self._pixel_bytes)
        return self._segment(page, segment, reduction, padding)

    def _band(self, page: TiffPage, first: int, number: int) -> Samples:
        strip_rows = self._layout.rowsperstrip
        _, band_rows = self.tile
        _, used_rows = self.used_size(number)
        top = number * band_rows
        bottom = top + used_rows
        parts = []
        for strip in range(top // strip_rows, (bottom - 1) // strip_rows + 1):
            start = max(0, top - strip * strip_rows)
            stop = min(strip_rows, bottom - strip * strip_rows)
            if self._is_raw:
                parts.append(self._raw_rows(page, first + strip, start, stop))
            else:
                parts.append(self._segment(page, first + strip, reduction=1, padding=0)[start:stop])
        return np.concatenate(parts)

    def _raw_rows(self, page: TiffPage, segment: int, start: int, stop: int) -> Samples:
        """An uncompressed strip may be the whole image, so only these rows are read."""
        width = self._layout.imagewidth
        row_bytes = width * self._pixel_bytes
        content = self._file.read(_offset(page, segment) + start * row_bytes, (stop - start) * row_bytes)
        sample_type = f"{self._layout.parent.byteorder}u{self._layout.bitspersample // 8}"
        return np.frombuffer(content, sample_type).reshape(stop - start, width, -1)

    def _segment(self, page: TiffPage, segment: int, reduction: int, padding: int) -> Samples:
        content = self._file.read(_offset(page, segment), page.databytecounts[segment], padding)
        if self._is_jpeg:
            is_rgb = self._layout.photometric == PHOTOMETRIC.RGB
            return decode_jpeg(content, reduction, tables=page.jpegtables, rgb=is_rgb)
        samples, _, _ = self._layout.decode(content, segment, jpegtables=page.jpegtables)
        assert samples is not None
        at_depth: Samples = samples[self._depth_in_segment]
        return at_depth


def planes_of(pages: Sequence[TiffPage], file: StoredBytes, cache: TileCache) -> list[TiffLevel]:
    """The focal planes of an image. Aperio and Ventana can keep several in one page."""
    return [TiffLevel(pages, file, cache, depth) for depth in range(pages[0].imagedepth)]


def _offset(page: TiffPage, segment: int) -> int:
    if not page.dataoffsets[segment]:
        raise ValueError("the tile has no place in the file")
    return page.dataoffsets[segment]


def _check_samples(page: TiffPage, page_count: int) -> None:
    """Raise unless the header describes colour that can be decoded."""
    compression = getattr(page.compression, "name", f"TIFF scheme {page.compression}")
    if page.compression == COMPRESSION.OJPEG:
        raise unsupported_compression("old-style JPEG")
    if page.compression not in (COMPRESSION.NONE, COMPRESSION.JPEG) and page.compression not in TIFF.DECOMPRESSORS:
        raise unsupported_compression(compression)
    if page.sampleformat != SAMPLEFORMAT.UINT:
        raise FileError("not_whole_numbers")
    if page.bitspersample not in (8, 16):
        raise FileError("bit_depth", bits=page.bitspersample)
    channels = page.samplesperpixel * page_count
    if page.photometric == PHOTOMETRIC.PALETTE and channels == 1:
        return
    if channels < 3 or page.photometric == PHOTOMETRIC.MINISWHITE:
        raise FileError("grey")
    if page.photometric not in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR, PHOTOMETRIC.MINISBLACK):
        kind = "CMYK" if page.photometric == PHOTOMETRIC.SEPARATED else getattr(page.photometric, "name", "unknown")
        raise FileError("colour_space", space=kind)
    has_alpha = page.photometric == PHOTOMETRIC.RGB and channels == 4
    if channels > 3 and not has_alpha:
        raise FileError("channels", count=channels)
    is_subsampled = page.photometric == PHOTOMETRIC.YCBCR and page.subsampling not in (None, (1, 1))
    if is_subsampled and page.compression not in _IMAGE_CODECS + _JPEG_2000:
        raise unsupported_compression("subsampled YCbCr outside JPEG")
