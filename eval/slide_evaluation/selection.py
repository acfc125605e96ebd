"""Which slides of a folder of results may be measured together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from sentinode.cases.casebook import Casebook
from sentinode.cases.reviewed_case import CaseReview
from sentinode.errors import InputError, some
from sentinode.formats.bundle import Manifest
from sentinode.formats.slide import Fitted
from sentinode.progress import Progress
from sentinode.serve.engines.choice import find_bundle
from sentinode.slides.results.lookup import SlideNames, look_up_slides
from sentinode.slides.results.stored import StoredSlide, read_results
from sentinode.wording import count


@dataclass(frozen=True)
class Selection:
    """A folder's slides and cases, and the bundle that scanned them."""

    manifest: Manifest
    every_slide: list[StoredSlide]
    cases: list[CaseReview]
    #: The names of the slides that the user left out, and of those that do not stand for a node's H&E.
    excluded: list[str]
    set_aside: list[str]
    #: The others, and the first of them that was scanned. All were scanned as that was.
    slides: list[StoredSlide]
    first_scanned: StoredSlide

    @property
    def case_of(self) -> dict[str, str]:
        """The case of each slide that has one."""
        return {slide.name: case.key.case for case in self.cases for slide in case.slides if case.key.case}


def select(bundle: str | Path, results: str | Path, exclude: Sequence[str], progress: Progress) -> Selection:
    """Read the folder. Raises unless `bundle` scanned the slides to measure, all in one way."""
    every_slide = read_results(results)
    cases = list(Casebook(Path(results), read_only=True).cases())
    excluded = named_slides(exclude, every_slide, progress)
    set_aside = [slide.name for case in cases for slide in case.slides if slide.role != "node" and not slide.is_awaited]
    unwanted = {*excluded, *set_aside}
    slides = [slide for slide in every_slide if slide.name not in unwanted]
    manifest = find_bundle(bundle).manifest
    _check_model(slides, manifest, results, bundle)
    return Selection(manifest, every_slide, cases, excluded, set_aside, slides, first_of_alike(slides, results))


def named_slides(written_names: Sequence[str], slides: Sequence[StoredSlide], progress: Progress) -> list[str]:
    """The names in the results of the slides that the user excludes."""
    names = look_up_slides(written_names, [SlideNames.of(slide.result) for slide in slides], "The slides to exclude")
    absent = [written for written in written_names if written not in names]
    if absent:
        progress.note(f"The results have no slide to exclude that is named {some(absent)}.")
    return sorted(set(names.values()))


def fingerprint(slide: StoredSlide) -> str | None:
    """The hash by which it is known under any name, in any folder."""
    return slide.result.content.sha256 if slide.result.content else None


def fitted_slides(
    slides: Mapping[str, StoredSlide], case_of: Mapping[str, str], manifest: Manifest | None = None
) -> dict[str, Fitted]:
    """The slides that the model or the rule was fitted on, and the others of their cases, which would flatter too."""
    known_to_model = set(manifest.fitted_on if manifest else ())
    fitted: dict[str, Fitted] = {}
    # The model comes last, so that it is named where both were fitted.
    for what in ("rule", "model"):
        names = {name for name, slide in slides.items() if slide.result.fitted == what}
        if what == "model":
            # An earlier release can scan with the bundle, and notes nothing of this in the result.
            names |= {name for name, slide in slides.items() if fingerprint(slide) in known_to_model}
        cases = {case_of[name] for name in names if name in case_of}
        fitted |= {name: what for name in slides if name in names or case_of.get(name) in cases}
    return fitted


def first_of_alike(slides: Sequence[StoredSlide], results: str | Path) -> StoredSlide:
    """The first slide that was scanned. Raises unless all were scanned in one way."""
    scanned = [slide for slide in slides if slide.result.is_scanned]
    if not any(slide.result.summary.probability is not None for slide in scanned):
        raise InputError(f"No slide in {results} has a score. Its slides.csv says why.")
    first = _how_scanned(scanned[0])
    for slide in scanned:
        differences = [name for name, value in _how_scanned(slide).items() if value != first[name]]
        if differences:
            raise InputError(
                f"{scanned[0].name} and {slide.name} were scanned with a different {' and '.join(differences)}, so "
                "their figures cannot be put together. Scan all the slides with the same settings, or exclude some."
            )
    return scanned[0]


def _check_model(slides: Sequence[StoredSlide], manifest: Manifest, results: str | Path, bundle: str | Path) -> None:
    """Raise unless this bundle scanned the slides."""
    scanned = [slide for slide in slides if slide.result.is_scanned]
    by_other_models = [slide.name for slide in scanned if slide.settings.model_sha256 != manifest.sha256]
    if by_other_models:
        raise InputError(
            f"{results} has {count(len(by_other_models), 'slide')} scanned with another model than {bundle}: "
            f"{some(by_other_models)}. Name the bundle that scanned them, scan them again, or exclude them."
        )


def _how_scanned(slide: StoredSlide) -> dict[str, object]:
    return {
        "release": slide.result.quality_checked,
        "model": slide.settings.model_sha256,
        "lesion rule": slide.settings.rule,
        "screen": slide.settings.screen_sha256,
        "stride": slide.settings.stride,
        "positive class": slide.settings.positive,
        "model spacing": slide.settings.model_spacing_um,
    }
