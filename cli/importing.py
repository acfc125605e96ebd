"""`sentinode import`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from sentinode.cli import options
from sentinode.cli.terminal import TERMINAL
from sentinode.errors import UsageError


def import_model(
    model: Annotated[Path, Argument(help="An ONNX classifier that takes float images.")],
    data: Annotated[Path, Option(help="Labelled patches, to check the model on and to gate it.")],
    out: options.OutFolder,
    mean: Annotated[str | None, Option(help="R,G,B to subtract from pixels of 0 to 1. [default: 0]")] = None,
    std: Annotated[str | None, Option(help="R,G,B to divide by after that. [default: 1]")] = None,
    bgr: Annotated[bool, Option("--bgr", help="The model takes blue first, as OpenCV reads images.")] = False,
    resize_px: Annotated[int | None, Option("--resize", help="Resize patches to this side, as in training.")] = None,
    classes: Annotated[
        str | None, Option(help="The data's classes in the order of the model's outputs. [default: the data's order]")
    ] = None,
    positive: options.Positive = None,
    groups: options.Groups = None,
    spacing_um: options.Spacing = None,
    calibrate: Annotated[bool, Option("--calibrate", help="Fit a temperature, which changes the scores.")] = False,
    sensitivity: options.Sensitivity = None,
    precision: options.Precisions = None,
    trust: Annotated[
        bool, Option("--trust", help="Import even if the labels speak against the normalisation or the class order.")
    ] = False,
    notes: options.Notes = "",
    threads: options.Threads = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Make a bundle of a model that was trained elsewhere."""
    mean_values, std_values = _numbers("--mean", mean), _numbers("--std", std)
    from sentinode.export import import_model
    from sentinode.export.graphs.variants import VARIANTS

    imported = import_model(
        model,
        data,
        out,
        mean=mean_values,
        std=std_values,
        bgr=bgr,
        resize_px=resize_px,
        classes=None if classes is None else [name.strip() for name in classes.split(",")],
        positive=positive,
        groups=groups,
        spacing_um=spacing_um,
        calibrate=calibrate,
        sensitivity=sensitivity,
        precisions=precision if precision and precision != ["auto"] else tuple(VARIANTS),
        trust=trust,
        notes=notes,
        threads=threads,
        overwrite=overwrite,
        progress=TERMINAL,
    )
    TERMINAL.say(f"{out} holds: {', '.join(imported.manifest.variants)}.")


def _numbers(option: str, text: str | None) -> list[float] | None:
    if text is None:
        return None
    try:
        return [_number(part) for part in text.strip("[]() ").split(",")]
    except (ValueError, ZeroDivisionError):
        raise UsageError(f"{option} takes numbers with commas between, such as 0.485,0.456,0.406 or 1/255.") from None


def _number(text: str) -> float:
    dividend, _, divisor = text.partition("/")
    return float(dividend) / float(divisor or 1)
