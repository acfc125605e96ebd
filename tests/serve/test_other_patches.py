"""Patches as other tools and programs hand them over."""

import os
import pickle
import resource
import subprocess
import sys

import h5py
import numpy as np
import pytest
from PIL import Image

from sentinode.data.sources.rescaling import Rescaling
from sentinode.errors import InputError, UsageError
from sentinode.eval import evaluate
from sentinode.images import PatchShape
from sentinode.serve import Predictor
from tests.made import drawn, rows_of, sentinode, write_folders

PIXELS, LABELS = drawn(6, seed=3)


@pytest.fixture(scope="module")
def shipped():
    with Predictor("pcam-small", device="cpu", precision="fp32", threads=1, batch_size=2) as predictor:
        yield predictor


@pytest.fixture(scope="module")
def expected(shipped):
    return shipped.predict(PIXELS).logits


def surrounded(patches, down, across):
    """The patches in the middle of black ones."""
    return np.pad(patches, ((0, 0), (down, down), (across, across), (0, 0)))


def write_hdf5(path, arrays, **storage):
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, **storage)
    return path


@pytest.mark.parametrize(
    ("height", "width", "spacing_um"), [(224, 224, 0.5), (256, 225, 0.5), (512, 400, 0.25), (96, 96, 1.1)]
)
def test_each_pixel_of_the_centre_comes_from_its_place_in_the_tissue(height, width, spacing_um):
    def ramps(height, width, spacing_um):
        """Red and green are the distance from the middle, down and across, in micrometres."""
        down, across = np.indices((height, width)) + 0.5
        distances = np.dstack([down - height / 2, across - width / 2, 0 * down]) * spacing_um
        return (128 + distances).round().astype(np.uint8)

    centre = Rescaling(spacing_um, 0.972, PatchShape(96, 96)).centre(ramps(height, width, spacing_um))
    np.testing.assert_allclose(centre.astype(int), ramps(96, 96, 0.972), atol=1)


def test_larger_patches_of_any_kind_get_their_centres_score(shipped, expected, tmp_path):
    large = surrounded(PIXELS, 16, 20)
    for number, patch in enumerate(PIXELS):
        Image.fromarray(surrounded(patch[None], number, 2 * number)[0]).save(tmp_path / f"{number}.tif")
    files = sorted(tmp_path.iterdir())
    for patches in (files, large, list(large), write_hdf5(tmp_path / "large.h5", {"imgs": large})):
        np.testing.assert_allclose(shipped.predict(patches, spacing_um=0.97).logits, expected, atol=1e-4)


def test_patches_that_cannot_give_the_models_field_are_refused(shipped, tmp_path):
    Image.fromarray(PIXELS[0]).save(tmp_path / "small.png")
    Image.fromarray(PIXELS[0]).resize((224, 224)).save(tmp_path / "fits.png")
    Image.fromarray(PIXELS[0]).resize((224, 224)).convert("L").save(tmp_path / "grey.png")
    scores = shipped.predict(tmp_path, spacing_um=0.5)
    grey, small = scores.refused
    assert scores.ids.tolist() == ["fits"] and "is grey" in grey.reason
    assert "covers 48 x 48 µm" in small.reason and "needs 93 x 93 µm" in small.reason
    with pytest.raises(InputError, match="Each patch of the array covers 48"):
        shipped.predict(PIXELS, spacing_um=0.5)
    for spacing_um, cause in ((2, "too coarse"), (0, "spacing_um"), (float("nan"), "spacing_um")):
        with pytest.raises(UsageError, match=cause):
            shipped.predict(PIXELS, spacing_um=spacing_um)
    with pytest.raises(UsageError, match="does not record"):
        Rescaling.to_model(shipped.manifest.data.model_copy(update={"spacing_um": None}), 0.5)


def test_scores_at_another_spacing_are_other_results(shipped, tmp_path):
    path = write_hdf5(tmp_path / "x.h5", {"x": surrounded(PIXELS[:1], 64, 64)})
    shipped.write_scores(path, tmp_path / "scores.csv", spacing_um=0.5)
    with pytest.raises(InputError, match="overwrite"):
        shipped.write_scores(path, tmp_path / "scores.csv", spacing_um=0.6)


def test_the_command_points_to_mpp_and_takes_it(tmp_path):
    Image.fromarray(PIXELS[0]).resize((224, 224)).save(tmp_path / "224.png")
    arguments = "predict", "pcam-small", tmp_path / "224.png", "--threads", 1, "--batch-size", 2, "--precision", "fp32"
    said = sentinode(*arguments, "--out", tmp_path / "none.csv", code=3)
    assert "224 x 224 px, not 96 x 96 px" in said and "--mpp" in said
    assert "that of tumour" in sentinode(*arguments, "--mpp", 0.5, "--out", tmp_path / "one.csv")
    assert [row["id"] for row in rows_of(tmp_path / "one.csv")] == ["224"]


