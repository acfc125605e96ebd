"""Measuring how a window looks: its focus, its stain, and how much of it is glass.

Pixels are read in cells of 32 px, which overlapping windows share. A window's measures are pooled from its cells'.
"""

import math
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from sentinode.arrays import Floats, Ints, Mask, Pixels

CELL_PX = 32
_GREEN = 1
#: So few that their transforms stay in the processor's cache.
_CELLS_AT_ONCE = 64
#: At right angles to the optical densities of haematoxylin and DAB, (0.65, 0.70, 0.29) and (0.27, 0.57, 0.78).
EOSIN_AXIS = np.array([-0.381, 0.429, -0.182], np.float32)
#: A pixel with a channel below this is stained.
_STAINED_LEVEL = 200
#: Colour is read from every fourth pixel each way, which meets every nucleus.
_COLOUR_STEP_PX = 4
#: A mark, such as a nucleus or a fat cell's wall, is this much darker than its cell's mean.
_MARK_DEPTH = 25
_NUCLEUS_LEVEL = 125
#: No glass is as dark as this.
_DIM_LEVEL = 150
_EOSIN_LOST_TO_JPEG = 0.03
_DENSITY_OF_BLACK = np.float32(np.log(256))

# Frequencies are in cycles per cell, and energies in grey levels squared.
_FINE_FROM = 4
_FINE_TO = 6.9
_COARSE_FROM = 1.9
_COARSE_TO = 3.2
#: Lenses pass almost nothing this fine in both axes at once, so what is there is the sensor's noise.
_NOISE_COLUMN = 15
_NOISE_ROWS = (-13, 13, 16)
_MAX_NOISE = 150
_DIRECTIONS = 8
#: A cell with this much coarse detail has a texture. Glass has less, even as a poor JPEG.
_MIN_TEXTURE = 60
#: Tissue with a twentieth of its stain left still has this much.
_MIN_GRAIN = 12
#: Stained tissue has detail in proportion to its darkness. Without this, noise on a flat smear would pass as sharp.
_DETAIL_PER_DARKNESS = 0.5
_GLASS_LEVEL = 230


class Cells(NamedTuple):
    """What is measured of each cell. The last axes of every array are the cells'."""

    #: [directions,...] energy of details 5 to 8 px across, in the green channel.
    fine: Floats
    #: Energy of details 10 to 16 px across.
    coarse: Floats
    noise: Floats
    #: The shares of pixels that are stained, that are marks, and that are as dark as a nucleus.
    stained: Floats
    marks: Floats
    nuclei: Floats
    #: [3,...] each channel's mean over all pixels, with those that are not stained as zero.
    stained_colour: Floats
    #: [3,...] each channel's mean optical density, and its least.
    density: Floats
    least_density: Floats
    #: [3,...] the mean density, with the pixels that are not stained as zero.
    stained_density: Floats

    def take(self, numbers: Ints) -> "Cells":
        """The cells with these numbers, in their shape."""
        return Cells(*(measure.take(numbers, axis=-1) for measure in self))


class Appearance(NamedTuple):
    """The measures of N windows, each [N]. Side by side they are the columns of `judging.describe`."""

    #: The share of pixels that are stained. It is 0 on bare glass, however tinted.
    tissue: Floats
    #: Fine detail over coarse detail: about 0.23 when sharp, 0.12 at a blur of 1 px, 0.023 at 2 px and 0.003 at 3 px.
    focus: Floats
    #: How much more red, and blue, than green the stained pixels absorb, as shares of all that they absorb.
    red_hue: Floats
    blue_hue: Floats
    #: The square root of the stained pixels' optical density.
    darkness: Floats
    #: `focus` in the direction that has least, which motion leaves low. It is 1 unless tissue fills the window.
    directional_focus: Floats
    #: The share of pixels that are clearly darker than their surroundings.
    marks: Floats
    #: The share of cells that have a texture, and the strength of the strongest in grey levels.
    textured: Floats
    contrast: Floats
    #: The mean optical density of each channel.
    red: Floats
    green: Floats
    blue: Floats
    #: The optical density of each channel's clearest pixel, in the median cell.
    #: Tissue has clear gaps, and a film of ink has none.
    red_film: Floats
    green_film: Floats
    blue_film: Floats
    #: The share of the stain that no mix of haematoxylin and DAB explains.
    eosin: Floats
    #: 1 where the window is as pale as glass, but has the fine grain of tissue all over. Otherwise 0.
    faded: Floats


