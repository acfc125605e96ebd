"""Cutting from slides the fields to learn from: benign ones by how much they alarmed the model, and sure tumour."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely
from scipy import ndimage
from scipy.special import expit

from sentinode.arrays import Floats, Ints, Mask
from sentinode.errors import InputError, Refusal
from sentinode.export.adapting.from_slides.evidence import KnownSlide
from sentinode.formats.data import DataFacts
from sentinode.progress import Progress
from sentinode.slides.findings.heat_map import ScoreMap
from sentinode.slides.findings.masks import TOUCHING
from sentinode.slides.reading.plane import Plane
from sentinode.slides.reading.slide import Box
from sentinode.train.tissue.windows import Field, Windows

# With 96 px windows a field takes 0.37 MB, so these are 1.5 GB and 0.4 GB.
_FIELD_PX = 288
_MOST_BENIGN_FIELDS = 4000
_MOST_TUMOUR_FIELDS = 1000
# Even a field of low scores may be chosen, so that the model sees the site's ordinary tissue.
_CHANCE_FOR_ALL = 0.02
#: Mimics seldom score this over a whole field. On a negative slide, it is as likely that the diagnosis is wrong.
TOO_SURE = 0.97
# A positive slide's best lesion is trusted if it outscores this share of the negative slides.
_SURER_THAN = 0.5
# Its other lesions are trusted if they score nearly as high.
_NEARLY = 0.03


@dataclass(frozen=True)
class Tissue:
    """The windows to learn from, the slides that gave them, and those that could not be opened."""

    benign: Windows
    tumour: Windows
    slides: list[KnownSlide]
    refused: list[Refusal]

    def why_too_little(self, folds: Sequence[set[str]]) -> str | None:
        """What it lacks for a model to be learned without each fold in turn, if anything."""
        if all(len(self.tumour.without(fold)) and len(self.benign.without(fold)) for fold in folds):
            return None
        return (
            "It takes two cases with tumour that a person has marked, or that the model is surer of than of most "
            "negative slides, and two with benign tissue. Add positive slides, or outline the tumour on some."
        )


def gather(slides: Sequence[KnownSlide], facts: DataFacts, spacing_um: float, progress: Progress) -> Tissue:
    """Read the fields, at the model's spacing."""
    negative_scores = [slide.score for slide in slides if not slide.has_tumour]
    trusted_from = float(np.quantile(negative_scores, _SURER_THAN))
    benign: list[Field] = []
    tumour: list[Field] = []
    opened = []
    refused = []
    for done, slide in enumerate(slides):
        progress.update("Cutting fields", done, len(slides))
        scores = slide.stored.scan.first_look(slide.stored.grid, slide.stored.settings.positive)
        try:
            with slide.stored.open_slide() as pixels:
                cutter = _Cutter(slide, scores, Plane(pixels, spacing_um), facts)
                benign += cutter.fields(_benign_cells(slide, scores), _MOST_BENIGN_FIELDS // len(negative_scores))
                most = _MOST_TUMOUR_FIELDS // (len(slides) - len(negative_scores))
                tumour += cutter.fields(_tumour_cells(slide, scores, trusted_from), most)
            opened.append(slide)
        except InputError as error:
            refused.append(Refusal(slide.source, str(error)))
    progress.update("Cutting fields", len(slides), len(slides))
    size = facts.height, facts.width
    return Tissue(Windows(benign, *size), Windows(tumour, *size), opened, refused)


def _benign_cells(slide: KnownSlide, scores: ScoreMap) -> Mask:
    """[rows,columns]: the windows that are known to have no tumour."""
    rejected = _cells_in(slide.labels.normal, scores) & ~_cells_in(slide.labels.may_be_tumour, scores)
    if slide.has_tumour:
        return rejected
    return np.asarray(rejected | (~np.isnan(scores.odds) & ~_areas_reaching(TOO_SURE, slide, scores)))


def _tumour_cells(slide: KnownSlide, scores: ScoreMap, trusted_from: float) -> Mask:
    """[rows,columns]: the windows that people marked or, where they marked none, those of the surest lesions."""
    if not slide.labels.tumour.is_empty:
        return _cells_in(slide.labels.tumour, scores)
    if not (slide.has_tumour and slide.stored.result.lesions and slide.score >= trusted_from):
        return np.zeros(scores.odds.shape, bool)
    means = scores.mean_probability(slide.stored.settings.rule.smoothing_um)
    # The rim of a lesion is left out, since it may run into a mimic.
    core = (means >= slide.stored.settings.rule.threshold) & (scores.odds > 0)
    surest = _areas_reaching(means.max() - _NEARLY, slide, scores)
    return np.asarray(core & surest & ~_cells_in(slide.labels.normal, scores))


def _areas_reaching(probability: float, slide: KnownSlide, scores: ScoreMap) -> Mask:
    """The connected areas over a half in which some field's mean score is this high."""
    means = scores.mean_probability(slide.stored.settings.rule.smoothing_um)
    numbers, _ = ndimage.label(means >= 0.5, TOUCHING)
    return np.isin(numbers, np.setdiff1d(numbers[means >= probability], [0]))


def _cells_in(shape: shapely.Geometry, scores: ScoreMap) -> Mask:
    inside = np.zeros(scores.odds.shape, bool)
    if not shape.is_empty:
        rows, columns = np.nonzero(~np.isnan(scores.odds))
        shapely.prepare(shape)
        inside[rows, columns] = shapely.intersects_xy(shape, scores.grid.to_level0(np.column_stack([columns, rows])))
    return inside


class _Cutter:
    """Cuts one slide."""

    def __init__(self, slide: KnownSlide, scores: ScoreMap, plane: Plane, facts: DataFacts) -> None:
        self._case = slide.case
        self._scores = scores
        self._plane = plane
        self._window_size = np.array([facts.height, facts.width])

    def fields(self, cells: Mask, most: int) -> list[Field]:
        """Up to `most` fields that hold these windows. Those with high scores are likelier to be among them."""
        rows, columns = np.nonzero(cells)
        scores: Floats = expit(self._scores.odds[rows, columns])
        centres = self._plane.from_level0(self._scores.grid.to_level0(np.column_stack([columns, rows])))
        corners = (centres[:, ::-1] - self._window_size / 2).round().astype(int).clip(0)
        places, field_of = np.unique(corners // _FIELD_PX, axis=0, return_inverse=True)
        weights = np.bincount(field_of.ravel(), scores + _CHANCE_FOR_ALL)
        # The largest of these make a draw by weight with no repeats.
        lots = weights / np.random.default_rng(0).exponential(size=len(places))
        fields = []
        for number in np.sort(np.argsort(-lots)[:most]):
            inside = field_of.ravel() == number
            fields += self._field(corners[inside], scores[inside])
        return fields

    def _field(self, corners: Ints, scores: Floats) -> list[Field]:
        """The field of these windows, unless part of it cannot be read."""
        top, left = corners.min(axis=0).tolist()
        bottom, right = (corners.max(axis=0) + self._window_size).tolist()
        if bottom > self._plane.height or right > self._plane.width:
            return []
        pixels, holes = self._plane.read(Box(left, top, right - left, bottom - top))
        return [] if holes else [Field(self._case, pixels, corners - (top, left), scores)]
