"""`sentinode demo`: every stage once, small."""

import shutil
from pathlib import Path
from typing import Annotated

from typer import Option

from sentinode.cli import engines, options, scoring, training
from sentinode.cli.terminal import TERMINAL


def demo(
    out: options.OutFolder = Path("out/demo"),
    data: Annotated[Path | None, Option(help="Real data to use. [default: drawn, synthetic patches]")] = None,
    positive: options.Positive = None,
    runtime: options.Runtime = "auto",
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    overwrite: options.Overwrite = False,
) -> None:
    """Train, export, compile, predict, submit and evaluate, on a small scale."""
    from sentinode.data import open_data

    run, bundle = out / "run", out / "bundle"
    if data is None:
        TERMINAL.note("No data was named, so this demo draws synthetic patches. Its figures say nothing about tissue.")
        data = out / "synthetic"
        kaggle: Path | None = _draw(data, out / "synthetic-kaggle")
        training.train(data, run, backbone="student", epochs=6, batch_size=16, device=device, overwrite=overwrite)
    else:
        kaggle = data if open_data(data).layout == "kaggle" else None
        training.train(
            data, run, epochs=2, batch_size=32, limit=2000, positive=positive, device=device, overwrite=overwrite
        )
    engines.export([run], bundle, device=device, overwrite=overwrite)
    engines.compile_engines(bundle, runtime=runtime, device=device, precision=precision)

    splits = open_data(data).splits
    split = "test" if "test" in splits and splits["test"].labels is not None else "valid"
    if files := splits.get("test", splits["train"]).source.files():
        scoring.predict(
            bundle,
            [Path(name) for name in files[:1000]],
            out / "scores.csv",
            runtime,
            device,
            precision,
            overwrite=overwrite,
        )
    if kaggle is not None:
        scoring.submit(bundle, kaggle, out / "submission.csv", runtime, device, precision, overwrite=overwrite)
    scoring.evaluate(
        bundle,
        data,
        out / "eval",
        split,
        positive=positive,
        runtime=runtime,
        device=device,
        precision=precision,
        overwrite=overwrite,
    )


def _draw(folder: Path, kaggle: Path) -> Path:
    """Class folders, and their test patches again in Kaggle's layout."""
    from sentinode.data.kaggle import SAMPLE_SUBMISSION, SUBMISSION_COLUMNS
    from sentinode.data.synthetic import draw_data_set
    from sentinode.tables import write_table

    draw_data_set(folder, train=400, valid=120, test=200)
    (kaggle / "test").mkdir(parents=True, exist_ok=True)
    copies = [Path(shutil.copy(path, kaggle / "test")) for path in sorted(folder.glob("test/*/*.png"))]
    write_table(kaggle / SAMPLE_SUBMISSION, SUBMISSION_COLUMNS, [(path.stem, 0) for path in copies])
    return kaggle
