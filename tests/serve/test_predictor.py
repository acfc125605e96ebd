import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest
from PIL import Image, ImageFilter

from sentinode.errors import InputError, UnavailableError, UsageError
from sentinode.serve import Predictor
from tests.made import Notes, drawn, rows_of

PIXELS, _ = drawn(40, seed=21)
GPU = pytest.mark.gpu
ENGINES = [
    ("openvino", "cpu"),
    ("onnxruntime", "cpu"),
    pytest.param("tensorrt", "cuda", marks=GPU("tensorrt")),
    pytest.param("onnxruntime", "cuda", marks=GPU("onnxruntime")),
]


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
@pytest.mark.parametrize(("runtime", "device"), ENGINES)
def test_every_engine_at_every_batch_gives_the_same_scores(bundle, predictor, runtime, device, precision):
    expected = predictor.predict(PIXELS)
    with Predictor(bundle, runtime=runtime, device=device, precision=precision, batch_size=8) as other:
        assert (other.made_with["runtime"], other.made_with["precision"]) == (runtime, precision)
        whole = other.predict(PIXELS).logits
        largest = np.abs(expected.logits).max()
        limits = {"fp32": 1e-3, "fp16": 0.002 * largest, "int8": 0.1 * largest}
        np.testing.assert_allclose(whole, expected.logits, atol=limits[precision])
        # Repeats reach the CUDA graph, and changes of size drop it.
        for count in (1, 1, 1, 1, 1, 7, 8, 9):
            np.testing.assert_allclose(
                other.predict(PIXELS[-count:]).logits, whole[-count:], atol=1e-3 if device == "cpu" else 0.1
            )


def test_threads_that_share_it_get_their_own_scores(predictor):
    expected = predictor.predict(PIXELS).logits
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda start: predictor.predict(PIXELS[start:]).logits, range(0, 40, 2)))
    for start, logits in zip(range(0, 40, 2), results, strict=True):
        np.testing.assert_allclose(logits, expected[start:], atol=1e-4)


def test_files_folders_and_hdf5_with_bad_ones_among_them(predictor, tmp_path, cache):
    names = ["a/0001.TIF", "a/same.png", "b é/same.png", "组织/=1+1.bmp", "组织/x,\n<script>.tiff"]
    for name, patch in zip(names, PIXELS, strict=False):
        path = tmp_path / "in" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(patch).save(path)
    for name in ("a/empty.png", "a/._0001.TIF", "a/labels.csv", "scan.svs"):
        (tmp_path / "in" / name).touch()
    for name, pixels in (("more.h5", PIXELS[5:7]), ("small.h5", PIXELS[:2, :50])):
        with h5py.File(tmp_path / name, "w") as file:
            file["x"] = pixels
    inputs = [tmp_path / "in", tmp_path / "in/a/0001.TIF", tmp_path / "more.h5", tmp_path / "small.h5"]
    out = tmp_path / "scores.csv"
    written = predictor.write_scores(inputs, out)
    rows = rows_of(out)
    assert [row["id"] for row in rows] == [
        "0001",
        "a/same",
        "b é/same",
        "'=1+1",
        "x,\n<script>",
        "more.h5/0",
        "more.h5/1",
    ]
    assert [float(row["probability"]) for row in rows] == pytest.approx(
        predictor.predict(PIXELS[:7]).probability, abs=1e-6
    )
    assert [row["prediction"] for row in rows] == ["1" if float(row["probability"]) >= 0.5 else "0" for row in rows]
    reasons = {source.rpartition("/")[2]: reason for source, reason in written.refused}
    assert reasons.keys() == {"small.h5", "scan.svs", "empty.png"}
    assert "96 x 50 px, not 96 x 96" in reasons["small.h5"] and "sentinode slide" in reasons["scan.svs"]
    assert (
        json.loads((tmp_path / "scores.csv.json").read_text())["made_with"]["model_sha256"] == predictor.manifest.sha256
    )
    assert not cache.exists()