def describe_windows(image: Pixels, tops: Ints, lefts: Ints, height: int, width: int) -> Appearance:
    """The appearance of the N windows, each of a cell's size or more, with these corners in the uint8 [H,W,3] image."""
    image_width = image.shape[1]
    window_corners = np.asarray(tops, np.intp) * image_width + np.asarray(lefts, np.intp)
    corners = np.add.outer(_cell_corners(height, width, image_width), window_corners)
    # A cell is measured once, however many windows hold it.
    distinct_corners, numbers = np.unique(corners, return_inverse=True)
    cells = _measure_cells(image, distinct_corners)
    return _pool(cells.take(numbers.reshape(corners.shape)))


def describe_patches(pixels: Pixels) -> Appearance:
    """The appearance of uint8 [N,H,W,3] patches, each of a cell's size or more."""
    count, height, width, _ = pixels.shape
    # One under another, the patches are windows of one tall image, and share no cell.
    corners = np.add.outer(_cell_corners(height, width, width), np.arange(count) * (height * width))
    cells = _measure_cells(pixels.reshape(-1, width, 3), corners.ravel())
    return _pool(cells.take(np.arange(corners.size).reshape(corners.shape)))


@lru_cache
def _cell_corners(height: int, width: int, image_width: int) -> Ints:
    """The cells that cover a window at the image's corner. Each is named by the number of its top left pixel."""
    corners: Ints = np.add.outer(_cell_offsets(height) * image_width, _cell_offsets(width))
    return corners.ravel()


def _cell_offsets(length: int) -> Ints:
    """Where the cells that cover a window's side begin."""
    count = math.ceil(length / CELL_PX)
    return np.linspace(0, length - CELL_PX, count).astype(np.intp)


def _measure_cells(image: Pixels, corners: Ints) -> Cells:
    """The measures of the N cells whose top left pixels have these numbers in the uint8 [H,W,3] image."""
    energies, samples = _read_cells(image, corners)
    green = samples[_GREEN]
    sample_count = len(green)
    is_stained = samples.min(axis=0) < _STAINED_LEVEL
    # Whole numbers add up faster than floats, and 16 bits hold the sum of a cell's samples.
    stained_sums = (samples * is_stained.view(np.uint8)).sum(axis=1, dtype=np.uint16)
    mean_green = green.sum(axis=0, dtype=np.uint16) / np.float32(sample_count)

    # One is added so that black has a density. Working in place spares the allocator.
    density = samples.astype(np.float32)
    density += 1
    np.log(density, out=density)
    np.subtract(_DENSITY_OF_BLACK, density, out=density)
    return Cells(
        fine=energies[:_DIRECTIONS],
        coarse=energies[_DIRECTIONS],
        noise=energies[_DIRECTIONS + 1],
        stained=_share(is_stained),
        marks=_share(green < mean_green - _MARK_DEPTH),
        nuclei=_share(green < _NUCLEUS_LEVEL),
        stained_colour=stained_sums / np.float32(sample_count),
        density=_mean(density),
        least_density=density.min(axis=1),
        stained_density=np.einsum("csn,sn->cn", density, is_stained.astype(np.float32)) / sample_count,
    )


