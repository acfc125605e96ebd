"""A level that is stored in tiles. Each is decoded once, and a corrupt one costs only its own area."""

import math
import threading
from abc import abstractmethod
from collections.abc import Hashable, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
from cachetools import LRUCache
from PIL import Image

from sentinode.arrays import Floats, Ints, Pixels
from sentinode.causes import FileError
from sentinode.slides.reading.readers.interface import WHITE, Box, Level, Size
from sentinode.slides.reading.readers.samples import Samples, from_ycbcr, looks_like_ycbcr, on_white, shrunk, to_8_bits

#: The most that is decoded at once, which bounds memory.
MAX_TILE_PIXELS = 80_000_000
#: Three rows of tiles across a 40 mm slide at 1 um.
CACHE_BYTES = 96 << 20
# Huge tiles stay too, or a read across their corner would decode them every time.
_MIN_CACHED_TILES = 4
# Tiles share these by their hashes. With this many, two threads rarely want the same one.
_DECODING_LOCKS = 61
_SAMPLED_TILES = 3
_14_BITS = 1 << 14
# Each codec in imagecodecs raises a RuntimeError of its own.
_CORRUPT = (ValueError, RuntimeError, IndexError, OSError)


class TileCache:
    """A slide's decoded tiles. Those that were used longest ago are dropped."""

    def __init__(self) -> None:
        self._tiles: LRUCache[Hashable, Pixels] = LRUCache(CACHE_BYTES, _counted_bytes)
        self._lock = threading.Lock()
        self._decoding = [threading.Lock() for _ in range(_DECODING_LOCKS)]

    def decoding(self, key: Hashable) -> threading.Lock:
        """The lock that keeps two threads from decoding the same tile."""
        return self._decoding[hash(key) % len(self._decoding)]

    def get(self, key: Hashable) -> Pixels | None:
        """The tile, if it is here."""
        with self._lock:
            return self._tiles.get(key)

    def add(self, key: Hashable, tile: Pixels) -> None:
        """Keep a tile that is not here yet."""
        with self._lock:
            self._tiles[key] = tile

    def clear(self) -> None:
        """Free the memory."""
        with self._lock:
            self._tiles.clear()


