import pytest

from sentinode.setting_names import as_flags, without_settings


@pytest.mark.parametrize(
    ("message", "at_a_terminal"),
    [
        ("Change `out=`, or pass `overwrite=True`.", "Change --out, or pass --overwrite."),
        ('Try `precision="fp32"`.', "Try --precision fp32."),
        ('With `std=1/255` `classes=("no tumour", "b")`.', "With --std 1/255 --classes 'no tumour,b'."),
        ("Give `spacing_um=`, or lower `batch_size=`.", "Give --mpp, or lower --batch-size."),
        ("out=1.png is not an image. Run `sentinode slide`.", "out=1.png is not an image. Run `sentinode slide`."),
    ],
)
def test_a_terminal_gets_flags(message, at_a_terminal):
    assert as_flags(message) == at_a_terminal


@pytest.mark.parametrize("setting", ["`spacing_um=`", "--mpp"])
def test_a_page_gets_the_cause_and_what_its_reader_can_do(setting):
    message = f"records 9.5 um per pixel. Scan it again. Or give the right figure with {setting}."
    assert without_settings(message) == "records 9.5 um per pixel. Scan it again."


def test_a_page_gets_no_code_marks_and_keeps_a_names_own_backtick():
    assert without_settings("is a slide. Use `sentinode slide`.") == "is a slide. Use sentinode slide."
    assert without_settings("O`Neil.svs is empty.") == "O`Neil.svs is empty."
