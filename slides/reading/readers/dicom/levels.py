"""The pixels of one focal plane of a DICOM level."""

from collections.abc import Sequence

import imagecodecs
import numpy as np
from pydicom import Dataset, uid

from sentinode.causes import FileError
from sentinode.slides.reading.readers.dicom.files import JPEG_XL, RAW, FrameSource
from sentinode.slides.reading.readers.dicom.placing import Placement
from sentinode.slides.reading.readers.interface import unsupported_compression
from sentinode.slides.reading.readers.samples import Samples, decode_jpeg
from sentinode.slides.reading.readers.tiles import TileCache, TiledLevel

_JPEG = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit)
#: The name of each other compression's decoder in imagecodecs, which loads it when it is first used.
_DECODERS: dict[str, str] = {
    **dict.fromkeys(uid.JPEG2000TransferSyntaxes, "jpeg2k_decode"),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "jpegls_decode"),
    **dict.fromkeys(JPEG_XL, "jpegxl_decode"),
}


class DicomLevel(TiledLevel):
    """Its frames may lie in any number of instances."""

    def __init__(self, placement: Placement, plane: int, cache: TileCache) -> None:
        self.placement = placement
        self._plane = plane
        self._header = placement.header
        self._syntax = placement.sources[0].syntax
        _check_samples(self._header, self._syntax)
        super().__init__(placement.size, placement.tile, cache)
        self.may_lack_files = placement.may_lack_a_part
        self.decodes_reduced = self._syntax in _JPEG
        self.is_uncompressed = self._syntax in RAW
        self._says_rgb = self._header.PhotometricInterpretation == "RGB"
        self.is_ycbcr = self._decodes_to_ycbcr()

    def _decodes_to_ycbcr(self) -> bool | None:
        """None where writers are known to get the header wrong."""
        if self._syntax in JPEG_XL:
            return False
        if self._says_rgb or self._syntax in uid.JPEG2000TransferSyntaxes:
            return None
        return self._syntax not in _JPEG

    def stored_sizes(self) -> Sequence[int]:
        sizes = [0] * (self.columns * self.rows)
        for number, (source, frame) in self.placement.planes[self._plane].items():
            sizes[number] = source.frame_sizes[frame] if frame < len(source.frame_sizes) else 1
        return sizes

    def decode(self, number: int, reduction: int) -> Samples | None:
        frames = self.placement.planes[self._plane]
        if number not in frames:
            if self.placement.is_sparse and not self.placement.lacks_a_part:
                return None
            raise ValueError("the frame is missing")
        source, frame = frames[number]
        if self._syntax in RAW:
            return self._raw_frame(source, frame, number)
        content = source.frame(frame, 0)
        if self._syntax in _JPEG:
            return decode_jpeg(content, reduction, rgb=self._says_rgb)
        samples: Samples = getattr(imagecodecs, _DECODERS[self._syntax])(content)
        return samples

    def _raw_frame(self, source: FrameSource, frame: int, number: int) -> Samples:
        width, height = self.tile
        used_width, used_height = self.used_size(number)
        is_planar = self._header.get("PlanarConfiguration") == 1
        sample_bytes = self._header.BitsAllocated // 8
        # Only the padding after the last used pixel, in the last plane, can rightly end the frame in zeros.
        unused_pixels = (height - used_height) * width + width - used_width
        unused_samples = unused_pixels if is_planar else 3 * unused_pixels
        samples = np.frombuffer(source.frame(frame, unused_samples * sample_bytes), f"<u{sample_bytes}")
        if is_planar:
            return samples.reshape(3, height, width).transpose(1, 2, 0)
        return samples.reshape(height, width, 3)


def _check_samples(header: Dataset, syntax: uid.UID) -> None:
    """Raise unless the header describes colour that can be decoded."""
    if header.SamplesPerPixel != 3:
        raise FileError("grey")
    if header.BitsStored not in (8, 16) or header.BitsStored != header.BitsAllocated:
        raise FileError("spare_bits", bits=header.BitsStored, file_bits=header.BitsAllocated)
    if syntax not in (*RAW, *_JPEG, *_DECODERS):
        raise unsupported_compression(syntax.name)
    if syntax in RAW and header.PhotometricInterpretation not in ("RGB", "YBR_FULL"):
        raise unsupported_compression(f"{header.PhotometricInterpretation} outside JPEG")
