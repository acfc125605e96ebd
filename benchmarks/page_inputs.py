"""What the pages are timed on. Scores and outcomes are made up, since the time depends only on how many there are."""

import os
import sys
import tarfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely
from environments import ROOT
from slide_making import make_slide

from sentinode.formats.run import Run
from sentinode.formats.slide import SCAN, SHAPES, SlideBatch, SlideResult
from sentinode.formats.sweep import LABELS, LOGITS, SLIDES, HeldOut, Outcome, Sweep
from sentinode.review.workstation import Workstation
from sentinode.serve.choice import find_bundle
from sentinode.slides.reading.content import hashed_content
from sentinode.slides.reading.inputs import find_slides
from sentinode.slides.results.stored import StoredSlide
from sentinode.system.atomic import write_arrays
from sentinode.train import plan_sweep

sys.path.append(str(ROOT))
from tests.made_results import store_slide
from tests.made_review import decide
from tests.made_slides import write_asap

#: The slide with the most findings, and the case with the most slides.
CROWDED_SLIDE, LONG_CASE = "crowded", "long"
_WINDOWS_PER_MM = 1000 / 32
_SLIDES_PER_CASE = 5


@dataclass(frozen=True)
class Size:
    """How much of everything there is."""

    patches: int
    #: The optimizer study has 72 settings.
    sweep_slice: tuple[str, ...]
    seeds: int
    epochs: int
    sweep_patches: int
    #: The crowded slide's width and height.
    slide_mm: tuple[int, int]
    lesions: int
    slides: int
    slides_in_long_case: int
    decisions: int


SIZES = {
    "small": Size(
        patches=1000,
        sweep_slice=("backbone=resnet50", "optimizer=adam,nag"),
        seeds=1,
        epochs=5,
        sweep_patches=1000,
        slide_mm=(4, 4),
        lesions=3,
        slides=20,
        slides_in_long_case=3,
        decisions=10,
    ),
    "large": Size(
        patches=1_000_000,
        sweep_slice=(),
        seeds=5,
        epochs=100,
        sweep_patches=32_768,
        slide_mm=(24, 48),
        lesions=2000,
        slides=10_000,
        slides_in_long_case=60,
        decisions=2000,
    ),
}


def make_inputs(folder: Path, size: Size, patches: Path) -> None:
    """Fill `folder`, unless an earlier run did."""
    if (folder / "ready").exists():
        return
    with tarfile.open(ROOT / "tests/format-1.tar.xz") as archive:
        archive.extractall(folder / "release", filter="data")
    _make_labelled_patches(folder / "patches.npz", size.patches)
    _make_sweep(folder / "sweep", size, Run.read(folder / "release/run"))
    _make_crowded_slide(folder, size, patches)
    _make_many_slides(folder, size, patches)
    (folder / "ready").touch()


def _make_labelled_patches(path: Path, count: int) -> None:
    """They are of 8 px, so that the network hides nothing."""
    labels = np.arange(count) % 2
    pixels = np.random.default_rng(1).integers(0, 200, (count, 8, 8, 3), np.uint8)
    pixels[labels == 1] += 5
    np.savez(path, train_images=255 - pixels[:2], train_labels=labels[:2], test_images=pixels, test_labels=labels)


def _make_sweep(folder: Path, size: Size, run: Run) -> None:
    rng = np.random.default_rng(0)
    sweep = plan_sweep("optimizers", only=size.sweep_slice, seeds=size.seeds).sweep
    labels = np.arange(size.sweep_patches) % 2
    outcomes = {}
    for cell in sweep.cells:
        skill = rng.uniform(1, 2.5)
        logits = (rng.normal(size=(len(labels), 2)) + skill * np.eye(2)[labels]).astype(np.float32)
        write_arrays(cell.folder(folder) / LOGITS, valid=logits, test=logits)
        test = HeldOut.of("checkpoint", logits, logits.argmax(axis=1), labels)
        history = []
        for epoch in range(1, size.epochs + 1):
            accuracy = test.accuracy - 0.3 / epoch + rng.normal(scale=0.005)
            history.append(run.history[0].model_copy(update={"epoch": epoch, "valid_accuracy": accuracy}))
        run.model_copy(update={"history": tuple(history)}).write(cell.folder(folder))
        outcomes[cell.name] = Outcome(
            status="finished",
            valid_auc=test.auc + rng.normal(scale=0.01),
            valid_accuracy=test.accuracy,
            test=test,
            best_epoch=size.epochs,
            epochs=size.epochs,
            steps_to_converge=int(rng.integers(100, 1000)) * size.epochs,
            seconds_to_converge=10 * size.epochs,
        )
    write_arrays(folder / LABELS, valid=labels, test=labels)
    write_arrays(folder / SLIDES)
    described = {"data": run.data, "test_patches": f"{len(labels):,} patches"}
    finished: Sweep = sweep.with_outcomes(outcomes).model_copy(update=described)
    finished.write(folder)


