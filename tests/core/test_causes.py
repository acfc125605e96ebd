import pickle

import numpy as np
import pytest

from sentinode.causes import Cause, FileError, cause_of
from sentinode.errors import InputError
from sentinode.formats.slide import SlideResult, Summary
from sentinode.settings import Setting


@pytest.mark.parametrize(
    ("setting", "in_python", "at_a_terminal"),
    [
        (Setting("batch_size"), "`batch_size=`", "--batch-size"),
        (Setting("force_spacing", True), "`force_spacing=True`", "--force-mpp"),
        (Setting("precision", "fp32"), '`precision="fp32"`', "--precision fp32"),
        (Setting("classes", ("no tumour", "b")), '`classes=("no tumour", "b")`', "--classes 'no tumour,b'"),
    ],
)
def test_a_setting_is_spelled_for_its_reader(setting, in_python, at_a_terminal, monkeypatch):
    assert str(setting) == in_python
    monkeypatch.setattr(Setting, "spelled_as_flags", True)
    assert str(setting) == at_a_terminal


def test_each_interface_words_a_cause_and_a_page_gets_no_advice():
    cause = Cause.of("earlier_result_stands", because=Cause.of("too_many_windows", count=np.int64(5000), limit=10))
    fault = "has room for 5,000 windows, and the limit is 10."
    assert str(cause) == f"{fault} Raise `stride=`. The earlier result stands."
    assert cause.for_command() == f"{fault} Raise --stride. The earlier result stands."
    assert cause.for_page() == f"{fault} The earlier result stands."


def test_a_users_own_text_is_never_reworded():
    name = "/scans/`out=` {0} 4 um per pixel. Or --mpp"
    cause = Cause.of("not_writable", path=name)
    assert name in str(cause) and name in cause.for_command() and name in cause.for_page()


def test_a_record_stores_the_code_and_its_values_and_no_words(tmp_path):
    row = Summary(slide="a", status="refused", source="", cause=Cause.of("too_coarse", has_um=4.0, needs_um=0.97))
    SlideResult(summary=row, file_name="a").write(tmp_path)
    record = tmp_path / "slide.json"
    assert "magnification" not in record.read_text() and SlideResult.read(tmp_path).summary == row
    record.write_text(record.read_text().replace("too_coarse", "unheard_of"))
    with pytest.raises(InputError, match=r"is damaged.*unheard_of"):
        SlideResult.read(tmp_path)


def test_an_error_keeps_its_cause_between_processes():
    error = pickle.loads(pickle.dumps(FileError("channels", count=5)))
    assert cause_of(error) == Cause.of("channels", count=5) and str(error).startswith("has 5 channels")
