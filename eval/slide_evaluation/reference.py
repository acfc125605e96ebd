"""The reference standard: what pathologists found on each scanned slide, from diagnoses, annotations or both."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import shapely

from sentinode.cases.lookup import SlideNames, look_up_slides
from sentinode.errors import InputError, some
from sentinode.eval.slide_evaluation.froc import Hits, TrueLesions
from sentinode.eval.slide_evaluation.labels import NORMAL, TUMOUR, Labels, add_label
from sentinode.formats.slide import Lesion, Summary
from sentinode.progress import Progress
from sentinode.slides.annotations.pairing import Annotations
from sentinode.slides.results.stored import StoredSlide
from sentinode.wording import count

# A slide that could not be opened has no known bounds.
_ANYWHERE = (0, 0, 2**31, 2**31)


@dataclass(frozen=True)
class DiagnosedSlide:
    """A slide's results, beside what pathologists found on it."""

    stored: StoredSlide
    #: As in `Labels`.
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

    def hits(self, lesions: Sequence[Lesion]) -> Hits | None:
        """Which of these lesions lie on its tumour."""
        if self.tumour is None:
            return None
        return TrueLesions(self.tumour, self.stored.grid.spacing_um).hits(lesions)


def look_up(written_names: Iterable[str], slides: Sequence[StoredSlide], where: Path | str) -> dict[str, str]:
    """`look_up_slides`, among stored slides."""
    names = [SlideNames(slide.name, slide.result.file_name, slide.result.summary.source) for slide in slides]
    return look_up_slides(written_names, names, where)


class Reference:
    """Diagnoses and annotations, matched to the slides of a folder of results."""

    def __init__(
        self,
        slides: Sequence[StoredSlide],
        labels: Labels | None,
        annotations: Annotations | None,
        ignore_unmatched_annotations: bool,
        progress: Progress,
    ) -> None:
        self.labels = labels
        self._annotations = annotations
        #: By the slide's name in the results.
        self.diagnoses: dict[str, str] = {}
        self.annotation_files: dict[str, Path] = {}
        #: What names none of the slides.
        self.unmatched_labels: dict[str, str] = {}
        self.unmatched_annotations: list[Path] = []
        if labels and labels.slides:
            self._match_labels(labels, slides, progress)
        if annotations:
            sources = {slide.name: Path(slide.result.summary.source) for slide in slides}
            # With diagnoses, a misnamed annotation cannot make its slide a normal one.
            lenient = ignore_unmatched_annotations or bool(self.diagnoses)
            self.annotation_files, self.unmatched_annotations = annotations.match(
                sources, progress, ignore_unmatched=lenient
            )

    def _match_labels(self, labels: Labels, slides: Sequence[StoredSlide], progress: Progress) -> None:
        names = look_up(labels.slides, slides, labels.path)
        if not names:
            raise InputError(
                f"{labels.path} names none of the slides. It has {some(labels.slides)}, "
                f"and the results have {some(slide.name for slide in slides)}."
            )
        for written, label in labels.slides.items():
            if written in names:
                add_label(self.diagnoses, names[written], label, labels.path)
            else:
                self.unmatched_labels[written] = label
        if self.unmatched_labels:
            absent = count(len(self.unmatched_labels), "slide")
            progress.note(f"{labels.path} names {absent} that the results lack: {some(self.unmatched_labels)}.")

    def diagnose(self, slide: StoredSlide, partly_annotated: Collection[str]) -> DiagnosedSlide | None:
        """What was found on the slide, or None if nothing says.

        Where there are annotations and no diagnoses, a slide with no annotation is normal, as in CAMELYON16.
        """
        diagnosis = self.diagnoses.get(slide.name)
        if self._annotations is None:
            return DiagnosedSlide(slide, diagnosis, tumour=None) if diagnosis else None

        tumour = shapely.Polygon()
        if slide.name in self.annotation_files:
            bounds = slide.grid.bounds_level0 if slide.result.is_scanned else _ANYWHERE
            tumour = self._annotations.tumour(self.annotation_files[slide.name], bounds)
        is_marked = not tumour.is_empty
        if diagnosis == NORMAL and is_marked:
            raise InputError(f"{slide.name} is labelled normal, and its annotation marks tumour. Correct one of them.")
        if diagnosis is None:
            if self.diagnoses and not is_marked:
                return None
            diagnosis = TUMOUR if is_marked else NORMAL
        lacks_marks = diagnosis != NORMAL and not is_marked
        if lacks_marks or slide.name in partly_annotated:
            return DiagnosedSlide(slide, diagnosis, tumour=None)
        return DiagnosedSlide(slide, diagnosis, tumour)
