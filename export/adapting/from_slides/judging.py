"""Judging a model as a hospital will: on whole slides, by the lesions that it finds and the spots that it raises."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from sentinode.errors import InputError
from sentinode.export.adapting.from_slides.evidence import KnownSlide
from sentinode.formats.bundle import Bundle
from sentinode.formats.slide import LesionRule
from sentinode.formats.stored import Frozen
from sentinode.progress import Progress
from sentinode.serve.slides import read_results, scan_slides
from sentinode.slides.findings.lesions import Findings
from sentinode.slides.results.stored import StoredSlide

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
    """The slides' results with this bundle, by their names. Those that it has not scanned yet go into `scratch`."""
    results = {
        slide.name: slide.stored for slide in slides if slide.stored.settings.model_sha256 == bundle.manifest.sha256
    }
    by_spacing: dict[float | None, list[KnownSlide]] = {}
    for slide in slides:
        if slide.name not in results:
            # The first scan may have been told its spacing. One that differs in x and y can only be the file's own.
            across_um, down_um = slide.stored.grid.spacing_um
            by_spacing.setdefault(across_um if across_um == down_um else None, []).append(slide)
    for number, (spacing_um, group) in enumerate(by_spacing.items()):
        names = {slide.stored.result.summary.source: slide.name for slide in group}
        out = scratch / str(number)
        scan_slides(
            bundle.folder,
            list(names),
            out,
            spacing_um=spacing_um,
            force_spacing=spacing_um is not None,
            threads=threads,
            progress=progress,
        )
        for result in read_results(out):
            row = result.result.summary
            if not result.result.is_scanned:
                raise InputError(f"{row.source} {row.reason}")
            results[names[row.source]] = result
    return results


def findings_at(threshold: float, results: Mapping[str, StoredSlide]) -> dict[str, Findings]:
    """Each slide's findings under the default rule with this threshold."""
    return {name: result.findings_under(LesionRule(threshold=threshold)) for name, result in results.items()}


def keeping_threshold(threshold: float, must_find: Sequence[StoredSlide]) -> float:
    """The threshold in use or, within reason, as much lower as it takes for these slides to have a lesion."""
    weakest = min(slide.result.summary.probability or 0 for slide in must_find)
    return round(min(threshold, max(weakest - _MARGIN, _LOWEST_THRESHOLD)), 3)
