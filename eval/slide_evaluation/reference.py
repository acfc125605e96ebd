"""The reference standard: what pathologists found on each scanned slide, from diagnoses, annotations or both."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import shapely

from sentinode.errors import InputError, Refusal
from sentinode.eval.slide_evaluation.figures import Outcome
from sentinode.eval.slide_evaluation.froc import CHALLENGE_SPACING_UM, TrueLesions
from sentinode.eval.slide_evaluation.selection import fingerprint
from sentinode.formats.slide import Summary
from sentinode.settings import Setting
from sentinode.slides.annotations.diagnoses import NORMAL, TUMOUR, Diagnoses
from sentinode.slides.annotations.pairing import Annotations
from sentinode.slides.findings.lesions import Findings
from sentinode.slides.findings.verdict import verdict_of
from sentinode.slides.results.stored import StoredSlide

# A slide that could not be opened has no known bounds.
_ANYWHERE = (0, 0, 2**31, 2**31)


@dataclass(frozen=True)
class DiagnosedSlide:
    """A slide's results, beside what pathologists found on it."""

    stored: StoredSlide
    #: The same for slides that are not independent: those of one case, or copies of one file.
    group: str
    diagnosis: str
    #: All its tumour at level 0. A slide of which that is not known has None, and does not count towards FROC.
    tumour: shapely.Geometry | None

    @property
    def summary(self) -> Summary:
        """Its row of `slides.csv`."""
        return self.stored.result.summary

    @property
    def has_tumour(self) -> bool:
        """Whether it has tumour of any size."""
        return self.diagnosis != NORMAL

    def outcome(self, findings: Findings | None = None) -> Outcome:
        """What the scan made of it, or what another rule's `findings` do."""
        result = self.stored.result
        if findings is None:
            probability, verdict = self.summary.probability, self.summary.verdict
            lesions, spots = result.lesions, self.stored.spots if result.is_scanned else ()
        else:
            probability, verdict = findings.probability, verdict_of(self.summary.status, findings)
            lesions, spots = findings.lesions, findings.spots
        outcome = Outcome(self.group, self.diagnosis, probability, verdict)
        # With no score, a tumour slide's lesions are missed. A normal slide would only thin out the false positives.
        if self.tumour is None or (probability is None and not self.has_tumour):
            return outcome
        truth = TrueLesions(self.tumour, result.grid.spacing_um if result.grid else CHALLENGE_SPACING_UM)
        return outcome._replace(lesion_hits=truth.hits(lesions), spot_hits=truth.hits(spots))


@dataclass(frozen=True)
class Reference:
    """Diagnoses and annotations, by the names of the slides in a folder of results."""

    diagnoses: Diagnoses
    annotations: Annotations | None
    annotation_files: dict[str, Path]
    unmatched_annotations: list[Path]
    partly_annotated: Collection[str]
    unannotated_are_normal: bool

    def diagnose(self, slides: Sequence[StoredSlide]) -> tuple[list[DiagnosedSlide], list[Refusal]]:
        """The slides that have a diagnosis, and why some slides are not in the figures."""
        diagnosed, refused = [], []
        for stored in slides:
            row = stored.result.summary
            slide = self._diagnosed(stored)
            if slide:
                diagnosed.append(slide)
            if row.probability is None:
                cause = "is a tumour slide that was not scored" if slide and slide.has_tumour else "has no score"
                reason = f"{cause} ({row.status.replace('_', ' ')})."
                if row.cause:
                    reason += f" It {row.cause.for_page()}"
                refused.append(Refusal(row.source or row.slide, reason))
            elif slide is None and self.diagnoses.case_of.get(row.slide) not in self.diagnoses.cases:
                refused.append(Refusal(row.source, self._why_undiagnosed()))
        return diagnosed, refused

    def _why_undiagnosed(self) -> str:
        if self.annotations is None:
            return "has no label, so it is in none of the figures."
        remedy = f"If it is normal, label it so, or pass {Setting('unannotated_are_normal', True)}."
        return f"has no label and no marked tumour, so it is in none of the figures. {remedy}"

    def _diagnosed(self, slide: StoredSlide) -> DiagnosedSlide | None:
        """What was found on the slide, or None if nothing says."""
        tumour = shapely.Polygon()
        if self.annotations and slide.name in self.annotation_files:
            bounds = slide.grid.bounds_level0 if slide.result.is_scanned else _ANYWHERE
            tumour = self.annotations.tumour(self.annotation_files[slide.name], bounds)
        is_marked = not tumour.is_empty

        diagnosis = self.diagnoses.slides.get(slide.name)
        if diagnosis == NORMAL and is_marked:
            raise InputError(f"{slide.name} is labelled normal, and its annotation marks tumour. Correct one of them.")
        if diagnosis is None:
            if not is_marked and not self.unannotated_are_normal:
                return None
            diagnosis = TUMOUR if is_marked else NORMAL

        case = self.diagnoses.case_of.get(slide.name)
        group = f"case {case}" if case else f"slide {fingerprint(slide) or slide.name}"
        lacks_marks = diagnosis != NORMAL and not is_marked
        is_outlined = self.annotations is not None and not lacks_marks and slide.name not in self.partly_annotated
        return DiagnosedSlide(slide, group, diagnosis, tumour if is_outlined else None)
