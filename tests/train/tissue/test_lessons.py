import numpy as np

from sentinode.train.tissue.lessons import Lessons, Portions
from sentinode.train.tissue.stains import mixing_between, restained, stain_of
from sentinode.train.tissue.windows import Field, Windows
from tests.made import drawn


def field(case, pixels, score=0.5):
    corners = np.argwhere(np.ones(np.array(pixels.shape[:2]) // 96)) * 96
    return Field(case, pixels, corners, np.full(len(corners), score))


def test_a_window_is_cut_from_its_own_place_and_never_past_its_field():
    pixels = np.random.default_rng(0).integers(256, size=(192, 288, 3), dtype=np.uint8)
    windows = Windows([field("a", pixels[:96, :96] // 2), field("b", pixels)], 96, 96)
    plain, shifted, stopped = windows.cut(np.array([2, 2, 6]), np.array([[0, 0], [5, -7], [20, 20]]))
    np.testing.assert_array_equal(plain, pixels[:96, 96:192])
    np.testing.assert_array_equal(shifted, pixels[5:101, 89:185])
    np.testing.assert_array_equal(stopped, pixels[96:, 192:])
    assert set(windows.without({"b"}).cases) == {"a"}


def test_restaining_gives_the_other_stain_and_leaves_glass_white():
    patches, _ = drawn(8, 0)
    other = (255 * (patches / 255) ** np.array([1.6, 1.1, 0.8])).astype(np.uint8)
    mixing = mixing_between(stain_of(patches), stain_of(other))
    moved = np.stack([restained(patch, mixing) for patch in patches])
    assert np.abs(moved - other.astype(float)).mean() < np.abs(patches - other.astype(float)).mean() / 4
    assert restained(np.full((4, 4, 3), 255, np.uint8), mixing).min() == 255


def test_what_the_network_gets_wrong_is_shown_more_often():
    easy, hard = (np.full((960, 960, 3), level, np.uint8) for level in (240, 60))
    benign = Windows([field("a", np.tile(easy, (9, 1, 1)), score=0.01), field("a", hard, score=0.01)], 96, 96)
    lessons = Lessons(benign, Windows([field("a", hard)], 96, 96), None, np.random.default_rng(0))
    for _ in range(2):
        lesson = lessons.draw(Portions(100, 10, 0, 0), lambda pixels: (pixels[:, 48, 48, 1] < 150).astype(float))
    shown = lesson.pixels[lesson.targets < 0.5]
    assert len(shown) == 100 and (shown[:, 48, 48, 1] < 150).mean() > 0.8
