"""`sentinode data ...`"""

from typing import TYPE_CHECKING, Annotated

import typer

from sentinode.cli import extract, options
from sentinode.cli.terminal import TERMINAL

if TYPE_CHECKING:
    from sentinode.data.inspection import SplitCounts

app = typer.Typer(help="Download or inspect a data set, or cut one from slides.", no_args_is_help=True)
app.command()(extract.extract)


@app.command()
def fetch(
    name: Annotated[str, typer.Argument(help="pcam, camelyon16, camelyon17, cifar100, or a MedMNIST set.")],
    out: options.OutFolder,
    slide_names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[SLIDES]...", help="For CAMELYON: slides, patients, or patterns such as 'test_*'."),
    ] = None,
    mirror: Annotated[str | None, typer.Option(help="Another base URL that holds the same files.")] = None,
) -> None:
    """Download a public data set and check it. Run again, it continues."""
    from sentinode.data.fetching.fetch import fetch

    ready = fetch(name, out, slides=slide_names or (), mirror=mirror, progress=TERMINAL)
    TERMINAL.say(f"Ready: {ready}")


@app.command()
def inspect(data: options.Data, groups: options.Groups = None) -> None:
    """Count patches and classes, and look for leaks between splits."""
    from sentinode.data.inspection import inspect_data

    inspection = inspect_data(data, groups, TERMINAL)
    colour = "grey" if inspection.shape.grey else "colour"
    TERMINAL.say(f"Layout: {inspection.layout}. Patches: {inspection.shape}, {colour}.")
    splits = inspection.splits.values()
    by_class = []
    for number, (stored, shown) in enumerate(zip(inspection.classes, inspection.shown_classes, strict=True)):
        name = shown if stored in shown else f"{shown} ({stored})"
        by_class.append([name, *(_class_count(split, number) for split in splits)])
    TERMINAL.table(
        ["", *inspection.splits],
        [
            ["patches", *(f"{split.patches:,}" for split in splits)],
            *by_class,
            ["slides", *(split.slides or "unknown" for split in splits)],
            ["repeated patches", *(f"{split.repeats:,}" for split in splits)],
        ],
    )
    for line in inspection.leaks or ["No split shares pixels, or a known slide, with another."]:
        TERMINAL.say(line)
    TERMINAL.finish(inspection.refused)


def _class_count(split: "SplitCounts", class_number: int) -> str:
    if split.by_class is None:
        return "no labels"
    patches = split.by_class[class_number]
    return f"{patches:,} ({patches / max(split.patches, 1):.1%})"
