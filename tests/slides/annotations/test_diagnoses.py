import pytest

from sentinode.errors import InputError
from sentinode.slides.annotations.diagnoses import match_diagnoses, read_diagnoses
from sentinode.slides.results.stored import read_results
from tests.made_results import store_refused

CASE_OF = {"a1": "S27-01", "a2": "S27-01", "b1": "S27-02", "b2": "S27-02"}


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "labels.csv").write_bytes(text.encode())
        return read_diagnoses(tmp_path / "labels.csv")

    return read


@pytest.fixture
def match(tmp_path, read):
    for name in (*CASE_OF, "c1"):
        store_refused(tmp_path / "results", name)
    return lambda text: match_diagnoses(read(text), read_results(tmp_path / "results"), CASE_OF)


@pytest.mark.parametrize(
    ("text", "tumour"),
    [
        ("slide,label\ntest_001,1\ntest_002,0\n", "tumour"),
        ("\ufeffOur slides;;\r\nLabel;Slide;Note\r\n1,0;test_001;x\r\n0,0;test_002;\r\n", "tumour"),
        ("slide,diagnosis\ntest_001,Isolated tumour cells\ntest_002,No tumour\n", "isolated_cells"),
        ("image,type,class,center\ntest_001,tumor,micro,0\ntest_002,normal,negative,1\n", "micrometastasis"),
        ("test_001,Tumor,IDC,Macro\ntest_002,Normal,DCIS,None\n", "macrometastasis"),
        ("test_001;Tumor;IDC;Macro;\r\n\r\ntest_002;Normal\r\n", "macrometastasis"),
    ],
)
def test_diagnoses_as_sites_and_camelyon16_have_them(read, text, tumour):
    assert read(text).slides == {"test_001": tumour, "test_002": "none"}


def test_the_categories_that_a_laboratory_writes(read):
    written = {
        "pN0": ["pN0(i-)", "ypN0 (sn)", "pN0(i\u2212)(sn)", "pN0(mol+)", "N0", "PN0(sn)(i\u2013)"],
        "pN0(i+)": ["pN0(i+)", "pN0(sn)(i+)", "ypN0 (i+) (sn)"],
        "pN1mi": ["pN1mi(sn)", "pN1mic", "pN1(mi)", "pN1 mi"],
        "pN1": ["pN1a(sn)", "ypN1a", "pN1c", "rpN1(f)"],
        "pN2": ["pN2a"],
        "pN3": ["ypN3c"],
    }
    expected = {label: stage for stage, labels in written.items() for label in labels}
    assert read("case,stage\n" + "".join(f"{label},{label}\n" for label in expected)).cases == expected


def test_a_negative_case_says_what_its_slides_are_and_a_positive_one_does_not(match):
    for text in ("case,stage\ns27-01,pN0(sn)\nS27 -02,pN1a\n", "case,diagnosis\nS27-01,negative\nS27-02,positive\n"):
        diagnoses = match(text)
        assert (diagnoses.slides, list(diagnoses.cases)) == ({"a1": "none", "a2": "none"}, ["S27-01", "S27-02"])


def test_a_case_column_fills_in_for_slides_that_have_no_case(match):
    diagnoses = match("slide,label,case\nc1,tumour,s27-02\na1,normal,other\na2,normal,\n")
    assert diagnoses.case_of == CASE_OF | {"c1": "S27-02"}


def test_every_row_that_cannot_be_used_is_listed(match):
    diagnoses = match("slide,label\na1,micro\na3,micro\nS27-20,pN1a\nS27-02,pNX\n")
    assert [refusal.source for refusal in diagnoses.refused] == ["a3", "S27-20", "S27-02"]
    assert (diagnoses.unmatched, diagnoses.cases) == ({"a3": "micrometastasis", "S27-20": "pN1"}, {})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("slide,label\na1,2\na2,2\nS27-02,cN0\n", "no diagnosis: '2' for a1, 'cN0' for S27-02"),
        ("slide,label\na1,tumour\na1.tif,normal\n", "two labels"),
        ("case,stage\nS27-01,pN0\ns27-01,pN1a\n", "two labels"),
        ("slide,label\na1,micro\nS27-01,pN0\n", "gives a1 tumour, and says that its case S27-01 has none"),
        ("slide,label\nb,tumour\n", "names none of the slides"),
        ("slide,label\na1,\n", "line 2: the 'label' cell is empty"),
        ("a1,tumour\n", "no header row"),
    ],
)
def test_diagnoses_that_cannot_be_right_name_the_cause(match, text, cause):
    with pytest.raises(InputError, match=cause):
        match(text)
