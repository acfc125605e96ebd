"""What is known of each scanned slide: whose it is, whether it has tumour, and where."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import shapely
from scipy.stats import mannwhitneyu

from sentinode.cases.labels import Reviews
from sentinode.causes import Cause
from sentinode.errors import Refusal
from sentinode.progress import Progress
from sentinode.slides.annotations.cutting import Labels
from sentinode.slides.annotations.diagnoses import match_diagnoses, read_diagnoses, shows_tumour
from sentinode.slides.annotations.pairing import Annotations
from sentinode.slides.reading.content import is_at
from sentinode.slides.reading.pacs.server import is_on_pacs
from sentinode.slides.results.stored import StoredSlide
from sentinode.wording import count

#: Each of two folds must have cases of both kinds to learn from, and to be judged on.
LEAST_CASES = 2
# More slides than this add little, and each must be scanned again.
_MOST_SLIDES_OF_A_KIND = 150
# A model that ranks slides no better than this cannot show which of its findings are tumour.
_LEAST_SLIDE_AUC = 0.7
_CHANCE_OF_LUCK = 0.05
_NOTHING_MARKED = Labels(shapely.Polygon(), rest_is_normal=False)


@dataclass(frozen=True)
class KnownSlide:
    """A scanned slide with a diagnosis."""

    stored: StoredSlide
    case: str
    has_tumour: bool
    #: From reviewers' decisions, and from outlines.
    labels: Labels = _NOTHING_MARKED

    @property
    def name(self) -> str:
        """Its name in the results."""
        return self.stored.name

    @property
    def source(self) -> str:
        """Where its file was."""
        return self.stored.result.summary.source

    @property
    def sha256(self) -> str | None:
        """Of its file, where the result has it."""
        content = self.stored.result.content
        return None if content is None else content.sha256

    @property
    def score(self) -> float:
        """The highest threshold at which its scan has a lesion."""
        return self.stored.result.summary.probability or 0


def known_slides(
    results: Sequence[StoredSlide],
    labels: str | Path | None,
    annotations: str | Path | None,
    reviews: Reviews,
    progress: Progress,
) -> tuple[list[KnownSlide], list[Refusal]]:
    """The slides whose diagnoses the table gives or, with no table, the signed ones. And what cannot be used."""
    case_of = reviews.case_of
    scored = {
        slide.name: slide
        for slide in results
        if slide.result.summary.probability is not None and slide.name not in reviews.set_aside
    }
    has_tumour = dict(reviews.signed)
    refused: list[Refusal] = []
    if labels is not None:
        diagnoses = match_diagnoses(read_diagnoses(labels), results, case_of)
        case_of = diagnoses.case_of
        refused += diagnoses.refused
        has_tumour = {name: shows_tumour(label) for name, label in diagnoses.slides.items()}
        positive_cases = {case for case, label in diagnoses.cases.items() if shows_tumour(label)}
        positive_cases -= {case_of.get(name) for name, is_positive in has_tumour.items() if is_positive}
        undiagnosed = [slide for name, slide in scored.items() if name not in has_tumour]
        has_tumour |= dict.fromkeys(_highest_slides(undiagnosed, case_of, positive_cases), True)

    slides = [
        KnownSlide(slide, case_of.get(name, name), has_tumour[name], reviews.labels.get(name, _NOTHING_MARKED))
        for name, slide in scored.items()
        if name in has_tumour
    ]
    if annotations is not None:
        slides = _with_outlines(slides, Annotations(annotations), progress)
    usable, unusable = _enough_usable(slides)
    return usable, refused + unusable


def _highest_slides(slides: Sequence[StoredSlide], case_of: dict[str, str], cases: set[str]) -> list[str]:
    """A positive case does not say which slide has the tumour, so the one that scores highest stands for it."""
    by_score = sorted(slides, key=lambda slide: slide.result.summary.probability or 0)
    return list({case_of[slide.name]: slide.name for slide in by_score if case_of.get(slide.name) in cases}.values())


def _with_outlines(slides: list[KnownSlide], marks: Annotations, progress: Progress) -> list[KnownSlide]:
    sources = {slide.name: Path(slide.source) for slide in slides}
    files, _ = marks.match(sources, progress, ignore_unmatched=True)
    outlined = []
    for slide in slides:
        if slide.name in files:
            tumour = slide.labels.tumour.union(marks.tumour(files[slide.name], slide.stored.grid.bounds_level0))
            slide = replace(slide, labels=replace(slide.labels, tumour=tumour))
        outlined.append(slide)
    return outlined


def _enough_usable(slides: list[KnownSlide]) -> tuple[list[KnownSlide], list[Refusal]]:
    """A fair sample of each kind, always the same, and the slides that were passed over in drawing it."""
    rng = np.random.default_rng(0)
    kept: list[KnownSlide] = []
    refused = []
    for has_tumour in (True, False):
        of_kind = [slide for slide in slides if slide.has_tumour == has_tumour]
        rows = []
        for row in rng.permutation(len(of_kind)):
            if reason := _why_unusable(of_kind[row]):
                refused.append(Refusal(of_kind[row].source, reason))
            else:
                rows.append(row)
            if len(rows) == _MOST_SLIDES_OF_A_KIND:
                break
        kept += [of_kind[row] for row in sorted(rows)]
    return kept, refused


def _why_unusable(slide: KnownSlide) -> str | None:
    if not slide.has_tumour and not slide.labels.tumour.is_empty:
        return "is diagnosed as normal, and has tumour that was outlined or accepted. Correct one of them."
    if is_on_pacs(slide.source):
        return "is on a PACS, and only files are learned from. Save it as files, and scan those."
    content = slide.stored.result.content
    if content is None or not is_at(Path(slide.source), content):
        return f"{Cause('changed_since_scan')} If it has moved, name its new path to `sentinode slide`."
    return None


def fingerprint(slides: Sequence[KnownSlide]) -> str:
    """A hash of all that is known of the slides, which names none of them."""
    facts = [
        (slide.stored.result.result_id, slide.case, slide.has_tumour, slide.labels.tumour.wkb, slide.labels.normal.wkb)
        for slide in slides
    ]
    return hashlib.sha256(repr(facts).encode()).hexdigest()


def why_too_little(slides: Sequence[KnownSlide]) -> str | None:
    """What these slides lack for a model to be made and judged, if anything."""
    positive = {slide.case for slide in slides if slide.has_tumour and slide.stored.result.lesions}
    negative = {slide.case for slide in slides if not slide.has_tumour}
    if min(len(positive), len(negative)) < LEAST_CASES:
        return (
            f"It takes negative slides from {LEAST_CASES} cases or more, and positive slides in which the model finds "
            f"a lesion from {LEAST_CASES} more, to show that no tumour is lost. There are negative slides from "
            f"{count(len(negative), 'case')}, and such positive ones from {len(positive):,}. Ten of each is better."
        )
    scores = [[slide.score for slide in slides if slide.has_tumour == kind] for kind in (True, False)]
    test = mannwhitneyu(*scores, alternative="greater")
    auc = test.statistic / (len(scores[0]) * len(scores[1]))
    if auc < _LEAST_SLIDE_AUC or test.pvalue > _CHANCE_OF_LUCK:
        return (
            f"The positive slides are not shown to score higher than the negative ones (AUC {auc:.2f} on "
            f"{count(len(slides), 'slide')}). Check that each diagnosis is beside its own slide, or add slides."
        )
    return None


def case_folds(slides: Sequence[KnownSlide], with_tumour: set[str], number: int) -> list[set[str]]:
    """The cases, dealt into folds that each get their share of those `with_tumour` to learn, and of false findings."""
    by_case: dict[str, list[KnownSlide]] = defaultdict(list)
    for slide in slides:
        by_case[slide.case].append(slide)

    def rank(case: str) -> tuple[bool, float]:
        return case in with_tumour, max(slide.score for slide in by_case[case])

    in_order = sorted(sorted(by_case), key=rank, reverse=True)
    return [set(in_order[fold::number]) for fold in range(number)]
