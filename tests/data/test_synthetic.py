import numpy as np
import openslide
import pytest

from sentinode.data.synthetic import draw_data_set, draw_slide


def test_a_drawn_slide_opens_in_openslide_with_its_spacing_and_says_that_it_is_drawn(tmp_path):
    draw_slide(tmp_path / "node.tif", seed=0)
    with openslide.OpenSlide(tmp_path / "node.tif") as slide:
        assert float(slide.properties["openslide.mpp-x"]) == pytest.approx(0.972)
        assert slide.level_downsamples == (1, 4)
        assert "drawn" in slide.properties["openslide.comment"]
        overview = np.asarray(slide.get_thumbnail((64, 48)))
    corner, middle = overview[0, 0], overview[24, 32]
    assert corner.min() > 235
    assert middle.min() < 190


def test_drawing_leaves_a_file_that_is_already_there(tmp_path):
    (tmp_path / "node.tif").write_text("mine")
    draw_slide(tmp_path / "node.tif", seed=0)
    assert (tmp_path / "node.tif").read_text() == "mine"


def test_a_data_set_that_was_cut_short_is_completed_with_the_same_patches(tmp_path):
    draw_data_set(tmp_path, train=4, valid=2, test=2)
    last = tmp_path / "test/tumour/test_0001.png"
    content = last.read_bytes()
    last.unlink()
    draw_data_set(tmp_path, train=4, valid=2, test=2)
    assert last.read_bytes() == content