@pytest.mark.parametrize(
    "others", [{"coords": np.zeros((6, 2), np.int32)}, {"masks": PIXELS[..., 0], "features": np.zeros((1, 6, 512))}]
)
@pytest.mark.parametrize(("name", "storage"), [("imgs", {"chunks": True}), ("slide/pixels", {})])
def test_hdf5_patches_are_found_under_any_name(shipped, expected, tmp_path, name, storage, others):
    path = write_hdf5(tmp_path / "slide.h5", {name: PIXELS, **others}, **storage)
    np.testing.assert_allclose(shipped.predict(path).logits, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"coords": np.zeros((6, 2), np.int32)}, "holds no pixels.*sentinode slide"),
        ({"coords": np.zeros((6, 2)), "features": np.zeros((6, 512))}, "holds no pixels"),
        ({"train": PIXELS, "test": PIXELS}, "2 arrays of pixels: test, train"),
        ({"imgs": PIXELS / 255}, "float64"),
    ],
)
def test_hdf5_without_one_array_of_patches_says_what_it_holds(shipped, tmp_path, arrays, cause):
    with pytest.raises(InputError, match=cause):
        shipped.predict(write_hdf5(tmp_path / "slide.h5", arrays))


def test_a_folder_of_more_hdf5_files_than_may_be_open(shipped, tmp_path):
    for number in range(80):
        write_hdf5(tmp_path / f"slide{number:02}.h5", {"imgs": PIXELS[:1]})
    write_hdf5(tmp_path / "coords.h5", {"coords": np.zeros((6, 2))})
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 60, limits[1]))  # noqa: PTH208
    try:
        scores = shipped.predict(tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert (len(scores), scores.ids[-1], len(scores.refused)) == (80, "slide79.h5/0", 1)


def test_one_array_an_image_or_a_list(shipped, expected):
    image = Image.fromarray(PIXELS[0])
    for one in (PIXELS[0], image, image.convert("RGBA"), np.asarray(image.convert("RGBA")), [image]):
        np.testing.assert_allclose(shipped.predict(one).logits, expected[:1], atol=1e-4)
    mixed = [image, image.convert("CMYK"), PIXELS[1], PIXELS[2] / 255, PIXELS[3, :50], PIXELS]
    scores = shipped.predict(iter(mixed))
    np.testing.assert_allclose(scores.logits, expected[:2], atol=1e-4)
    assert scores.ids.tolist() == ["0", "2"]
    for refusal, cause in zip(scores.refused, ("CMYK", "float64", "96 x 50", "shape"), strict=True):
        assert cause in refusal.reason
    with pytest.raises(InputError, match="is grey"):
        shipped.predict(image.convert("L"))
    with pytest.raises(UsageError, match="Image, str"):
        shipped.predict([image, "patch.png"])


def test_scores_print_briefly_and_make_the_files_table(shipped, tmp_path):
    path = write_hdf5(tmp_path / "x.h5", {"x": PIXELS})
    scores = shipped.predict(path)
    lines = repr(scores).splitlines()
    assert (lines[0], lines[-1], len(lines)) == ("Scores of 6 patches, 0 refused", "  and 1 more", 7)
    assert f"P(tumour) = {scores.probability[0]:.4f}" in lines[1]
    shipped.write_scores(path, tmp_path / "scores.csv")
    rows = rows_of(tmp_path / "scores.csv")
    as_text = {name: list(map(str, column)) for name, column in scores.table().items()}
    assert as_text == {name: [row[name] for row in rows] for name in rows[0]}


FORKING_PROGRAM = """
import os, signal, sys
import numpy as np
from sentinode.errors import UsageError
from sentinode.serve import Predictor

options = dict(device="cpu", precision="fp32", threads=1, batch_size=2)
pixels = np.zeros((4, 96, 96, 3), np.uint8)
predictor = Predictor("pcam-small", **options)
expected = predictor.predict(pixels).logits
if os.fork():
    assert os.wait()[1] == 0
    assert np.allclose(predictor.predict(pixels).logits, expected)
    sys.exit()
signal.alarm(120)
try:
    with predictor:
        predictor.predict(pixels)
except UsageError as error:
    print(error)
predictor = Predictor("pcam-small", **options)
assert np.allclose(predictor.predict(pixels).logits, expected)
"""


def test_a_forked_child_is_told_to_make_its_own_predictor_which_works_and_the_child_can_exit():
    ended = subprocess.run([sys.executable, "-P", "-c", FORKING_PROGRAM], capture_output=True, text=True, check=False)
    assert ended.returncode == 0, ended.stderr
    assert "Make one in each worker" in ended.stdout


def test_a_predictor_that_is_sent_to_a_pool_of_processes_names_the_remedy(shipped):
    with pytest.raises(UsageError, match="Make one in each worker"):
        pickle.dumps(shipped.predict)


def test_eval_takes_a_spacing_and_its_report_names_the_model_and_the_classes(shipped, tmp_path):
    decided = shipped.predict(PIXELS).decided
    data = write_folders(tmp_path / "site", surrounded(PIXELS, 8, 8), 1 - decided)
    result = evaluate(shipped, data, tmp_path / "out", spacing_um=0.972, degrade=False)
    assert (result.metrics["patches"], result.metrics["accuracy"]) == (6, 0)
    assert tuple(result.metrics["classes"]) == ("0", "1")
    page = result.report.read_text()
    assert "scored by pcam-small" in page and "Missed: tumour, called normal" in page and "Called 1" not in page