def test_other_results_are_not_overwritten(bundle, predictor, folders, tmp_path):
    out, inputs = tmp_path / "scores.csv", shutil.copytree(folders / "test", tmp_path / "in")
    out.write_text("mine")
    with pytest.raises(InputError, match="overwrite=True"):
        predictor.write_scores(inputs, out)
    predictor.write_scores(inputs, out, overwrite=True)
    predictor.write_scores(inputs, out)
    with pytest.raises(InputError, match="overwrite=True"):
        Predictor(bundle, device="cpu", precision="int8").write_scores(inputs, out)
    shutil.copyfile(next((inputs / "0").iterdir()), next((inputs / "1").iterdir()))
    with pytest.raises(InputError, match="overwrite=True"):
        predictor.write_scores(inputs, out)
    predictor.write_scores(inputs, out, overwrite=True)
    shutil.rmtree(inputs / "0")
    with pytest.raises(InputError, match="overwrite=True"):
        predictor.write_scores(inputs, out)
    assert len(rows_of(out)) == 40


def test_a_score_that_is_not_finite_is_never_a_row(predictor, monkeypatch):
    with predictor.engine.lane() as lane:
        run = type(lane).run
    monkeypatch.setattr(type(lane), "run", lambda self, count: run(self, count) * np.array([[1], [np.nan], [1]]))
    scores = predictor.predict(PIXELS[:3])
    assert (scores.ids.tolist(), [source for source, _ in scores.refused]) == (["0", "2"], ["1"])


@pytest.mark.parametrize(
    ("pixels", "cause"),
    [
        (PIXELS / 255, "float64"),
        (PIXELS[:, :90], "96 x 90 px"),
        (PIXELS[..., 0], "grey"),
        (PIXELS[0, :90], "96 x 90 px"),
        (PIXELS.transpose(0, 3, 1, 2), "shape"),
    ],
)
def test_a_wrong_array_is_refused(predictor, pixels, cause):
    with pytest.raises(InputError, match=cause):
        predictor.predict(pixels)


def test_quality_flags_and_colour_drift(bundle):
    notes = Notes()
    predictor = Predictor(bundle, device="cpu", progress=notes)
    assert predictor.predict(PIXELS).quality.count("ok") >= 38
    assert "colour" not in notes
    glass = np.random.default_rng(0).integers(238, 244, (96, 96, 3), np.uint8)
    blurred = np.asarray(Image.fromarray(PIXELS[0]).filter(ImageFilter.GaussianBlur(2.5)))
    pen = (PIXELS[0] * [0.3, 0.9, 0.5]).astype(np.uint8)
    assert predictor.predict(np.stack([glass, blurred, pen])).quality == ["background", "blurred", "unusual_colour"]
    predictor.predict(PIXELS[..., [1, 0, 2]])
    assert "standard deviations from the training data" in notes


def test_a_patch_with_its_colours_first_is_not_taken_for_three_grey_ones(predictor):
    with pytest.raises(InputError, match="colours last"):
        predictor.predict(drawn(1)[0][0].transpose(2, 0, 1))


def test_grey_in_three_channels_is_refused_but_blank_patches_are_not(predictor):
    grey = np.repeat(PIXELS[0, ..., 1:2], 3, axis=2)
    scores = predictor.predict(np.stack([grey, PIXELS[0], grey * 0, grey * 0 + 255]))
    assert scores.refused == (("0", "is grey, but the model takes colour patches."),)
    assert scores.quality == ["ok", "unusual_colour", "background"]


def test_a_coloured_mark_does_not_let_a_grey_patch_through(predictor):
    marked = np.repeat(PIXELS[:2, ..., 1:2], 3, axis=3)
    marked[0, 48, :] = (255, 0, 0)
    marked[1, 47:50, 47:50] = (255, 0, 0)
    assert len(predictor.predict(marked).refused) == 2


def test_a_users_json_file_and_a_folder_are_not_written_over(predictor, folders, tmp_path):
    (tmp_path / "scores.json").write_text("{}")
    with pytest.raises(InputError, match="no record of it"):
        predictor.write_scores(folders / "test", tmp_path / "scores")
    with pytest.raises(UsageError, match="is a folder"):
        predictor.write_scores(folders / "test", tmp_path)


def test_scoring_goes_on_with_the_lanes_that_fit(bundle, predictor):
    crowded = Predictor(bundle, device="cpu", precision="fp32", batch_size=2, threads=4)
    crowded.predict(PIXELS[:1])

    def no_room():
        raise UnavailableError("out of memory")

    crowded.engine._new_lane = no_room
    np.testing.assert_allclose(crowded.predict(PIXELS).logits, predictor.predict(PIXELS).logits, atol=1e-4)
