"""Judging a model as a hospital will: on whole slides, by the lesions that it finds and the spots that it raises."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from sentinode.errors import InputError
from sentinode.export.adapting.from_slides.evidence import KnownSlide
from sentinode.formats.bundle import Bundle
from sentinode.formats.slide import LesionRule
from sentinode.formats.stored import Frozen
from sentinode.progress import Progress
from sentinode.serve.slides.settings import lesion_class, lesion_rule
from sentinode.serve.slides.trial import scan_for_trial
from sentinode.slides.findings.heat_map import MEASURING_STRIDE
from sentinode.slides.findings.lesions import Findings
from sentinode.slides.results.stored import StoredSlide, read_results

# Under this, a lesion would be little more than a spot.
_LOWEST_THRESHOLD = 0.5
# Other slides will score a little lower than the weakest of these.
_MARGIN = 0.02
# A smaller fall in false findings is not worth validating a new model for.
_MOST_FALSE_SHARE = 0.8


class SlideFigures(Frozen):
    """What a model makes of the diagnosed slides."""

    positive_slides: int
    positives_found: int
    negative_slides: int
    negatives_with_lesion: int
    #: Lesions and suspicious spots, on the negative slides.
    false_spots: int
    negative_mm2: float

    @classmethod
    def of(cls, slides: Sequence[KnownSlide], findings: Mapping[str, Findings]) -> "SlideFigures":
        """From each slide's findings, by its name."""
        positive = [findings[slide.name] for slide in slides if slide.has_tumour]
        negative = [findings[slide.name] for slide in slides if not slide.has_tumour]
        areas = [slide.stored.result.summary.scanned_mm2 or 0 for slide in slides if not slide.has_tumour]
        return cls(
            positive_slides=len(positive),
            positives_found=sum(bool(found.lesions) for found in positive),
            negative_slides=len(negative),
            negatives_with_lesion=sum(bool(found.lesions) for found in negative),
            false_spots=sum(len(found.lesions) + found.spots_found for found in negative),
            negative_mm2=round(sum(areas), 2),
        )

    def gains_on(self, before: "SlideFigures") -> bool:
        """Whether it raises clearly fewer false spots or false lesions, and no more of the other."""
        pairs = (self.false_spots, before.false_spots), (self.negatives_with_lesion, before.negatives_with_lesion)
        return all(new <= old for new, old in pairs) and any(new < _MOST_FALSE_SHARE * old for new, old in pairs)


def scanned_by(
    bundle: Bundle, slides: Sequence[KnownSlide], scratch: Path, threads: int, progress: Progress
) -> dict[str, StoredSlide]:
    """The slides' results with this bundle and its defaults, by their names. New ones go into `scratch`."""
    results = {slide.name: slide.stored for slide in slides if _is_default_scan(slide.stored, bundle)}
    others = {slide.source: slide.stored for slide in slides if slide.name not in results}
    if not others:
        return results
    scan_for_trial(bundle.folder, others.values(), scratch, stride=MEASURING_STRIDE, threads=threads, progress=progress)
    for scanned in read_results(scratch):
        row = scanned.result.summary
        if not scanned.result.is_scanned:
            raise InputError(f"{row.source} {row.reason}")
        name = others[row.source].name
        results[name] = StoredSlide(scanned.folder, scanned.result.with_row(slide=name))
    return results


def _is_default_scan(slide: StoredSlide, bundle: Bundle) -> bool:
    """Only scans that were made alike can be compared."""
    settings = slide.settings
    positive = lesion_class(bundle, None)
    return (
        slide.result.quality_checked
        and settings.model_sha256 == bundle.manifest.sha256
        and settings.positive == positive
        and settings.stride == MEASURING_STRIDE
        and settings.screen is None
        and settings.rule == lesion_rule(bundle, positive, None)
    )


def findings_at(threshold: float, results: Mapping[str, StoredSlide]) -> dict[str, Findings]:
    """Each slide's findings under the default rule with this threshold."""
    return {name: result.findings_under(LesionRule(threshold=threshold)) for name, result in results.items()}


def keeping_threshold(threshold: float, must_find: Sequence[StoredSlide]) -> float:
    """The threshold in use or, within reason, as much lower as it takes for these slides to have a lesion."""
    weakest = min(slide.result.summary.probability or 0 for slide in must_find)
    return round(min(threshold, max(weakest - _MARGIN, _LOWEST_THRESHOLD)), 3)
