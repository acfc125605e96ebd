"""From a user's options to the settings of a scan."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from scipy.special import expit, logit

from sentinode.engine_options import EngineOptions
from sentinode.errors import InputError, UsageError, check_choice
from sentinode.formats.bundle import Bundle
from sentinode.formats.rule import FittedRule
from sentinode.formats.slide import SCAN, Fitted, LesionRule, ScanSettings, ScreenSettings, SlideResult
from sentinode.settings import Setting
from sentinode.slides.findings.heat_map import MEASURING_STRIDE
from sentinode.slides.reading.slide import check_spacing
from sentinode.slides.results.stored import StoredSlide
from sentinode.system.remote import Remote

# A bundle's threshold is for one patch. The rule's is for a whole field, which normal tissue fills less often, so it is
# lower: this share of the patch threshold, in log-odds.
_SHARE_OF_LOG_ODDS = 0.55
# A threshold that rounds to 1 has no log-odds.
_MAX_THRESHOLD = 0.9999
_SLIDES_ASKED = 20


@dataclass(frozen=True)
class ScanRequest:
    """All that is needed to scan a slide, here or on another machine."""

    #: A folder, or a shipped bundle's name.
    bundle: str
    settings: ScanSettings
    #: For slides that record no plausible spacing or, with `force_spacing`, for all.
    spacing_um: float | None
    force_spacing: bool
    allow_dense: bool
    engine: EngineOptions
    overwrite: bool
    report: Callable[[StoredSlide], None] | None
    #: By a slide's `Content.sha256`.
    fitted: dict[str | None, Fitted]
    #: That of the results in the folder, which `auto` keeps to.
    usual_precision: str | None
    #: The bundle that `settings.screen` describes.
    screen: str | None
    pacs: Remote | None = None


def portable_name(bundle: str | Path) -> str:
    """What finds the bundle in another process. On another machine, a shipped bundle is found by its name."""
    return str(Path(bundle).resolve() if Path(bundle).exists() else bundle)


def screen_settings(screen: Bundle, model: Bundle, settings: ScanSettings) -> ScreenSettings:
    """How `screen` scans for `model`. It looks for its positive class or, with none, for the model's by name."""
    facts = screen.manifest.data
    if screen.manifest.sha256 == model.manifest.sha256:
        raise UsageError(f"A model cannot be its own screen. Leave out {Setting('screen')}, or name a smaller model.")
    wanted = model.manifest.data.classes[settings.positive]
    # Two models' classes may have the same names, such as 0 and 1, and other meanings.
    is_usual_class = model.manifest.data.positive in (None, settings.positive)
    if is_usual_class and facts.positive is not None:
        positive: int = facts.positive
    elif facts.positive is None and wanted in facts.classes:
        positive = facts.classes.index(wanted)
    else:
        raise UsageError(f"{screen.folder} does not look for {wanted!r}, so it cannot screen for it.")
    if facts.spacing_um is None:
        raise InputError(f"{screen.folder} does not record its microns per pixel. Export it again with them.")
    spacing_um = model_spacing(screen, None)
    # Its windows lie no further apart than the model's, or else just near enough to cover all the tissue.
    steps = int(round(settings.stride * settings.model_spacing_um / spacing_um) / MEASURING_STRIDE)
    stride = max(1, steps) * MEASURING_STRIDE
    return ScreenSettings(
        model_sha256=screen.manifest.sha256, model_spacing_um=spacing_um, positive=positive, stride=stride
    )


def usual_precision(results: Path, model_sha256: str) -> str | None:
    """The precision of a slide that this model has scanned into the folder. Only a few slides are asked."""
    for scan in islice(results.glob(f"*/{SCAN}"), _SLIDES_ASKED):
        with suppress(InputError, OSError):
            engine = SlideResult.read(scan.parent).engine
            if engine.get("model_sha256") == model_sha256:
                return str(engine["precision"])
    return None


def model_spacing(bundle: Bundle, given: float | None) -> float:
    """The microns per pixel that the model takes."""
    facts = bundle.manifest.data
    check_spacing("model_spacing_um", given)
    if facts.grey:
        raise InputError(f"{bundle.folder} takes grey images, and slides are in colour. Use a model of stained tissue.")
    if given and facts.spacing_um and given != facts.spacing_um:
        raise UsageError(
            f"{bundle.folder} was trained at {facts.spacing_um:g} um per pixel. "
            f"Leave out {Setting('model_spacing_um')}."
        )
    spacing_um = given or facts.spacing_um
    if spacing_um is None:
        raise InputError(
            f"{bundle.folder} does not record the microns per pixel of its training patches. Give them with "
            f"{Setting('model_spacing_um')} (PatchCamelyon's are 0.972), or record them when you export the bundle."
        )
    return spacing_um


def lesion_class(bundle: Bundle, positive: str | None) -> int:
    """The number of the class that lesions are made of."""
    facts = bundle.manifest.data
    if positive is not None:
        check_choice("class", positive, facts.classes)
        return facts.classes.index(positive)
    if facts.positive is None:
        raise UsageError(
            f"{bundle.folder} has {len(facts.classes)} classes. Name the lesions' with {Setting('positive')}."
        )
    return facts.positive


def lesion_rule(bundle: Bundle, label: int, saved: FittedRule | None, **given: float | None) -> LesionRule:
    """The rule: what is `given`, then what was `saved`, then the defaults."""
    manifest = bundle.manifest
    values = {} if saved is None else saved.rule.model_dump()
    values |= {name: value for name, value in given.items() if value is not None}
    if "threshold" not in values:
        if label != manifest.data.positive or manifest.lesion_threshold is None:
            name = manifest.data.classes[label]
            raise UsageError(f"{bundle.folder} has no lesion threshold for {name!r}. Give {Setting('threshold')}.")
        values["threshold"] = default_threshold(manifest.lesion_threshold)
    return LesionRule.checked(**values)


def fitted_slides(bundle: Bundle, screen: Bundle | None, saved: FittedRule | None) -> dict[str | None, Fitted]:
    """The slides that the rule, the model or its screen was fitted on."""
    fitted: dict[str | None, Fitted] = dict.fromkeys(saved.fitted_on if saved else (), "rule")
    for model in filter(None, (bundle, screen)):
        fitted.update(dict.fromkeys(model.manifest.fitted_on, "model"))
    return fitted


def default_threshold(patch_threshold: float) -> float:
    """The rule's threshold, from the probability that 99% of the model's normal validation patches stay below."""
    log_odds = logit(min(patch_threshold, _MAX_THRESHOLD))
    return round(float(expit(_SHARE_OF_LOG_ODDS * log_odds)), 3)


def patch_threshold_behind(threshold: float) -> float:
    """What a bundle records, so that the rule's default is this threshold, which was set on slides."""
    return float(expit(logit(threshold) / _SHARE_OF_LOG_ODDS))
