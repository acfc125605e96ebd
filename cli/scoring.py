"""`sentinode predict`, `submit` and `eval`."""

from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from sentinode.cli import options, slide_evaluation, slides
from sentinode.cli.terminal import TERMINAL
from sentinode.engine_options import FASTEST_ENGINE, EngineOptions
from sentinode.errors import UsageError, require
from sentinode.wording import count, figure, interval

if TYPE_CHECKING:
    from sentinode.serve import Predictor

PatchSpacing = Annotated[
    float | None,
    Option("--mpp", help="The patches' microns per pixel. With it, the centre of a patch of any size is scored."),
]


def open_predictor(bundle: Path, engine: EngineOptions, batch_size: int | None = None) -> "Predictor":
    """A predictor that reports to the terminal."""
    from sentinode.serve import Predictor

    return Predictor(bundle, batch_size=batch_size, progress=TERMINAL, **engine.keywords())


def predict(
    bundle: options.Bundle,
    inputs: Annotated[list[Path], Argument(help="Image files or HDF5 files, or folders of them.")],
    out: options.OutFile = Path("scores.csv"),
    mpp: PatchSpacing = None,
    engine: EngineOptions = FASTEST_ENGINE,
    batch_size: options.EngineBatch = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Score patches into a CSV file."""
    with open_predictor(bundle, engine, batch_size) as predictor:
        written = predictor.write_scores(inputs, out, spacing_um=mpp, overwrite=overwrite)
    TERMINAL.say(f"{out} holds {count(written.rows, 'score')}.")
    facts = predictor.manifest.data
    if facts.positive is not None:
        shown, stored = facts.shown_classes[facts.positive], facts.classes[facts.positive]
        in_file = "" if shown == stored else f", which the prediction column calls {stored}"
        TERMINAL.say(f"The probability is that of {shown}{in_file}.")
    TERMINAL.finish(written.refused)


def submit(
    bundle: options.Bundle,
    kaggle: Annotated[Path, Argument(help="Kaggle's download, with test/ and sample_submission.csv.")],
    out: options.OutFile = Path("submission.csv"),
    engine: EngineOptions = FASTEST_ENGINE,
    overwrite: options.Overwrite = False,
) -> None:
    """Write a Kaggle submission."""
    from sentinode.eval import submit

    with open_predictor(bundle, engine) as predictor:
        TERMINAL.say(f"{out} holds {submit(predictor, kaggle, out, overwrite=overwrite):,} probabilities.")


def evaluate(
    bundle: options.Bundle,
    data: Annotated[Path, Argument(help="Labelled patches, as for `train`, or a folder that `slide` wrote.")],
    out: options.OutFolder = Path("evaluation"),
    split: Annotated[str, Option(help="test, or valid for the model's own validation split.")] = "test",
    groups: options.Groups = None,
    positive: options.Positive = None,
    mpp: PatchSpacing = None,
    against: Annotated[
        Path | None, Option(help="A second bundle to compare with or, for slides, its folder of results.")
    ] = None,
    degrade: Annotated[bool, Option(help="Also measure AUC under blur, JPEG and a colour shift.")] = True,
    labels: slide_evaluation.Labels = None,
    annotations: slide_evaluation.Annotations = None,
    tumour: slides.Tumour = None,
    not_tumour: slides.NotTumour = None,
    unannotated_are_normal: slide_evaluation.UnannotatedAreNormal = False,
    ignore_unmatched_annotations: slide_evaluation.IgnoreUnmatched = False,
    exclude: slide_evaluation.Exclude = None,
    exclude_from_froc: slide_evaluation.ExcludeFromFroc = None,
    refit: slide_evaluation.Refit = False,
    specificity: slide_evaluation.Specificity = 0.95,
    sensitivity: slide_evaluation.Sensitivity = 0.99,
    engine: EngineOptions = FASTEST_ENGINE,
    overwrite: options.Overwrite = False,
) -> None:
    """Measure a bundle on labelled patches or on diagnosed slides, and write a report."""
    from sentinode.eval import evaluate
    from sentinode.formats.slide import SlideBatch

    if not refit and (specificity, sensitivity) != (0.95, 0.99):
        raise UsageError("--specificity and --sensitivity are targets for a new rule. Add --refit.")
    if labels or annotations:
        if groups or positive or mpp is not None or split != "test":
            raise UsageError("--groups, --mpp, --positive and --split are for patches. Leave them out for slides.")
        require("slide", "openslide", "scipy", "shapely")
        from sentinode.eval.slide_evaluation import evaluate_slides

        result = evaluate_slides(
            bundle,
            data,
            annotations,
            out,
            labels=labels,
            tumour=tumour or (),
            not_tumour=not_tumour or (),
            unannotated_are_normal=unannotated_are_normal,
            ignore_unmatched_annotations=ignore_unmatched_annotations,
            exclude=exclude or (),
            exclude_from_froc=exclude_from_froc or (),
            against=against,
            refit_specificity=specificity if refit else None,
            sensitivity=sensitivity,
            overwrite=overwrite,
            progress=TERMINAL,
            **engine.keywords(),
        )
        slide_evaluation.show(result)
        return
    if SlideBatch.is_in(data) or refit or exclude or exclude_from_froc:
        raise UsageError("Slides are evaluated against what pathologists found. Give --labels, --annotations or both.")
    with (
        open_predictor(bundle, engine) as predictor,
        open_predictor(against, engine) if against else nullcontext() as other,
    ):
        result = evaluate(
            predictor,
            data,
            out,
            split=split,
            groups=groups,
            positive=positive,
            spacing_um=mpp,
            against=other,
            degrade=degrade,
            overwrite=overwrite,
        )
    figures = result.metrics
    TERMINAL.say(figures["auc_undefined"] or f"AUC {figures['auc']:.4f}{interval(figures['auc_interval'])}")
    TERMINAL.say(f"Accuracy {figures['accuracy']:.4f} on {count(figures['patches'], 'patch', 'patches')}")
    facts = predictor.manifest.data
    if facts.positive is not None:
        name = facts.shown_classes[facts.positive]
        TERMINAL.say(
            f"For {name}: sensitivity {figure(figures['sensitivity'])}, specificity {figure(figures['specificity'])}"
        )
    compared = figures["comparison"]
    if compared:
        difference = figure(compared["lead"], "+.4f") + interval(compared["lead_interval"], "+.4f")
        TERMINAL.say(f"AUC minus that of {against}: {difference}")
    TERMINAL.say(f"Report: {result.report}")
    TERMINAL.finish(result.refused)