def _counted_bytes(tile: Pixels) -> int:
    return min(tile.nbytes, CACHE_BYTES // _MIN_CACHED_TILES)


class TiledLevel(Level):
    """Tiles are numbered row by row. A format says only how to decode one."""

    #: Whether `decode` can shrink a tile itself, as JPEG's decoder can.
    decodes_reduced = False
    #: Whether `decode` gives YCbCr. None where the header cannot be trusted, and the samples must tell.
    is_ycbcr: bool | None = False

    def __init__(self, size: Size, tile: Size, cache: TileCache) -> None:
        if min(*size, *tile) < 1:
            raise ValueError("it has an image with no pixels")
        check_decodable(tile)
        self.size = size
        self.tile = tile
        self._cache = cache
        self.columns, self.rows = (math.ceil(side / tile_side) for side, tile_side in zip(size, tile, strict=True))
        self.reductions = tuple(factor for factor in (1, 2, 4, 8) if self._tiles_stay_aligned(factor))

    def _tiles_stay_aligned(self, reduction: int) -> bool:
        counts = (self.columns, self.rows)
        return all(count == 1 or side % reduction == 0 for count, side in zip(counts, self.tile, strict=True))

    @abstractmethod
    def decode(self, number: int, reduction: int) -> Samples | None:
        """A tile's samples, or None if it was never scanned. `reduction` is 1 unless `decodes_reduced`."""

    @abstractmethod
    def stored_sizes(self) -> Sequence[int]:
        """The bytes that each tile takes in the file: 0 for one that was left out, and 1 where that is not known."""

    @cached_property
    def _stored_sizes(self) -> Ints:
        return np.asarray(self.stored_sizes(), np.int64)

    def bytes_per_pixel(self, xs: Ints, ys: Ints) -> Floats:
        width, height = self.size
        tile_width, tile_height = self.tile
        columns = xs.clip(0, width - 1) // tile_width
        rows = ys.clip(0, height - 1) // tile_height
        sizes = self._stored_sizes.reshape(self.rows, self.columns)[rows][:, columns]
        room: Floats = sizes.astype(np.float32) / (tile_width * tile_height)
        room[(ys < 0) | (ys >= height)] = np.nan
        room[:, (xs < 0) | (xs >= width)] = np.nan
        return room

    def used_size(self, number: int) -> Size:
        """The part of a tile that lies on the image. The rest is padding."""
        row, column = divmod(number, self.columns)
        width, height = self.tile
        level_width, level_height = self.size
        return min(width, level_width - column * width), min(height, level_height - row * height)

    def read(self, box: Box, reduction: int) -> tuple[Pixels, list[Box]]:
        width, height = _reduced(self.size, reduction)
        tile_width, tile_height = _reduced(self.tile, reduction)
        pixels = np.empty((box.height, box.width, 3), np.uint8)
        on_image = box.overlap(Box(0, 0, width, height))
        if on_image != box:
            pixels[:] = WHITE
        if on_image is None:
            return pixels, []
        holes = []
        for piece in on_image.tiles(tile_width, tile_height):
            row, top = divmod(piece.y, tile_height)
            column, left = divmod(piece.x, tile_width)
            try:
                tile = self._cached(row * self.columns + column, reduction)
            except _CORRUPT:
                tile = None
                holes.append(piece)
            target = piece.moved(-box.x, -box.y).slices
            pixels[target] = WHITE if tile is None else tile[top : top + piece.height, left : left + piece.width]
        return pixels, holes

    def _cached(self, number: int, reduction: int) -> Pixels | None:
        key = (id(self), reduction, number)
        with self._cache.decoding(key):
            tile = self._cache.get(key)
            if tile is None:
                tile = self._rgb(number, reduction)
                if tile is not None:
                    self._cache.add(key, tile)
        return tile

    def _rgb(self, number: int, reduction: int) -> Pixels | None:
        in_decoder = reduction if self.decodes_reduced else 1
        samples = self._used_samples(number, in_decoder)
        if samples is None:
            return None
        pixels = to_8_bits(samples)
        if pixels.shape[2] == 4:
            pixels = on_white(Image.fromarray(pixels))
        if self._converts_ycbcr:
            pixels = from_ycbcr(pixels)
        return shrunk(pixels, reduction // in_decoder)

    def _used_samples(self, number: int, reduction: int) -> Samples | None:
        samples = self.decode(number, reduction)
        if samples is None:
            return None
        width, height = _reduced(self.used_size(number), reduction)
        stored_height, stored_width, channels = samples.shape
        if stored_height < height or stored_width < width or channels < 3:
            raise ValueError("the tile has another shape than the header says")
        return samples[:height, :width]

    @cached_property
    def _converts_ycbcr(self) -> bool:
        if self.is_ycbcr is not None:
            return self.is_ycbcr
        samples = self._sample(_SAMPLED_TILES)
        return len(samples) > 0 and looks_like_ycbcr(to_8_bits(samples))

    def check_16_bit_range(self) -> None:
        """Raise if this level of 16-bit samples uses only the low bits. Brightfield always has some bright pixels."""
        brightest = int(self._sample(16 * _SAMPLED_TILES).max(initial=0))
        if 0 < brightest < _14_BITS:
            raise FileError("near_black", bits=brightest.bit_length())

    def _sample(self, tiles: int) -> Samples:
        """[N,3] samples from the readable tiles that take most room, since those show tissue."""
        sizes = self._stored_sizes
        # Uncompressed tiles are all of one size, and a shuffle spreads the choice among them.
        shuffled = np.random.default_rng(0).permutation(len(sizes))
        largest_first = shuffled[np.argsort(sizes[shuffled], kind="stable")[::-1]]
        parts = []
        for number in largest_first.tolist():
            with suppress(*_CORRUPT):
                samples = self._used_samples(number, 1)
                if samples is not None:
                    parts.append(samples[::3, ::3, :3].reshape(-1, 3))
            if len(parts) == tiles:
                break
        return np.concatenate(parts) if parts else np.empty((0, 3), np.uint8)


def _reduced(size: Size, reduction: int) -> Size:
    width, height = size
    return math.ceil(width / reduction), math.ceil(height / reduction)


def check_decodable(size: Size) -> None:
    """Raise if a piece that has to be decoded at once is too large."""
    width, height = size
    if width * height > MAX_TILE_PIXELS:
        raise FileError("tile_too_large", width=width, height=height, limit=MAX_TILE_PIXELS)
