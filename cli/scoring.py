"""`sentinode predict`, `submit` and `eval`."""

from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from sentinode.cli import options, slides
from sentinode.cli.terminal import TERMINAL
from sentinode.errors import UsageError
from sentinode.wording import figure

if TYPE_CHECKING:
    from sentinode.serve import Predictor


def open_predictor(
    bundle: Path, runtime: str, device: str, precision: str, threads: int | None, batch_size: int | None = None
) -> "Predictor":
    """A predictor that reports to the terminal."""
    from sentinode.serve import Predictor

    return Predictor(
        bundle,
        runtime=runtime,
        device=device,
        precision=precision,
        threads=threads,
        batch_size=batch_size,
        progress=TERMINAL,
    )


def predict(
    bundle: options.Bundle,
    inputs: Annotated[list[Path], Argument(help="Image files, folders of them, or HDF5 files.")],
    out: options.OutFile = Path("scores.csv"),
    runtime: options.Runtime = "auto",
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    threads: options.Threads = None,
    batch_size: options.EngineBatch = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Score patches into a CSV file."""
    with open_predictor(bundle, runtime, device, precision, threads, batch_size) as predictor:
        written = predictor.write_scores(inputs, out, overwrite=overwrite)
    TERMINAL.say(f"{out} holds {written.rows:,} scores.")
    TERMINAL.finish(written.refused)


def submit(
    bundle: options.Bundle,
    kaggle: Annotated[Path, Argument(help="Kaggle's download, with test/ and sample_submission.csv.")],
    out: options.OutFile = Path("submission.csv"),
    runtime: options.Runtime = "auto",
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    threads: options.Threads = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write a Kaggle submission."""
    from sentinode.eval import submit

    with open_predictor(bundle, runtime, device, precision, threads) as predictor:
        TERMINAL.say(f"{out} holds {submit(predictor, kaggle, out, overwrite=overwrite):,} probabilities.")


def evaluate(
    bundle: options.Bundle,
    data: Annotated[Path, Argument(help="Labelled patches, as for `train`, or a folder that `slide` wrote.")],
    out: options.OutFolder,
    split: Annotated[str, Option(help="test, or valid for the model's own validation split.")] = "test",
    groups: options.Groups = None,
    positive: options.Positive = None,
    against: Annotated[Path | None, Option(help="A second bundle to compare with, on the same patches.")] = None,
    degrade: Annotated[bool, Option(help="Also measure AUC under blur, JPEG and a colour shift.")] = True,
    annotations: Annotated[Path | None, Option(help=f"For slides. {slides.ANNOTATIONS_HELP}")] = None,
    tumour: slides.Tumour = None,
    not_tumour: slides.NotTumour = None,
    refit: Annotated[bool, Option("--refit", help="Also fit the lesion rule to these slides.")] = False,
    specificity: Annotated[float, Option(help="The share of normal slides that a refit leaves clear.")] = 0.95,
    runtime: options.Runtime = "auto",
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    threads: options.Threads = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Measure a bundle on labelled patches or annotated slides, and write a report."""
    from sentinode.eval import evaluate
    from sentinode.formats.slide import SlideBatch

    if annotations is not None:
        if against or groups or positive or split != "test":
            raise UsageError("--against, --groups, --positive and --split are for patches. Leave them out for slides.")
        wanted = specificity if refit else None
        slides.evaluate_slides(bundle, data, annotations, out, tumour or [], not_tumour or [], wanted, overwrite)
        return
    if SlideBatch.is_in(data) or refit:
        raise UsageError("Slides are evaluated against their annotations. Name the folder with --annotations.")
    with (
        open_predictor(bundle, runtime, device, precision, threads) as predictor,
        open_predictor(against, runtime, device, precision, threads) if against else nullcontext() as other,
    ):
        result = evaluate(
            predictor,
            data,
            out,
            split=split,
            groups=groups,
            positive=positive,
            against=other,
            degrade=degrade,
            overwrite=overwrite,
        )
    found = result.metrics
    TERMINAL.say(found["auc_undefined"] or f"AUC {found['auc']:.4f}{_interval(found['auc_interval'])}")
    TERMINAL.say(f"Accuracy {found['accuracy']:.4f} on {found['patches']:,} patches")
    if compared := found["comparison"]:
        TERMINAL.say(f"Lead over {against}: {figure(compared['lead'], '+.4f')}{_interval(compared['lead_interval'])}")
    TERMINAL.say(f"Report: {result.report}")
    TERMINAL.finish(result.refused)


def _interval(ends: tuple[float, float] | None) -> str:
    return f" (95% interval {ends[0]:.4f} to {ends[1]:.4f})" if ends else ""
