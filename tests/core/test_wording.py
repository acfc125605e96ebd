import pytest

from sentinode.wording import shown_classes


@pytest.mark.parametrize(
    ("classes", "positive", "layout", "shown"),
    [
        (("0", "1"), 1, "pcam", ("normal", "tumour")),
        (("0", "1"), 0, "folders", ("tumour", "normal")),
        (("0", "1"), 1, "medmnist", ("class 0", "class 1")),
        (("0", "1", "2"), None, "folders", ("class 0", "class 1", "class 2")),
        (("benign", "malignant"), 1, "folders", ("benign", "malignant")),
    ],
)
def test_only_the_usual_two_numbers_are_shown_as_normal_and_tumour(classes, positive, layout, shown):
    assert shown_classes(classes, positive, layout) == shown