def _scores(slide_mm: tuple[int, int], lesions: int, spots: int) -> np.ndarray:
    """[rows,columns] probabilities, with squares of tumour and of suspicious tissue at random."""
    rng = np.random.default_rng(lesions)
    columns, rows = (round(side_mm * _WINDOWS_PER_MM) for side_mm in slide_mm)
    scores = rng.uniform(0.001, 0.2, (rows, columns))
    spacing = 16
    corners = [(row, column) for row in range(0, rows - 12, spacing) for column in range(0, columns - 12, spacing)]
    for number, (row, column) in enumerate(rng.permutation(corners)[: lesions + spots]):
        is_lesion = number < lesions
        side = rng.integers(4, 12) if is_lesion else 3
        scores[row : row + side, column : column + side] = rng.uniform(0.95, 0.999) if is_lesion else 0.7
    return scores


def _store(results: Path, name: str, scores: np.ndarray, file: Path, patches: Path) -> StoredSlide:
    """A slide's result, and a file of real tissue that stands for the slide."""
    stored = store_slide(results, name, scores, find_bundle("pcam-small").manifest.sha256)
    size = stored.grid.bounds_level0[2:]
    make_slide(file, patches, size, size, spacing_um=1.0, levels=3)
    [found] = find_slides(file)
    result = stored.result.with_row(source=str(file)).model_copy(update={"content": hashed_content(found)})
    result.write(stored.folder)
    SlideBatch().write(results)
    return StoredSlide(stored.folder, result)


def _make_crowded_slide(folder: Path, size: Size, patches: Path) -> None:
    scores = _scores(size.slide_mm, size.lesions, spots=size.lesions)
    slide = _store(folder / "crowded", CROWDED_SLIDE, scores, folder / "slides/crowded.tif", patches)
    marks = [("Tumor", shapely.get_coordinates(outline.envelope).tolist()) for outline in slide.outlines]
    (folder / "annotations").mkdir()
    write_asap(folder / f"annotations/{CROWDED_SLIDE}.xml", *marks)


def _make_many_slides(folder: Path, size: Size, patches: Path) -> None:
    """Copies of two results, in cases of five and one long case, with their diagnoses and some decisions."""
    scores = {"tumour": _scores((8, 8), lesions=10, spots=100), "normal": _scores((8, 8), lesions=0, spots=100)}
    originals = {
        label: _store(folder / "originals", label, scores[label], folder / f"slides/{label}.tif", patches)
        for label in scores
    }
    results = folder / "many"
    diagnoses = {}
    for number in range(size.slides):
        in_long_case = number < size.slides_in_long_case
        case = LONG_CASE if in_long_case else f"case_{number // _SLIDES_PER_CASE}"
        label = "tumour" if in_long_case or number % 3 == 0 else "normal"
        name = f"slide_{number}"
        _copy_result(originals[label], results / name, case, number)
        diagnoses[name] = label
    SlideBatch().write(results)
    rows = "".join(f"{name},{label}\n" for name, label in diagnoses.items())
    (folder / "diagnoses.csv").write_text(f"slide,label\n{rows}")

    workstation = Workstation(results)
    with_tumour = [name for name, label in diagnoses.items() if label == "tumour"]
    for number in range(size.decisions):
        decide(workstation, "accept", with_tumour[number // 10], f"Lesion {number % 10 + 1}")
    decide(workstation, "sign_off", with_tumour[0])


def _copy_result(original: StoredSlide, folder: Path, case: str, number: int) -> None:
    folder.mkdir(parents=True)
    for name in (SCAN, SHAPES):
        os.link(original.folder / name, folder / name)
    content = original.result.content.model_copy(update={"hashes": (folder.name,)})
    changes = {"file_name": folder.name, "result_id": folder.name, "position": number, "content": content}
    result = original.result.with_row(slide=folder.name, case=case, node=str(number)).model_copy(update=changes)
    (folder / SlideResult.FILE).write_text(result.model_dump_json(indent=2))
