"""`sentinode demo`: every stage once, small."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

from sentinode.cli import engines, options, scoring, training
from sentinode.cli.terminal import TERMINAL
from sentinode.engine_options import FASTEST_ENGINE, EngineOptions


def demo(
    out: options.OutFolder = Path("out/demo"),
    data: Annotated[Path | None, Option(help="Real data to use. [default: drawn, synthetic patches]")] = None,
    positive: options.Positive = None,
    engine: EngineOptions = FASTEST_ENGINE,
    overwrite: options.Overwrite = False,
) -> None:
    """Train, export, compile, predict, submit and evaluate, on a small scale."""
    from sentinode.data import open_data

    run, bundle = out / "run", out / "bundle"
    exits: list[Exit] = []

    def stage(command: Callable[..., None], *arguments: Any, **settings: Any) -> None:
        """Refused files do not stop the later stages."""
        try:
            command(*arguments, **settings, overwrite=overwrite)
        except Exit as refused:
            exits.append(refused)

    if data is None:
        TERMINAL.note("No data was named, so this demo draws synthetic patches. Its figures say nothing about tissue.")
        data = out / "synthetic"
        kaggle: Path | None = _draw(data, out / "synthetic-kaggle")
        stage(
            training.train,
            data,
            run,
            backbone="student",
            epochs=4,
            batch_size=16,
            watch="loss",
            device=engine.device,
            threads=engine.threads,
        )
    else:
        kaggle = data if open_data(data).layout == "kaggle" else None
        stage(
            training.train,
            data,
            run,
            epochs=2,
            batch_size=32,
            limit=2000,
            positive=positive,
            device=engine.device,
            threads=engine.threads,
        )
    stage(engines.export, [run], bundle, device=engine.device, threads=engine.threads)
    engines.compile_engines(bundle, engine=engine)

    splits = open_data(data).splits
    if files := splits.get("test", splits["train"]).source.files():
        stage(scoring.predict, bundle, [Path(name) for name in files[:1000]], out / "scores.csv", engine=engine)
    if kaggle is not None:
        stage(scoring.submit, bundle, kaggle, out / "submission.csv", engine=engine)
    split = "test" if "test" in splits and splits["test"].labels is not None else "valid"
    stage(scoring.evaluate, bundle, data, out / "eval", split, positive=positive, engine=engine)
    if exits:
        raise exits[0]


def _draw(folder: Path, kaggle: Path) -> Path:
    """Class folders, and their test patches again in Kaggle's layout."""
    from sentinode.data.kaggle import SUBMISSION_COLUMNS
    from sentinode.data.layouts import SAMPLE_SUBMISSION
    from sentinode.data.synthetic import draw_data_set
    from sentinode.tables import write_table

    draw_data_set(folder, train=400, valid=120, test=200)
    (kaggle / "test").mkdir(parents=True, exist_ok=True)
    copies = [Path(shutil.copy(path, kaggle / "test")) for path in sorted(folder.glob("test/*/*.png"))]
    write_table(kaggle / SAMPLE_SUBMISSION, SUBMISSION_COLUMNS, [(path.stem, 0) for path in copies])
    return kaggle