def _read_cells(image: Pixels, corners: Ints) -> tuple[Floats, Pixels]:
    """The N cells' band energies as [bands,N], and their colour samples as [3,samples,N].

    With the cells on the last axis, every later sum runs along whole rows.
    """
    height, width, _ = image.shape
    tops, lefts = np.divmod(corners, width)
    every_cell = as_strided(
        image,
        shape=(height - CELL_PX + 1, width - CELL_PX + 1, CELL_PX, CELL_PX, 3),
        strides=image.strides[:2] + image.strides,
    )
    grid = slice(_COLOUR_STEP_PX // 2, None, _COLOUR_STEP_PX)
    grid_side = CELL_PX // _COLOUR_STEP_PX
    energies = np.empty((_DIRECTIONS + 2, len(corners)), np.float32)
    samples = np.empty((3, grid_side, grid_side, len(corners)), np.uint8)
    for start in range(0, len(corners), _CELLS_AT_ONCE):
        chunk = slice(start, start + _CELLS_AT_ONCE)
        cells = every_cell[tops[chunk], lefts[chunk]]
        energies[:, chunk] = _band_energies(cells[..., _GREEN]).T
        samples[..., chunk] = cells[:, grid, grid].transpose(3, 1, 2, 0)
    return energies, samples.reshape(3, grid_side * grid_side, -1)


def _share(samples: Mask) -> Floats:
    """[N] shares of [samples,N] that are true. Bytes add up fastest, and a cell has under 256 samples."""
    share: Floats = samples.view(np.uint8).sum(axis=0, dtype=np.uint8) / np.float32(len(samples))
    return share


def _pool(cells: Cells) -> Appearance:
    """The appearance of N windows, from their cells as [...,cells of a window,N]."""
    # Noise is the same all over a window, so the median leaves out the cells whose sharp edges look like it.
    noise = np.minimum(_median(cells.noise), _MAX_NOISE)
    coarse = np.maximum(cells.coarse - noise, 0)
    is_textured = coarse > _MIN_TEXTURE + 2 * noise
    textured = _mean(is_textured)
    focus, directional_focus = _focus(cells, coarse, noise, is_textured)

    stained = _mean(cells.stained)
    # A trace of a light grey keeps the hue defined where nothing is stained.
    trace = 1 / 768
    stained_colour = (_mean(cells.stained_colour) + trace * _STAINED_LEVEL) / (stained + trace)
    red_stain, green_stain, blue_stain = -np.log(stained_colour / 255)
    total_stain = red_stain + green_stain + blue_stain

    density = _mean(cells.density)
    marks = _mean(cells.marks)
    # Glass may bear a speck, or a smear too faint to hold a nucleus.
    is_speck = (marks < 0.025) & (textured < 0.35)
    is_faint_smear = (marks < 0.08) & (stained < 0.05) & (_mean(cells.nuclei) < 0.003) & (textured < 0.95)
    is_glass = is_speck | is_faint_smear
    if is_glass.any():
        is_glass &= _has_colour_of_glass(density, cells.density[_GREEN])
    is_faded = is_glass & _has_grain_of_tissue(coarse, noise, density)

    red, green, blue = density
    red_film, green_film, blue_film = _median(cells.least_density)
    return Appearance(
        tissue=np.where(is_glass & ~is_faded, 0, np.maximum(stained, 0.01)),
        focus=focus,
        red_hue=(red_stain - green_stain) / total_stain,
        blue_hue=(blue_stain - green_stain) / total_stain,
        darkness=np.sqrt(total_stain),
        directional_focus=directional_focus,
        marks=marks,
        textured=textured,
        contrast=np.sqrt(coarse.max(axis=0)),
        red=red,
        green=green,
        blue=blue,
        red_film=red_film,
        green_film=green_film,
        blue_film=blue_film,
        eosin=_eosin(_mean(cells.stained_density), density, stained),
        faded=is_faded.astype(np.float32),
    )


def _mean(measure: Floats | Mask) -> Floats:
    """[...,N] means of [...,K,N]. On small arrays, `np.mean` takes twice as long."""
    means: Floats = np.add.reduce(measure, axis=-2, dtype=np.float32) / measure.shape[-2]
    return means


def _median(measure: Floats) -> Floats:
    """[...,N] medians of [...,K,N]. On so few, a sort is several times faster than `np.median`."""
    return np.sort(measure, axis=-2)[..., measure.shape[-2] // 2, :]


def _eosin(stained_density: Floats, density: Floats, stained: Floats) -> Floats:
    """[N] shares of eosin, from the [3,N] densities of the stained pixels and of all pixels."""
    # A little of every pixel counts, so that tissue too pale to be called stained has a stain too.
    stain = stained_density + 0.01 * density + 1e-6
    share = EOSIN_AXIS @ stain / stain.sum(axis=0)
    # JPEG keeps colour at half the resolution, which greys thin fibres and the walls of fat cells.
    # A hint of pink is enough for those.
    red, green, blue = stain
    thin_and_pink = (stained < 0.35) & (green > 1.1 * red) & (green > 1.02 * blue) & (blue > red)
    eosin: Floats = np.where(thin_and_pink, share + _EOSIN_LOST_TO_JPEG, share)
    return eosin


def _has_colour_of_glass(density: Floats, cell_greens: Floats) -> Mask:
    """Glass is nearly white, or else even, and no more than tinted or dim."""
    darkest_channel = density.max(axis=0)
    white = (darkest_channel < 0.17) & (cell_greens.max(axis=0) < 0.25)
    # Blur leaves tissue mottled from one cell to the next, long after its texture has gone.
    even = np.abs(cell_greens - density[_GREEN]).max(axis=0) < 0.025
    tint = darkest_channel - density.min(axis=0)
    tinted = (tint < 0.25) & (darkest_channel < 0.4)
    dim = (tint < 0.08) & (darkest_channel < 0.65)
    glass: Mask = white | (even & (tinted | dim))
    return glass


def _has_grain_of_tissue(coarse: Floats, noise: Floats, density: Floats) -> Mask:
    """Faded tissue is faintly pink, with about as much detail in every cell. Fat has detail only at its walls."""
    ranked = np.sort(coarse, axis=0)
    # One odd cell at each end is passed over.
    spare = int(len(ranked) > 2)
    least, most = ranked[spare], ranked[-1 - spare]
    red, green, blue = density
    grainy: Mask = (least > _MIN_GRAIN + noise) & (most < 8 * least) & (green > 1.11 * np.maximum(red, blue))
    return grainy


def _focus(cells: Cells, coarse: Floats, noise: Floats, is_textured: Mask) -> tuple[Floats, Floats]:
    """[N] each: fine over coarse detail in the median cell of tissue, and in the direction that has least."""
    level = 255 * np.exp(-cells.density[_GREEN])
    # Very dark tissue has little room for detail.
    darkening = np.minimum(np.maximum(_GLASS_LEVEL - level, 0), 1.5 * level)
    expected_detail = coarse + np.square(_DETAIL_PER_DARKNESS * darkening) + 10
    is_tissue = is_textured | (level < _DIM_LEVEL)
    tissue_cells = is_tissue.sum(axis=0)
    # As [directions,cells of a window,N], and zero for the cells that are not tissue.
    ratios = (cells.fine - noise) * (is_tissue / expected_detail)

    # With the median, a window at the border of a blurred field goes the way of its centre.
    cell_ratios = ratios.sum(axis=0) / _DIRECTIONS
    tissue_first = np.sort(np.where(is_tissue, cell_ratios, np.inf), axis=0)
    median = tissue_first[tissue_cells // 2, np.arange(len(tissue_cells))]
    focus = np.where(tissue_cells > 0, median, 0)

    # Motion blurs one direction alone. So does a lone straight edge, so this needs a window full of tissue.
    worst_direction = ratios.sum(axis=1).min(axis=0) / np.maximum(tissue_cells, 1)
    is_full = _mean((cells.stained > 0.5) & is_textured) > 0.75
    directional_focus = np.where(is_full, worst_direction, 1)
    return focus.clip(0, 1), directional_focus.clip(0, 1)


def _band_energies(green: Pixels) -> Floats:
    """[N,directions + 2] for uint8 [N,32,32]: the fine band's energy in each direction, then coarse and noise."""
    down, across, bands = _fourier_matrices()
    # One small product for each cell, which BLAS runs on the calling thread.
    rows = (green.astype(np.float32) @ across).view(np.complex64)
    spectrum = (down @ rows).view(np.float32).reshape(len(green), -1)
    np.square(spectrum, out=spectrum)
    energies: Floats = spectrum @ bands
    return energies


@cache
def _fourier_matrices() -> tuple[np.typing.NDArray[np.complex64], Floats, Floats]:
    """The rows and columns of a cell's Fourier transform that are needed, and each band's weights on its squares."""
    highest = int(_FINE_TO)
    vertical = np.array([*range(-highest, highest + 1), *_NOISE_ROWS])
    horizontal = np.array([*range(highest + 1), _NOISE_COLUMN])

    # Hann's taper keeps the cell's own borders, and its mean, out of the bands.
    positions = np.arange(CELL_PX)
    taper = np.sin(np.pi * (positions + 0.5) / CELL_PX) ** 2
    taper /= np.linalg.norm(taper)
    down = taper * np.exp(2j * np.pi * np.outer(vertical, positions) / CELL_PX)
    across = taper[:, np.newaxis] * np.exp(2j * np.pi * np.outer(positions, horizontal) / CELL_PX)

    y, x = np.meshgrid(vertical, horizontal, indexing="ij")
    radius = np.hypot(y, x)
    angle = np.arctan2(y, x)
    fine = (radius >= _FINE_FROM) & (radius <= _FINE_TO)
    directions = np.arange(_DIRECTIONS) * np.pi / _DIRECTIONS
    bands = [fine * np.cos(angle - direction) ** 16 for direction in directions]
    bands.append((radius >= _COARSE_FROM) & (radius <= _COARSE_TO))
    bands.append((x == _NOISE_COLUMN) & np.isin(y, _NOISE_ROWS))
    # Only half of the spectrum is computed, but the column of x = 0 is there whole.
    weights = np.stack([(band * np.where(x == 0, 0.5, 1)).ravel() for band in bands], axis=1)
    weights /= weights.sum(axis=0)
    real_and_imaginary = np.repeat(weights, 2, axis=0).astype(np.float32)
    return down.astype(np.complex64), across.astype(np.complex64).view(np.float32), real_and_imaginary
