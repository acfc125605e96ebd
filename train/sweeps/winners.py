"""A sweep's winner as a bundle, and its test figures from the engine that would serve it."""

from pathlib import Path

from sentinode.data import PatchSet
from sentinode.export import export
from sentinode.formats.sweep import Cell, HeldOut, Sweep, folder_name
from sentinode.progress import Progress
from sentinode.serve import Predictor


def engine_figures(
    folder: Path, sweep: Sweep, cell: Cell, test: PatchSet, device: str, threads: int | None, progress: Progress
) -> HeldOut:
    """Export `cell` into the sweep's `winners/<backbone>`, and score the `test` patches with it."""
    assert sweep.data is not None
    # FP32, so that the figure is the cell's own and stands fairly beside the other cells'.
    bundle = export(
        cell.folder(folder),
        folder / "winners" / folder_name(cell.settings.backbone),
        data=sweep.data.path,
        groups=sweep.data.groups,
        precisions=(),
        device=device,
        threads=threads,
        overwrite=True,
        progress=progress,
    )
    with Predictor(bundle, device=device, threads=threads, progress=progress) as predictor:
        scores = predictor.predict(test)
        source = "{runtime} {precision} engine of model {model_sha256:.12}".format(**predictor.made_with)
    return HeldOut.of(source, scores.logits, scores.decided, test.truth[scores.places])
