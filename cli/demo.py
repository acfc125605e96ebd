"""`sentinode demo`: every stage once, small."""

import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

from sentinode.cli import engines, options, scoring, slides, training
from sentinode.cli.terminal import TERMINAL
from sentinode.engine_options import FASTEST_ENGINE, EngineOptions
from sentinode.errors import UnavailableError, require

#: The slides of the drawn case, each with the diameter of its lesion. Every page shows a slide's name or its case's.
LESION_MM_BY_SLIDE = {"drawn-with-lesion": 0.6, "drawn-normal": 0.0}
DRAWN_CASE = "drawn-case"

_TRAINING_ON_DRAWN = {"backbone": "student", "epochs": 4, "batch_size": 16, "watch": "loss"}
_TRAINING_ON_REAL = {"epochs": 2, "batch_size": 32, "limit": 2000}
_MOST_FILES_PREDICTED = 1000


class _Stages:
    """Runs commands in turn. One that refused some files does not stop the rest, and its exit is kept for the end."""

    def __init__(self, overwrite: bool) -> None:
        self._overwrite = overwrite
        self.exits: list[Exit] = []

    def run(self, command: Callable[..., None], *arguments: Any, **settings: Any) -> None:
        try:
            command(*arguments, **settings, overwrite=self._overwrite)
        except Exit as early_exit:
            self.exits.append(early_exit)


def demo(
    out: options.OutFolder = Path("out/demo"),
    data: Annotated[
        Path | None, Option(help="Real patches to use. No slides are scanned then. [default: drawn patches and slides]")
    ] = None,
    positive: options.Positive = None,
    engine: EngineOptions = FASTEST_ENGINE,
    overwrite: options.Overwrite = False,
) -> None:
    """Try every stage on drawn patches and slides, with no download."""
    from sentinode.data import open_data

    stages = _Stages(overwrite)
    run, bundle = out / "run", out / "bundle"
    hardware = {"device": engine.device, "threads": engine.threads}
    is_drawn = data is None

    kaggle: Path | None
    if data is None:
        TERMINAL.note("No data was named, so this demo draws synthetic patches. Its figures say nothing about tissue.")
        data, kaggle = out / "synthetic", out / "synthetic-kaggle"
        _draw_patches(data, kaggle)
        stages.run(training.train, data, run, **_TRAINING_ON_DRAWN, **hardware)
    else:
        kaggle = data if open_data(data).layout == "kaggle" else None
        stages.run(training.train, data, run, positive=positive, **_TRAINING_ON_REAL, **hardware)
    stages.run(engines.export, [run], bundle, **hardware)
    engines.compile_engines(bundle, engine=engine)

    splits = open_data(data).splits
    files = splits.get("test", splits["train"]).source.files()
    if files:
        paths = [Path(name) for name in files[:_MOST_FILES_PREDICTED]]
        stages.run(scoring.predict, bundle, paths, out / "scores.csv", engine=engine)
    if kaggle is not None:
        stages.run(scoring.submit, bundle, kaggle, out / "submission.csv", engine=engine)
    has_test_labels = "test" in splits and splits["test"].labels is not None
    split = "test" if has_test_labels else "valid"
    stages.run(scoring.evaluate, bundle, data, out / "eval", split, positive=positive, engine=engine)

    if is_drawn:
        _scan_drawn_case(stages, bundle, out, engine)
    if stages.exits:
        raise stages.exits[0]


def _draw_patches(folder: Path, kaggle: Path) -> None:
    """Class folders, and their test patches again in Kaggle's layout."""
    from sentinode.data.layouts import SAMPLE_SUBMISSION
    from sentinode.data.layouts.kaggle import SUBMISSION_COLUMNS
    from sentinode.data.synthetic import draw_data_set
    from sentinode.system.atomic import write_file
    from sentinode.tables import write_table

    draw_data_set(folder, train=400, valid=120, test=200)
    test_patches = sorted(folder.glob("test/*/*.png"))
    for path in test_patches:
        copy = kaggle / "test" / path.name
        # A second demo would take a fresh copy for a changed input.
        if not copy.exists():
            write_file(copy, path.read_bytes())
    write_table(kaggle / SAMPLE_SUBMISSION, SUBMISSION_COLUMNS, [(path.stem, 0) for path in test_patches])


def _scan_drawn_case(stages: _Stages, bundle: Path, out: Path, engine: EngineOptions) -> None:
    """Draw a case, scan it, and say how to review it, as far as the installed extras allow."""
    from sentinode.data.synthetic import DRAWN_SPACING_UM, draw_slide
    from sentinode.tables import write_table

    try:
        require("server", "openslide", "scipy", "shapely", "tifffile", "imagecodecs")
    except UnavailableError as error:
        TERMINAL.note(f"The demo's slides are left out, because {error}")
        return

    folder, results = out / "synthetic-slides", out / "slide-results"
    slide_files, case_rows = [], []
    for node, (name, lesion_mm) in enumerate(LESION_MM_BY_SLIDE.items(), start=1):
        content = f"a lesion of {lesion_mm} mm" if lesion_mm else "no lesion"
        TERMINAL.note(f"Drawing the slide {name}, with {content}.")
        path = folder / f"{name}.tif"
        draw_slide(path, seed=node, lesion_mm=lesion_mm)
        slide_files.append(path)
        case_rows.append((name, DRAWN_CASE, node))
    cases = folder / "cases.csv"
    write_table(cases, ("slide", "case", "node"), case_rows)

    stages.run(
        slides.slide, bundle, results, slide_files, cases=cases, model_spacing_um=DRAWN_SPACING_UM, engine=engine
    )
    try:
        require("server", "fastapi", "uvicorn", "xstatic")
    except UnavailableError as error:
        TERMINAL.note(f"The workstation cannot start yet, because {error}")
    TERMINAL.say(f"Review the drawn slides with: sentinode review {shlex.quote(str(results))}")
